"""Choosing the sizes to try, and a run's record of acuity."""

import math

import numpy as np

from retina_cli.core.reporting.records import Record
from retina_cli.core.storage.files import digest
from retina_cli.prosthesis.evaluation.acuity import psychometric
from retina_cli.prosthesis.evaluation.acuity.landolt import logmar
from retina_cli.prosthesis.evaluation.acuity.trials import Trials
from retina_cli.prosthesis.evaluation.naming import patient_name, setting
from retina_cli.prosthesis.inference.trained import Encoding, TrainedEncoder
from retina_cli.prosthesis.patient.simulator import MAX_RESOLUTION

TEST = "Landolt C"
# One line of an eye chart is 0.1 logMAR.
LINE = 10**0.1
# Sizes grow until this share of answers is right, and shrink until only that share is.
EASY, HARD = 0.85, 0.45
# In pitches. A search ends here even if the letter is still read.
SMALLEST_GAP = 1 / 16
# Pixels that are wider than the pitch limit the acuity, unless the gap spans so many of them.
PIXELS_TO_A_GAP = 2


def acuity(encoder: TrainedEncoder, how: Encoding, noise: float, seed: int) -> Record:
    trials, patient = Trials(encoder, how, noise, seed), encoder.patient
    measured = setting(patient_name(patient), patient, encoder.resolution)
    measured |= {"logmar": None, "logmar_low": None, "logmar_high": None} | _measure(trials)
    measured |= {"pitch_logmar": logmar(trials.pitch_deg), "observer": "model", "noise": noise}
    # Degrees mean the same for every patient, so all rows compete.
    measured |= how.model_dump(exclude_defaults=True) | {"scored_on": digest([TEST, noise])[:8]}
    return encoder.run.record(TEST, measured)


def _measure(trials: Trials) -> Record:
    if trials.largest_gap_deg < SMALLEST_GAP * trials.pitch_deg:
        return {"note": "no C fits the field: widen field_deg"}
    gaps, right = zip(*sorted(_climb(trials).items()), strict=True)
    sizes = np.array([logmar(gap) for gap in gaps])
    found = psychometric.threshold(sizes, np.mean(right, axis=1))
    needed = min(found, sizes[-1]) < logmar(PIXELS_TO_A_GAP * trials.pixel_deg)
    if needed and trials.pixel_deg > trials.pitch_deg:
        enough = math.ceil(2 * trials.encoder.patient.layout.sides_deg.max() / trials.pitch_deg) + 1
        way_out = (
            f"train with --resolution {enough}" if enough <= MAX_RESOLUTION else "narrow field_deg"
        )
        return {"note": f"the run's pixels are the limit, not the array: {way_out}"}
    if found == np.inf:
        return {"note": f"even the largest C that fits ({sizes[-1]:.2f} logMAR) is not read"}
    if found == -np.inf:
        return {"note": f"even the smallest C tried ({sizes[0]:.2f} logMAR) is read"}
    ends = psychometric.interval(sizes, np.array(right), trials.random)
    low, high = (end if math.isfinite(end) else None for end in ends)
    return {"logmar": found, "logmar_low": low, "logmar_high": high}


def _climb(trials: Trials) -> dict[float, np.ndarray]:
    """The answers for each gap, line by line from the pitch until the threshold is well inside."""
    largest = trials.largest_gap_deg
    start = min(trials.pitch_deg, largest)
    right, gap = {start: trials.right(start)}, start
    while right[gap].mean() < EASY and gap < largest:
        gap = min(gap * LINE, largest)
        right[gap] = trials.right(gap)
    gap = start
    while right[gap].mean() > HARD and gap > SMALLEST_GAP * trials.pitch_deg:
        gap /= LINE
        right[gap] = trials.right(gap)
    return right
