"""An encoder, limits included, for ONNX: targets (N, H, W) in [0, 1] to N stimuli."""

import torch

from retina_cli.core.errors import RetinaError
from retina_cli.core.training.onnx import Exportable
from retina_cli.prosthesis.data.framing import Frame
from retina_cli.prosthesis.data.shapes import draw_shapes
from retina_cli.prosthesis.inference.stimulus_tables import units_of
from retina_cli.prosthesis.inference.trained import TrainedEncoder
from retina_cli.prosthesis.runs import EncoderRun


def exportable(run: EncoderRun) -> Exportable:
    if run.encoder_class.searches:
        raise RetinaError(
            f"{run.path} searches through the simulator, so it has no network to export. "
            "Train --model e2e for the same patient, and export that."
        )
    encoder = TrainedEncoder(run)
    targets = torch.from_numpy(Frame(encoder.resolution).place(draw_shapes(32, 0) / 255)).float()
    metadata = {
        "electrodes": encoder.electrodes,
        "quantities": [each.name for each in encoder.patient.model_class.quantities],
        "units": units_of(encoder.patient),
        "patient": run.settings.patient,
    }
    return Exportable(
        encoder.network, targets, encoder.encode(targets), ("targets", "stimuli"), metadata
    )
