from typing import Annotated

from typer import Option

from retina_cli.commands.options import (
    AsTable,
    Device,
    Exact,
    Refine,
    Runs,
    Seed,
    open_runs,
    print_records,
)


def run(
    runs: Runs = None,
    table: AsTable = False,
    noise: Annotated[
        float | None,
        Option(
            help="Perceptual noise over a square the size of the gap, with white = 1. Default: 0.1"
        ),
    ] = None,
    refine: Refine = 0,
    exact: Exact = False,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Measure encoders' Landolt C acuity, in logMAR.

    The observer is a model, so the result compares designs and does not predict a patient's.

    \b
    Example:
      retina acuity runs/down runs/e2e --table
    """
    from retina_cli.options import ScoringOptions
    from retina_cli.studies.evaluation import acuities

    options = ScoringOptions.of(noise=noise, refine=refine, exact=exact, seed=seed, device=device)
    print_records(acuities(open_runs(runs), options), table)
