"""The liquid time-constant and closed-form continuous-time models (Appendix E), on ncps."""

from typing import Any

import ncps.torch
import torch
from ncps.wirings import AutoNCP
from torch import Tensor

from retina_cli.core.errors import UsageError
from retina_cli.ganglion.models.base import Shape
from retina_cli.ganglion.models.recurrent import Recurrent


class Liquid(Recurrent):
    def wiring(self) -> AutoNCP:
        if self.hidden <= self.shape.cells + 2:
            raise UsageError(
                f"--hidden must be at least {self.shape.cells + 3}: the cells and three more."
            )
        # Left alone, ncps would give every seed the same wiring.
        return AutoNCP(self.hidden, self.shape.cells, seed=self.shape.seed % 2**32)


class CfC(Liquid):
    log_rate_gain = 3.5  # Its outputs lie within [-1, 1].

    def __init__(self, shape: Shape, options: Any) -> None:
        super().__init__(shape, options)
        self.network = ncps.torch.CfC(
            options.latent, self.wiring(), return_sequences=False, mixed_memory=True
        )

    def head(self, sequences: Tensor, fast: bool) -> Tensor:
        return self.network(sequences)[0]


class LTC(Liquid):
    log_rate_gain = 3.5

    def __init__(self, shape: Shape, options: Any) -> None:
        super().__init__(shape, options)
        self.network = ncps.torch.LTC(
            options.latent, self.wiring(), return_sequences=False, mixed_memory=True
        )

    def head(self, sequences: Tensor, fast: bool) -> Tensor:
        if not fast:
            return self.network(sequences)[0]
        cell = self.network.rnn_cell
        state = memory = sequences.new_zeros(len(sequences), self.hidden)
        for inputs in sequences.unbind(1):
            state, memory = self.network.lstm(inputs, (state, memory))
            state = _solve_sparsely(cell, cell._map_inputs(inputs), state)
        return cell._map_outputs(state)


def _solve_sparsely(cell: Any, inputs: Tensor, state: Tensor) -> Tensor:
    """ncps's semi-implicit Euler steps, over only the synapses that the wiring has."""
    weights, positive = cell._params, cell.make_positive_fn

    def synapses(kind: str) -> Any:
        source, target = weights[kind + "sparsity_mask"].nonzero(as_tuple=True)
        mu, sigma, strength, reversal = (
            weights[kind + name][source, target, None] for name in ("mu", "sigma", "w", "erev")
        )
        strength, offset = positive(strength), -sigma * mu

        def add_to(
            current: Tensor, conductance: Tensor, potentials: Tensor
        ) -> tuple[Tensor, Tensor]:
            opened = (
                strength
                * torch.addcmul(offset, potentials.index_select(0, source), sigma).sigmoid_()
            )
            return current.index_add(0, target, opened * reversal), conductance.index_add(
                0, target, opened
            )

        return add_to

    potentials, recurrent = state.T.contiguous(), synapses("")
    capacitance = positive(weights["cm"])[:, None] * cell._ode_unfolds
    leak = positive(weights["gleak"])[:, None]
    current, conductance = synapses("sensory_")(
        (leak * weights["vleak"][:, None]).expand_as(potentials),
        (capacitance + leak + cell._epsilon).expand_as(potentials),
        inputs.T.contiguous(),
    )
    for _ in range(cell._ode_unfolds):
        numerator, denominator = recurrent(
            current + capacitance * potentials, conductance, potentials
        )
        potentials = numerator / denominator
    return potentials.T
