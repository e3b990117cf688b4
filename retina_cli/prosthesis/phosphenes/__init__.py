"""Phosphene models say what a patient sees when electrodes are driven."""

from retina_cli.core.registry import look_up
from retina_cli.prosthesis.phosphenes.base import PhospheneModel

MODELS = {
    "axon-map": "axon_map.model.AxonMap",
    "biphasic": "biphasic.model.Biphasic",
    "scoreboard": "scoreboard.model.Scoreboard",
}


def phosphene_model(name: str) -> type[PhospheneModel]:
    return look_up(__name__, MODELS, name, "phosphene model")
