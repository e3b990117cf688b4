from retina_cli.commands.options import (
    AsTable,
    Data,
    Device,
    Limit,
    OtherPatient,
    OtherResolution,
    Runs,
    Seed,
    Session,
    Targets,
    open_runs,
    print_records,
)


def run(
    runs: Runs = None,
    table: AsTable = False,
    targets: Targets = None,
    limit: Limit = None,
    patient: OtherPatient = None,
    resolution: OtherResolution = None,
    data: Data = None,
    seed: Seed = 0,
    session: Session = None,
    device: Device = "auto",
) -> None:
    """Score runs under noise and faults.

    \b
    Example:
      retina robustness runs/cfc --table
    """
    from retina_cli.options import ScoringOptions
    from retina_cli.studies.evaluation import robustness

    options = ScoringOptions.of(
        targets=targets,
        limit=limit,
        patient=patient,
        resolution=resolution,
        data=data,
        session=session,
        seed=seed,
        device=device,
    )
    print_records(robustness(open_runs(runs), options), table)
