"""Patients whose limits are legal, and yet leave an encoder nothing to work with."""

from retina_cli.core.errors import RetinaError, listing
from retina_cli.core.reporting.progress import log
from retina_cli.prosthesis.patient.description import Patient

# A phosphene that is brighter than this many whites does more harm than good.
BRIGHTEST_STEP = 3
# A range that reaches this many whites was probably meant in microamps.
SUSPICIOUS_RANGE = 15


def require_useful_currents(patient: Patient) -> None:
    limits, layout, usable = patient.limits, patient.layout, patient.electrode_limits.usable
    if (
        not patient.pulsed
        and (limits.step or 0) > BRIGHTEST_STEP * patient.white * patient.thresholds.max()
    ):
        raise never_stimulates(patient)
    if not limits.in_microamps and limits.amplitude[1] > SUSPICIOUS_RANGE * patient.white:
        log(
            f"An amplitude of about {patient.white:g} already looks white, so stimuli will stay "
            f"far below {limits.amplitude[1]:g}. If that is in µA, give thresholds_ua."
        )
    if len(stuck := layout.names[layout.alive & ~usable]):
        log(f"The limits allow {listing(stuck.tolist(), 6)} too little current, so they stay off.")


def never_stimulates(patient: Patient) -> RetinaError:
    limits = patient.limits
    if patient.pulsed:
        cause, advice = "Even a phosphene at threshold is", "Lower frequency_hz, or raise white."
    elif not limits.step:
        cause, advice = "Even a phosphene at threshold is", "Raise white, or use --model solver."
    else:
        cause = f"The lowest of the levels, {limits.step:.3g}, is"
        advice = "Raise levels or white, or narrow amplitude."
        if not limits.in_microamps:
            advice = f"If amplitude is in µA, give thresholds_ua. If not, {advice.lower()}"
    return RetinaError(
        f"{cause} too bright for a white of {patient.white:.3g}, so every stimulus would be zero. "
        + advice
    )
