"""Stimulus encoders for retinal implants and models of retinal ganglion cells."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Name and module. Each is imported on first use, which keeps the command line quick.
_PUBLIC = {
    "RetinaError": "core.errors",
    "Patient": "prosthesis.patient.description",
    "Simulator": "prosthesis.patient.simulator",
    "TorchSimulator": "prosthesis.patient.torch_simulator",
    "Limits": "prosthesis.patient.limits",
    "TrainedEncoder": "prosthesis.inference.trained",
    "generate_pairs": "prosthesis.data.pairs",
    "Recording": "ganglion.data.recordings",
    "TrainedModel": "ganglion.inference.trained",
    "import_recording": "ganglion.importing.binned",
    "import_spikes": "ganglion.importing.spikes",
    "synthesize": "ganglion.data.synth",
    "train": "studies.training",
    "evaluate": "domains",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PUBLIC[name]}"), name)
