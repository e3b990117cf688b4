"""Models that predict ganglion cells' responses from a movie."""

from typing import TYPE_CHECKING

from retina_cli.core.registry import look_up

if TYPE_CHECKING:
    from retina_cli.ganglion.models.base import CellModel

MODELS = {
    "ln": "ln.LinearNonlinear",
    "convnet": "convnet.ConvNet",
    "lstm": "lstm.LSTM",
    "ltc": "ltc.LTC",
    "cfc": "cfc.CfC",
    "subunit": "subunit.model.Subunit",
}


def model_class(name: str) -> "type[CellModel]":
    return look_up(__name__, MODELS, name)
