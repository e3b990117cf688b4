"""Which frames train, validate and test. A split is a list of [start, stop) within trials."""

from itertools import pairwise

from retina_cli.core.errors import UsageError, unknown

Ranges = list[list[int]]
NAMES = ("test", "val", "train")
DEFAULT_VALIDATION = 0.2
# Held out of a recording that comes with no test clip.
TEST_SHARE = 0.1
# From this many trials on, whole ones are held out.
FEWEST_TRIALS = 5
WAYS = ("auto", "time", "trials")


def trials_between(borders: list[int]) -> Ranges:
    return [list(pair) for pair in pairwise(borders)]


def hold_out(trials: Ranges, share: float, by: str = "auto") -> tuple[Ranges, Ranges]:
    """What is kept and what is held out: the last of the time, or whole trials evenly spread."""
    if by not in WAYS:
        raise UsageError(unknown("way to split", by, WAYS))
    if not 0 < share < 1:
        raise UsageError(f"--val {share} must lie between 0 and 1, such as 0.2.")
    if by == "trials" or (by == "auto" and len(trials) >= FEWEST_TRIALS):
        if len(trials) < 2:
            raise UsageError("This recording has one trial to train on. Use --by time.")
        count = min(max(1, round(share * len(trials))), len(trials) - 1)
        chosen = {int((turn + 0.5) * len(trials) / count) for turn in range(count)}
        kept = [trial for index, trial in enumerate(trials) if index not in chosen]
        return kept, [trials[index] for index in sorted(chosen)]
    total = sum(stop - start for start, stop in trials)
    remaining = total - int(share * total)
    kept, held = [], []
    for start, stop in trials:
        cut = min(stop, start + remaining)
        remaining -= cut - start
        kept += [[start, cut]] if cut > start else []
        held += [[cut, stop]] if cut < stop else []
    return kept, held


def joined(first: Ranges, second: Ranges, borders: list[int]) -> Ranges:
    """Undo `hold_out`: ranges that meet inside a trial become one again."""
    merged: Ranges = []
    for start, stop in sorted(first + second):
        if merged and merged[-1][1] == start and start not in borders:
            merged[-1][1] = stop
        else:
            merged.append([start, stop])
    return merged
