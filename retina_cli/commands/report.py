from pathlib import Path

from retina_cli.commands.options import Data, Device, Force, Output, Runs, Targets, given, open_runs


def run(
    runs: Runs = None,
    output: Output = Path("report.html"),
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
    from retina_cli.studies.report import write_report

    print(
        write_report(
            open_runs(runs), output, force, **given(targets=targets, data=data, device=device)
        )
    )
