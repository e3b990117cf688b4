"""Whether a unit number that a sheet lists on several channels is one cell, or one on each."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from natsort import natsorted

from retina_cli.core.errors import RetinaError

# No cell fires twice within the first of these, in seconds. Chance is measured between the others.
REFRACTORY, NEAR, FAR = 0.001, 0.005, 0.025
# Trains avoid each other if chance would make this many spikes meet, and under this share do.
FEWEST_MEETINGS, SHARE_OF_CHANCE = 10, 0.2
# A train is a copy of another if this share of its spikes meet the other's.
COPIED = 0.9
# Numbers restart if more than this share of the channels have a first unit.
RESTARTING = 0.5
# With fewer spikes than this, a train may end before another starts by chance.
FEWEST_SPIKES = 20


def are_one_cell(path: Path, cells: pd.DataFrame, trains: list[np.ndarray], site: str) -> bool:
    """Judged by the spikes' times where those tell, and otherwise by how units are numbered.

    Arguments:
        cells: A row for each train, with the columns `site` and "cell", and any larger parts.
    """
    places = [column for column in cells if column != "cell"]
    units = cells.groupby([column for column in cells if column != site], observed=True).indices
    spread = [[trains[n] for n in at] for at in units.values() if len(at) > 1]
    spikes, met, by_chance = np.sum([(0, 0, 0), *map(_meetings, spread)], 0)
    if met > max(COPIED * spikes, FEWEST_MEETINGS + by_chance / SHARE_OF_CHANCE):
        raise RetinaError(
            f"{path} seems to list each spike once for every {site} that saw it. Keep one row "
            "for each spike."
        )
    if by_chance >= FEWEST_MEETINGS and met < SHARE_OF_CHANCE * by_chance:
        return True
    if spread and all(map(_take_turns, spread)):
        return True
    names = natsorted(cells["cell"].unique())
    # Where 0 holds the unsorted spikes, a channel may start at either 0 or 1.
    firsts = cells["cell"].isin([names[0], "1"])
    channels = firsts.groupby([cells[column] for column in places], observed=True)
    if channels.any().mean() > RESTARTING:
        return False
    if len(names) > 2 * channels.size().max():
        return True
    raise RetinaError(
        f"{path} lists a unit on more than one {site}. If that is one cell, remove the {site} "
        "column. If each is another cell, give each its own name, such as 12-1."
    )


def _take_turns(trains: list[np.ndarray]) -> bool:
    """Whether each ends before the next starts, as when a cell drifts to another channel."""
    if min(map(len, trains)) < FEWEST_SPIKES:
        return False
    in_order = sorted(trains, key=lambda train: train[0])
    return all(earlier[-1] < later[0] for earlier, later in pairwise(in_order))


def _meetings(trains: list[np.ndarray]) -> tuple[int, int, float]:
    """Beside the longest train: the others' spikes, how many meet its own, and chance's count."""
    *others, longest = sorted(trains, key=len)
    spikes = np.concatenate([np.empty(0), *others])

    def within(seconds: float) -> np.ndarray:
        return longest.searchsorted(spikes + seconds) - longest.searchsorted(spikes - seconds)

    by_chance = float((within(FAR) - within(NEAR)).sum()) * REFRACTORY / (FAR - NEAR)
    return len(spikes), int(np.count_nonzero(within(REFRACTORY))), by_chance
