"""What can go wrong between the camera and the percept, for `retina robustness`."""

import torch
from torch import Tensor

from retina_cli.prosthesis.evaluation.shared_targets import Perceive
from retina_cli.prosthesis.inference.trained import TrainedEncoder
from retina_cli.prosthesis.patient.expected_error import with_faults
from retina_cli.prosthesis.patient.torch_simulator import TorchSimulator

# Each fault, at a mild and a severe level.
FAULTS = {
    "pixel noise": (25, 50),
    "amplitude noise": (0.1, 0.3),
    "failed electrodes": (0.1, 0.25),
    "rho scale": (0.75, 1.25),
    "lambda scale": (0.5, 1.5),
    "shift um": (250, 500),
    "rotation deg": (5, 15),
}
SHORTEST_LAMBDA = 10


def cases(simulator: TorchSimulator) -> list[tuple[str, float]]:
    """No fault at all, and then those that the patient's phosphene model can have."""
    has_lambda = "lambda_um" in simulator.simulator.patient.as_keys()
    possible = [fault for fault in FAULTS if has_lambda or fault != "lambda scale"]
    return [("none", 0), *((fault, level) for fault in possible for level in FAULTS[fault])]


def true_patient(assumed: TorchSimulator, fault: str, level: float) -> TorchSimulator:
    """The simulator of a patient who differs from the assumed one, looking at the same field."""
    patient = assumed.simulator.patient
    keys = patient.as_keys()
    match fault:
        case "rho scale":
            change = {"rho_um": keys["rho_um"] * level}
        case "lambda scale":
            change = {"lambda_um": max(SHORTEST_LAMBDA, keys["lambda_um"] * level)}
        case "shift um":
            change = {"x_um": keys["x_um"] + level}
        case "rotation deg":
            change = {"rotation_deg": keys["rotation_deg"] + level}
        case _:
            return assumed
    actual = patient.replace(**change, field_deg=patient.layout.field.tolist())
    return TorchSimulator(actual, assumed.simulator.resolution)


def with_fault(
    encoder: TrainedEncoder, simulator: TorchSimulator, fault: str, level: float, seed: int
) -> Perceive:
    random = torch.Generator().manual_seed(seed)

    def perceive(images: Tensor) -> Tensor:
        if fault == "pixel noise":
            noise = torch.randn(images.shape, generator=random).to(images.device)
            images = (images + level / 255 * noise).clamp(0, 1)
        stimuli = encoder.encode_tensor(images)
        if fault == "amplitude noise":
            stimuli = with_faults(stimuli, level, 0, random)
        if fault == "failed electrodes":
            stimuli = with_faults(stimuli, 0, level, random)
        return simulator.seen(stimuli)

    return perceive
