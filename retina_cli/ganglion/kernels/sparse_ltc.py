"""ncps's LTC, computed over only the synapses that its wiring has."""

from typing import Any

import torch
from torch import Tensor


def run_sparsely(network: Any, sequences: Tensor) -> Tensor:
    """What `ncps.torch.LTC` with mixed memory gives last, for (N, steps, inputs)."""
    cell = network.rnn_cell
    state = memory = sequences.new_zeros(len(sequences), network.state_size)
    for inputs in sequences.unbind(1):
        state, memory = network.lstm(inputs, (state, memory))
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
