from typing import Annotated

from typer import Option

from retina_cli.commands.options import (
    AsTable,
    Data,
    Device,
    Exact,
    Limit,
    OtherPatient,
    OtherResolution,
    Refine,
    Runs,
    Session,
    Split,
    Targets,
    open_runs,
    print_records,
)


def run(
    runs: Runs = None,
    table: AsTable = False,
    targets: Targets = None,
    limit: Limit = None,
    refine: Refine = 0,
    exact: Exact = False,
    patient: OtherPatient = None,
    resolution: OtherResolution = None,
    field: Annotated[
        tuple[float, float, float, float] | None,
        Option(
            metavar="XMIN XMAX YMIN YMAX",
            help="Encoders: rank all runs on this one field, in degrees.",
        ),
    ] = None,
    optimum: Annotated[
        bool, Option("--optimum", help="Encoders: add the best that long optimisation finds.")
    ] = False,
    baseline: Annotated[
        bool, Option("--baseline", help="Encoders: add no stimulus at all, as --table does.")
    ] = False,
    data: Data = None,
    split: Split = "test",
    per_cell: Annotated[
        bool, Option("--per-cell", help="Cell models: one record for each cell.")
    ] = False,
    session: Session = None,
    device: Device = "auto",
) -> None:
    """Score runs on test data.

    \b
    Example:
      retina eval runs/cinn runs/e2e --table --optimum --limit 200
    """
    from retina_cli.options import ScoringOptions
    from retina_cli.studies.evaluation import scores

    options = ScoringOptions.of(
        targets=targets,
        limit=limit,
        refine=refine,
        exact=exact,
        patient=patient,
        resolution=resolution,
        field=field,
        optimum=optimum,
        baseline=baseline,
        data=data,
        session=session,
        split=split,
        per_cell=per_cell,
        device=device,
    )
    print_records(scores(open_runs(runs), options, tabulated=table), table)
