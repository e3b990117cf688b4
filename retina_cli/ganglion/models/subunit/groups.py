"""How the optimiser treats each of the subunit model's weights."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from retina_cli.ganglion.models.subunit.network import SubunitCore, SubunitReadout

# Adam's averages are shorter than usual, so that they follow the axes as those turn.
BETAS = (0.9, 0.99)
# Gain control's convolutions learn at this share of the rate, since each unit sums many inputs.
GAIN_CONTROL_RATE = 0.2


def refined_groups(
    groups: list[dict[str, Any]], core: SubunitCore, readouts: Sequence[SubunitReadout], lr: float
) -> list[dict[str, Any]]:
    """A group for each weight, with the `dims` along which its gradients are correlated.

    Cells and places are never among those, so a step's cost grows only in proportion to them.
    """
    # Filters and maps hold many small weights, so they take smaller steps.
    fine = {"lr": lr / 2}
    changes: dict[Tensor, dict[str, Any]] = {
        core.spatial: fine | {"dims": (0, 2, 3, 4)},
        core.temporal: fine | {"dims": (0, 2)},
        core.mixing: {"dims": (0, 1)},
    }
    for weight in core.gain_control.layers.parameters():
        changes[weight] = {"lr": GAIN_CONTROL_RATE * lr, "dims": (0, 1, 3)}
    for readout in readouts:
        changes |= {
            readout.maps: fine | {"dims": (1,)},
            readout.gains: fine,
            readout.mixing: {"dims": (1, 2)},
            readout.modulation: {"dims": (1,)},
        }
    return [
        group | {"params": [weight], "betas": BETAS} | changes.get(weight, {})
        for group in groups
        for weight in group["params"]
    ]
