"""Showing Landolt Cs to an observer, through an encoder and its patient."""

import numpy as np
import torch
from torch import Tensor

from retina_cli.prosthesis.evaluation.acuity import landolt
from retina_cli.prosthesis.evaluation.acuity.observer import TemplateObserver
from retina_cli.prosthesis.evaluation.resampling import PixelGrid
from retina_cli.prosthesis.inference.trained import Encoding, TrainedEncoder
from retina_cli.prosthesis.patient.expected_error import with_faults
from retina_cli.prosthesis.patient.sampling import fine_resolution, pitch_deg
from retina_cli.prosthesis.patient.torch_simulator import TorchSimulator

# At each size: places for practice, each with every direction, and then letters for the test.
PRACTICE_PLACES, LETTERS = 16, 96
# Encoding is the slow part, so each letter is seen several times, with fresh faults and noise.
SHOWINGS = 4
LEAST_RESOLUTION = 48


class Trials:
    """The letters lie around the middle of the array, as far as that is in the field."""

    def __init__(self, encoder: TrainedEncoder, how: Encoding, noise: float, seed: int) -> None:
        self.encoder, self.how, self.noise = encoder, how, noise
        self.random, self.torch_random = np.random.default_rng(seed), torch.Generator()
        self.torch_random.manual_seed(seed)
        patient, layout = encoder.patient, encoder.patient.layout
        fine = fine_resolution(patient, LEAST_RESOLUTION)
        self.simulator = TorchSimulator(patient, fine)
        self.camera = PixelGrid.of_field(layout.field, encoder.resolution)
        self.percept_grid = PixelGrid.of_field(layout.field, fine)
        self.pitch_deg = pitch_deg(patient)
        self.pixel_deg = float(layout.pixel_size_deg(encoder.resolution).max())
        low, high = layout.field[::2], layout.field[1::2]
        places = layout.degrees[layout.alive].clip(low, high)
        self.centre = (places.min(axis=0) + places.max(axis=0)) / 2
        self.room_deg = float(np.min([self.centre - low, high - self.centre]))

    def reach_deg(self, gap_deg: float) -> float:
        """The largest offset, which lets the gap fall anywhere among electrodes and pixels."""
        return max(gap_deg, self.pitch_deg, self.pixel_deg) / 2

    @property
    def largest_gap_deg(self) -> float:
        """That of the largest C which stays in the field at any offset. Negative if none does."""
        across = landolt.GAPS_ACROSS
        return 2 * min(self.room_deg / (across + 1), (self.room_deg - self.reach_deg(0)) / across)

    @torch.no_grad()
    def right(self, gap_deg: float) -> np.ndarray:
        """(letters,): the share of each one's showings in which the observer finds the gap."""
        count, reach = len(landolt.DIRECTIONS), self.reach_deg(gap_deg)
        # With the same places for every direction, templates differ in nothing but the gap.
        centres = self._places(PRACTICE_PLACES, reach).repeat(count, axis=0)
        directions = np.arange(len(centres)) % count
        percepts = self.simulator.seen(self._stimuli(gap_deg, centres, directions)).cpu()
        observer = TemplateObserver(gap_deg, self.percept_grid, percepts, centres, directions)

        directions, doubt = np.arange(LETTERS) % count, self.encoder.patient.doubt
        stimuli = self._stimuli(gap_deg, self._places(LETTERS, reach), directions)
        answers = []
        for _ in range(SHOWINGS):
            given = with_faults(
                stimuli, doubt.amplitude_noise, doubt.failure_rate, self.torch_random
            )
            percepts = self.simulator.seen(given).cpu()
            answers.append(
                observer.answer(percepts, self.centre, reach, self.noise, self.torch_random)
            )
        return (np.array(answers) == directions).mean(axis=0)

    def _places(self, count: int, reach_deg: float) -> np.ndarray:
        return self.centre + self.random.uniform(-reach_deg, reach_deg, (count, 2))

    def _stimuli(self, gap_deg: float, centres: np.ndarray, directions: np.ndarray) -> Tensor:
        pictures = landolt.draw(gap_deg, centres, directions, self.camera).to(self.encoder.device)
        return self.encoder.encode_tensor(pictures, self.how)
