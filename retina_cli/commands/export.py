from retina_cli.commands.options import Force, OneRun, OutputFile, Session, expand_one, output_file


def run(
    run: OneRun,
    output: OutputFile,
    session: Session = None,
    force: Force = False,
) -> None:
    """Export a run to ONNX, checked in onnxruntime.

    \b
    Example:
      retina export runs/e2e -o encoder.onnx
    """
    from retina_cli.core.storage.runs import open_run
    from retina_cli.core.training.onnx import write_onnx
    from retina_cli.tasks import load_run, task_of

    trained = load_run(open_run(expand_one(run)))
    origin = trained.store.content + (f" session {session}" if session else "")
    with output_file(output, force) as file:
        write_onnx(lambda: task_of(trained.model).exportable(trained, session), origin, file)
