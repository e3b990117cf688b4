"""A cell model in a closed loop: one frame in, the cells' responses out."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.arrays import as_array
from retina_cli.core.training.devices import full_precision
from retina_cli.ganglion.data.levels import SAY_SO, Extent, Levels, levels_for_model
from retina_cli.ganglion.models.base import CellModel


class Stream:
    """The call with frame t gives row t of `predict`, or its rows if bins are finer than frames.

    `upcoming` is the latest row that the frames so far determine: row t, or row t + 1 for a model
    whose `first_lag` is 1. The first frame that is not all zero settles the levels.
    """

    def __init__(
        self, network: CellModel, bins_per_frame: int, pixel_type: str, levels: Levels | None
    ) -> None:
        self._network, self._readout, self._window = network, network.readout(), network.window
        self._bins, self._pixel_type, self._given = bins_per_frame, pixel_type, levels
        self._trained = Levels(*self._readout.pixel_range.tolist())
        self._settled: dict[np.dtype, Levels] = {}
        self._nearly_black = 0
        self.reset()

    def reset(self) -> None:
        """Forget the past, as between trials."""
        self._step, self._seen = self._network.streamer(), 0
        self.upcoming = np.full(self._readout.session.cells, np.nan, np.float32)

    @torch.inference_mode()
    def __call__(self, frame: ArrayLike) -> np.ndarray:
        frame, shape = as_array(frame, "The frame"), self._readout.session.frame_shape
        if frame.shape not in (shape, tuple(side for side in shape if side > 1)):
            raise RetinaError(f"A frame must have shape {shape}, and this has {frame.shape}.")
        gain, offset = self._levels_of(frame).onto(self._trained)
        pixels = np.multiply(frame.reshape(shape), gain, dtype=np.float32)
        shown = torch.from_numpy(pixels + np.float32(offset)).to(self._readout.device)
        with full_precision(shown):
            rows = [self._advance(shown) for _ in range(self._bins)]
        return rows[0] if self._bins == 1 else np.stack(rows)

    def _advance(self, pixels: torch.Tensor) -> np.ndarray:
        rates, current = self._step(pixels), self.upcoming
        self._seen += 1
        ready = self._seen >= self._window.history
        self.upcoming = rates.cpu().numpy() if ready else current.copy()
        return current if self._window.first_lag else self.upcoming

    def _levels_of(self, frame: np.ndarray) -> Levels:
        low, high = float(frame.min()), float(frame.max())
        if not np.isfinite([low, high]).all():
            raise RetinaError("The frame holds NaN or infinity.")
        if levels := self._given or self._settled.get(frame.dtype):
            if not levels.holds(low, high):
                raise RetinaError(
                    f"This frame runs from {low:g} to {high:g}, and the stream's pixels from "
                    f"{levels}. {SAY_SO}"
                )
            return levels
        levels = levels_for_model(Extent(frame.dtype, low, high), self._trained, self._pixel_type)
        if 0 < high <= 1 and levels.white > 2 and levels.black >= 0:
            # One such frame may be part of a fade. A whole history of them is another scale.
            if (dark := self._nearly_black + 1) >= self._window.history:
                levels_for_model(
                    Extent(frame.dtype, low, high, high), self._trained, self._pixel_type
                )
            self._nearly_black = dark
        elif low or high:
            self._settled[frame.dtype] = levels
        return levels
