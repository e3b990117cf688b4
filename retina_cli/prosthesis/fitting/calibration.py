"""One fit to a patient's drawings, from the start file to the estimates."""

from functools import cached_property

from retina_cli.prosthesis.fitting import estimates
from retina_cli.prosthesis.fitting.drawings import Drawings
from retina_cli.prosthesis.fitting.mistakes import require_matching_start
from retina_cli.prosthesis.fitting.posterior import Fit
from retina_cli.prosthesis.fitting.prediction import ANATOMY, Predictor
from retina_cli.prosthesis.fitting.scatter import mean_drawings
from retina_cli.prosthesis.patient.description import Patient

# Pixels across half of a phosphene's width.
DETAIL = 5


class Calibration:
    def __init__(self, drawings: Drawings, start: Patient, held: set[str]) -> None:
        drawn = mean_drawings(drawings.electrodes, drawings.shaping_pulses(start), drawings.shapes)
        self.start, self.prior = start, estimates.prior_of(start, held)
        predict = Predictor(start, drawn.shapes, DETAIL)
        # The anatomy matters least and costs most, so it is freed last.
        average_eye = self.prior.copy()
        average_eye[ANATOMY] = 0
        first = Fit(predict, drawn, average_eye)
        found = first.search()
        require_matching_start(first, found)
        self.fit = Fit(predict, drawn, self.prior)
        self.posterior = self.fit.resume(found)

    @cached_property
    def estimates(self) -> list[estimates.Estimate]:
        prior = self.prior.copy()
        for key in estimates.undetermined_keys(self.start, self.prior, self.posterior):
            prior[estimates.PLACES[key]] = 0
        chosen = Fit(self.fit.predict, self.fit.drawn, prior).resume(self.posterior).unknowns
        return estimates.estimates_of(self.start, self.prior, self.posterior, chosen)
