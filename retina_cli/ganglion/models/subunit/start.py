"""The subunit model's first weights, from the cells' rough receptive fields."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from retina_cli.ganglion.models.subunit.network import SubunitCore, SubunitReadout

if TYPE_CHECKING:
    from retina_cli.ganglion.data.sta import RoughFields


class Channel(NamedTuple):
    """A Gaussian blob, times a copy of the cells' typical time course."""

    size: float
    """The blob's standard deviation, in steps of the grid."""
    sign: int
    delay: int
    """In quarters of the time course's width at half height."""


# A spread of sizes, signs and delays, with most near the cells' own. Further channels repeat them.
CHANNELS = (
    Channel(0.6, +1, 0),
    Channel(0.6, -1, 0),
    Channel(0.6, +1, 2),
    Channel(1.0, +1, -1),
    Channel(0.4, +1, 1),
    Channel(1.0, -1, 1),
    Channel(1.0, +1, 1),
    Channel(0.4, +1, 0),
    Channel(0.6, +1, 3),
    Channel(0.6, -1, 2),
    Channel(0.6, +1, -1),
    Channel(1.0, +1, 0),
)
# Every pooling map starts as the cell's field at this length, and the first this many times longer.
MAP_LENGTH, FIRST_MAP_GAIN = 0.18, 3


def start_core(
    core: SubunitCore, readout: SubunitReadout, fields: "RoughFields", clips: Tensor
) -> None:
    courses, grid = torch.from_numpy(fields.courses), readout.grid
    typical = torch.linalg.svd(courses, full_matrices=False).Vh[0]
    typical *= 1 if (courses @ typical).sum() >= 0 else -1
    quarter = max(1.0, float((typical.abs() > typical.abs().max() / 2).sum()) / 4)
    lags = np.arange(len(typical))
    offsets = (torch.arange(grid.kernel) - (grid.kernel - 1) / 2) / grid.stride
    for index, (spatial, temporal) in enumerate(zip(core.spatial, core.temporal, strict=True)):
        size, sign, delay = CHANNELS[index % len(CHANNELS)]
        blob = (-(offsets[:, None] ** 2 + offsets**2) / (2 * size**2)).exp()
        spatial[0] += (blob / blob.norm()).to(spatial.device)
        # Each further part is later and weaker, as a surround is.
        for part, course in enumerate(temporal):
            late = (delay + 2 * part) * quarter
            course.copy_(torch.from_numpy(sign * np.interp(lags + late, lags, typical.numpy())))
            course /= 1 + part
    variances = [
        core.filtered(readout.normalised(clip[None]), grid).var(dim=(0, 2, 3)) for clip in clips
    ]
    spread = torch.stack(variances).mean(dim=0).sqrt().clamp(min=1e-6).nan_to_num(1)
    core.scale.div_(spread[:, None, None])


def start_readout(readout: SubunitReadout, core: SubunitCore, fields: "RoughFields") -> None:
    centres = readout.grid.sample(torch.from_numpy(fields.maps).clamp(min=0))
    readout.maps.copy_(MAP_LENGTH * centres[:, None])
    readout.maps[:, 0] *= FIRST_MAP_GAIN
    # Each cell's first feature starts as the subunit channel whose time course is nearest.
    courses = functional.normalize(core.temporal[:, 0], dim=1)
    nearest = (torch.from_numpy(fields.courses).to(readout.device) @ courses.T).argmax(dim=1)
    readout.mixing[:, 0] = functional.one_hot(nearest, readout.mixing.shape[2]) - core.mixing[0]
