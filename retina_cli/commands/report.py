from pathlib import Path

from retina_cli.commands.options import (
    Data,
    Device,
    Force,
    OutputFile,
    Runs,
    Targets,
    open_runs,
    output_file,
)


def run(
    runs: Runs = None,
    output: OutputFile = Path("report.html"),
    targets: Targets = None,
    data: Data = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Write one self-contained HTML report.

    \b
    Example:
      retina report runs/down runs/e2e -o report.html
    """
    from retina_cli.options import ScoringOptions
    from retina_cli.studies.report import write_report

    options = ScoringOptions.of(targets=targets, data=data, device=device)
    with output_file(output, force) as file:
        write_report(open_runs(runs), options, file)
