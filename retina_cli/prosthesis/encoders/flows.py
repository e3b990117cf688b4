"""The stack of Glow blocks that the INN and the cINN share (Figure 4), on FrEIA."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from FrEIA.framework import SequenceINN
from FrEIA.modules import GLOWCouplingBlock, InvertibleModule, PermuteRandom
from torch import Tensor, nn

from retina_cli.core.training.devices import mixed_precision


class ScalarActNorm(InvertibleModule):
    """One scale and one shift. Unlike FrEIA's ActNorm, it does not depend on its first batch."""

    def __init__(self, dims_in: Any, dims_c: Any = None) -> None:
        super().__init__(dims_in, dims_c)
        self.log_scale = nn.Parameter(torch.zeros(()))
        self.shift = nn.Parameter(torch.zeros(()))

    def forward(self, inputs: Sequence[Tensor], rev: bool = False, jac: bool = True) -> Any:
        (x,), log_det = inputs, self.log_scale * self.dims_in[0][0]
        if rev:
            return ((x - self.shift) * (-self.log_scale).exp(),), -log_det
        return (x * self.log_scale.exp() + self.shift,), log_det

    def output_dims(self, input_dims: Any) -> Any:
        return input_dims


class Subnet(nn.Module):
    """Gives scales and shifts. They start at zero, so that a new flow only permutes."""

    def __init__(self, inputs: int, hidden: int, outputs: int, bias: bool) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(inputs, hidden, bias), nn.Linear(hidden, outputs, bias)
        for weight in self.last.parameters():
            nn.init.zeros_(weight)

    def forward(self, x: Tensor) -> Tensor:
        # The coupling itself stays in float32: in bfloat16 it would not invert.
        with mixed_precision(x, self.training):
            return self.last(self.first(x).relu_()).float()


def glow_stack(width: int, blocks: int, hidden: int, bias: bool, condition: int = 0) -> SequenceINN:
    """With a `condition` width, block i takes the i-th of a list of conditions."""

    def subnet(inputs: int, outputs: int) -> Subnet:
        return Subnet(inputs, hidden, outputs, bias)

    flow = SequenceINN(width)
    numpy_state = np.random.get_state()  # PermuteRandom reseeds the global generator.
    for block in range(blocks):
        flow.append(PermuteRandom, seed=int(torch.randint(2**31, (), device="cpu")))
        conditioned = {"cond": block, "cond_shape": (condition,)} if condition else {}
        flow.append(GLOWCouplingBlock, subnet_constructor=subnet, **conditioned)
        flow.append(ScalarActNorm)
    np.random.set_state(numpy_state)
    return flow


def original_order(flow: SequenceINN) -> Tensor:
    """The indices that undo all of a flow's permutations."""
    permutations = (module.perm for module in flow if isinstance(module, PermuteRandom))
    return reduce(lambda order, permutation: order[permutation], permutations).argsort()
