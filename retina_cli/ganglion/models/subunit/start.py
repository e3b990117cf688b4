"""The subunit model's first weights, from the cells' rough receptive fields."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from retina_cli.ganglion.models.first_filters import CHANNELS, Channel, as_taps, typical_course
from retina_cli.ganglion.models.subunit.network import SubunitCore, SubunitReadout

if TYPE_CHECKING:
    from retina_cli.ganglion.filters.cells import LinearFit


class RoughFields(NamedTuple):
    """Each cell's linear filter as one map, time course and colour, all of unit length."""

    maps: np.ndarray
    """(cells, H, W), positive at the centre."""
    courses: np.ndarray
    """(cells, taps), oldest frame first."""
    colours: np.ndarray

    @classmethod
    def of(cls, fit: "LinearFit", readout: SubunitReadout) -> "RoughFields":
        parts = zip(*(cell.filter.separated() for cell in fit.cells), strict=True)
        maps, courses, colours = (np.array(each, np.float32) for each in parts)
        return cls(maps, as_taps(courses, readout.timing.taps), colours)


# Every pooling map starts as the cell's field at this length, and the first this many times longer.
MAP_LENGTH, FIRST_MAP_GAIN = 0.18, 3


def start_core(
    core: SubunitCore,
    readouts: Sequence[SubunitReadout],
    fields: Sequence[RoughFields],
    clips: Sequence[Tensor],
) -> None:
    """From the cells of all sessions."""
    at_core_rate = [
        torch.from_numpy(found.courses) @ readout.resampling.cpu().T
        for readout, found in zip(readouts, fields, strict=True)
    ]
    courses, grid = functional.normalize(torch.cat(at_core_rate), dim=1), readouts[0].grid
    colours = torch.from_numpy(np.concatenate([found.colours for found in fields]))
    kinds = _first_channels(len(core.spatial), colours)
    typical = typical_course(courses)
    for spatial, temporal, (channel, colour) in zip(
        core.spatial, core.temporal, kinds, strict=True
    ):
        blob = channel.blob(grid.kernel, grid.stride)
        spatial[0] += (blob[..., None] * colour).to(spatial.device)
        # Each further part is later and weaker, as a surround is.
        for part, course in enumerate(temporal):
            course.copy_(channel.course(typical, 2 * part) / (1 + part))
    variances = [
        readout.filtered(core, clip[None]).var(dim=(0, 2, 3))
        for readout, batch in zip(readouts, clips, strict=True)
        for clip in batch
    ]
    spread = torch.stack(variances).mean(dim=0).sqrt().clamp(min=1e-6).nan_to_num(1)
    core.scale.div_(spread[:, None, None])


def _first_channels(count: int, cells: Tensor) -> list[tuple[Channel, Tensor]]:
    """Each channel and its colour weights, given the cells' (cells, colours).

    The last see one colour each, with either sign as far as there is room. From those a cell can
    build opponency, and mix colours after they are rectified.
    """
    colours = cells.shape[1]
    pure = min(2 * colours, max(colours, count // 2), count) if colours > 1 else 0
    chosen = torch.linspace(0, len(cells) - 1, count - pure).round().long()
    mixed = [(CHANNELS[index % len(CHANNELS)], cells[cell]) for index, cell in enumerate(chosen)]
    return mixed + [
        (CHANNELS[at // colours], torch.eye(colours)[at % colours]) for at in range(pure)
    ]


def start_readout(readout: SubunitReadout, core: SubunitCore, fields: RoughFields) -> None:
    centres = readout.grid.sample(torch.from_numpy(fields.maps).clamp(min=0))
    readout.maps.copy_(MAP_LENGTH * centres[:, None])
    readout.maps[:, 0] *= FIRST_MAP_GAIN
    # Each cell's first feature starts as the subunit channel nearest in time course and colour.
    courses = functional.normalize(core.temporal[:, 0] @ readout.resampling, dim=1).cpu()
    colours = functional.normalize(core.spatial[:, 0].sum(dim=(1, 2)), dim=1).cpu()
    likeness = torch.from_numpy(fields.courses) @ courses.T
    nearest = (likeness * (torch.from_numpy(fields.colours) @ colours.T)).argmax(dim=1)
    nearest = nearest.to(readout.device)
    readout.mixing[:, 0] = functional.one_hot(nearest, readout.mixing.shape[2]) - core.mixing[0]
