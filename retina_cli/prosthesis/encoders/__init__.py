"""Encoders turn target pictures into stimuli."""

from typing import TYPE_CHECKING

from retina_cli.core.registry import look_up

if TYPE_CHECKING:
    from retina_cli.prosthesis.encoders.base import Encoder

MODELS = {
    "down": "down.Downsampling",
    "linear": "linear.Linear",
    "nn": "convolutional.Convolutional",
    "inn": "inn.Invertible",
    "cinn": "cinn.Cinn",
    "e2e": "e2e.EndToEnd",
    "solver": "solver.Solver",
    "cinn-tuned": "tuned.TunedFlow",
}


def encoder_class(name: str) -> "type[Encoder]":
    return look_up(__name__, MODELS, name)
