"""Stimulus encoders for retinal implants and models of retinal ganglion cells."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Name and module. Each is imported on first use, which keeps the command line quick.
_PUBLIC = {
    "RetinaError": "core.errors",
    "Patient": "prosthesis.patient",
    "Simulator": "prosthesis.simulator",
    "TorchSimulator": "prosthesis.differentiable",
    "Limits": "prosthesis.limits",
    "TrainedEncoder": "prosthesis.trained",
    "generate_pairs": "prosthesis.pairs",
    "Recording": "ganglion.recordings",
    "TrainedModel": "ganglion.trained",
    "import_recording": "ganglion.importing",
    "import_spikes": "ganglion.binning",
    "synthesize": "ganglion.synth",
    "train": "studies.training",
    "evaluate": "domains",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PUBLIC[name]}"), name)
