from retina_cli.commands.options import (
    AsTable,
    Data,
    Device,
    Limit,
    Runs,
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
    data: Data = None,
    session: Session = None,
    device: Device = "auto",
) -> None:
    """Measure throughput and latency.

    \b
    Example:
      retina timing --table
    """
    from retina_cli.options import ScoringOptions
    from retina_cli.studies.evaluation import timing

    options = ScoringOptions.of(
        targets=targets, limit=limit, data=data, session=session, device=device
    )
    print_records(timing(open_runs(runs), options), table)
