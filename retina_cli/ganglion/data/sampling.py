"""When two frame rates, or two pixel sizes, count as one."""

from retina_cli.core.errors import RetinaError

# They may differ by less than this share, as 59.94 and 60 Hz do.
TOLERANCE = 0.05


def alike(ours: float | None, theirs: float | None) -> bool:
    """One that is not known is like any."""
    return not (ours and theirs) or abs(theirs / ours - 1) < TOLERANCE


def check_alike(
    both: str, what: str, ours: float | None, theirs: float | None, advice: str = ""
) -> None:
    if not alike(ours, theirs):
        raise RetinaError(
            f"{both} do not match in their {what}: {ours:.4g} and {theirs:.4g}. {advice}".strip()
        )
