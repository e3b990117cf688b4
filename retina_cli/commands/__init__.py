"""One thin module for each subcommand: parse options, call the library, print."""
