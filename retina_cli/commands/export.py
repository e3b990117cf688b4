from retina_cli.commands.options import Force, OneRun, Output, expand_one


def run(
    run: OneRun,
    output: Output,
    force: Force = False,
) -> None:
    """Export a run to ONNX, checked in onnxruntime.

    \b
    Example:
      retina export runs/e2e -o encoder.onnx
    """
    from retina_cli.core.storage.runs import Run
    from retina_cli.domains import export

    print(export(Run.load(expand_one(run)), output, force))
