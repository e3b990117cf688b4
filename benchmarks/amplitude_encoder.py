"""Biphasic runs beside pulse2percept's AmplitudeEncoder, in MSE on test digits.

Arguments are runs for one Argus II. The peer gets its best range of amplitudes and its best
frequency, chosen on the very digits that score it. It keeps to none of the patient's limits.
"""

import sys
from itertools import product

import numpy as np
from measure import report
from pulse2percept.implants.retina import ArgusII
from pulse2percept.stimuli import AmplitudeEncoder, ImageStimulus
from pulse2percept.units import xTh

from retina_cli import TrainedEncoder
from retina_cli.prosthesis.data.targets import Targets

DIGITS = 300
LOWEST, HIGHEST = (0, 0.5, 1), (1, 1.25, 1.5, 2, 2.5, 3, 4)


def grey_levels(targets: np.ndarray, encoder: TrainedEncoder, placed: bool) -> np.ndarray:
    """What the peer's electrodes see. It lays a picture over the array, whatever way that is
    turned. If `placed`, it is helped by a picture that is turned to match."""
    implant, layout = ArgusII(), encoder.patient.layout
    if placed:
        from scipy.ndimage import map_coordinates

        low, high = layout.field[::2], layout.field[1::2]
        x, y = ((layout.degrees - low) / (high - low) * (encoder.resolution - 1)).T
        return np.array([map_coordinates(each[::-1], [y, x], order=1) for each in targets])
    peer = AmplitudeEncoder(implant, amp_range=(0 * xTh, 1 * xTh))
    return np.array([np.abs(peer.encode(ImageStimulus(each)).data).max(axis=1) for each in targets])


def main() -> None:
    encoders = [TrainedEncoder(run) for run in sys.argv[1:]]
    first = encoders[0]
    patient, simulator = first.patient, first.simulator.simulator
    targets = Targets.load("mnist-5k", "test", first.frame())[:DIGITS].at(first.resolution)

    def error(stimuli: np.ndarray) -> float:
        return float(np.square(simulator(stimuli) / patient.white - targets).mean())

    def peer_error(grey: np.ndarray, low: float, high: float, frequency: float) -> float:
        amplitudes = (low + grey * (high - low)) * patient.thresholds
        timing = np.broadcast_to([frequency, patient.limits.phase_ms[0]], (*grey.shape, 2))
        return error(np.dstack([amplitudes, timing]))

    frequencies = np.unique(np.geomspace(*patient.limits.frequency_hz, 6))
    for peer, placed in {"AmplitudeEncoder": False, "the same, placed": True}.items():
        grey = grey_levels(targets, first, placed)
        theirs = min(peer_error(grey, *each) for each in product(LOWEST, HIGHEST, frequencies))
        for encoder in encoders:
            ours = error(encoder.encode(targets))
            measured = {"ours": ours, "theirs": theirs, "share": ours / theirs}
            report({"case": f"{encoder.run.model}, MSE", "peer": peer} | measured)


if __name__ == "__main__":
    main()
