from retina_cli.app import main

main()
