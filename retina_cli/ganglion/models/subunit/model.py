"""The subunit model: from clips to rates, its prior, and streaming."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from retina_cli.ganglion.kernels.subunit import frame_pooler, pool_clips
from retina_cli.ganglion.models.base import CellModel, Outputs
from retina_cli.ganglion.models.readout import Session
from retina_cli.ganglion.models.subunit.blend import subunit_shares
from retina_cli.ganglion.models.subunit.groups import refined_groups
from retina_cli.ganglion.models.subunit.network import SubunitCore, SubunitReadout
from retina_cli.ganglion.models.subunit.options import SubunitArchitecture, SubunitOptions
from retina_cli.ganglion.models.subunit.start import RoughFields, start_core, start_readout

if TYPE_CHECKING:
    from retina_cli.ganglion.filters.cells import LinearFit

# In the prior, the squares of the filters, of each cell's mixing and of the local gains count this
# much, beside the magnitudes of the pooling maps.
FILTER_PENALTY, MIXING_PENALTY, GAIN_PENALTY = 5, 0.3, 0.3
# The standard deviation of a typical cell's drive when training starts, at most.
FIRST_SPREAD = 0.5
# A window's work, in cells: the core costs as much as 8, and every 600 pixels as much as one.
CORE_IN_CELLS, PIXELS_A_CELL = 8, 600


class Subunit(CellModel[SubunitReadout]):
    """Rectified subunits, pooled by each cell, then a small temporal network as gain control.

    The subunits are a convolution in space and time that all cells share, computed only at the
    points of a grid that some cell reads. The design is our own.

    References:
        Liu et al. (2017), "Inference of neuronal functional circuitry with spike-triggered
        non-negative matrix factorization", for subunits in ganglion cells' receptive fields.
    """

    Options, Architecture = SubunitOptions, SubunitArchitecture
    inherited = (
        *CellModel.inherited,
        "channels",
        "rank",
        "maps",
        "features",
        "hidden",
    )
    is_local = takes_colour = takes_any_rate = True
    quick_work = 1.7e8
    windows_per_clip = 120
    options: SubunitOptions
    architecture: SubunitArchitecture
    core: SubunitCore

    def build_core(self) -> SubunitCore:
        return SubunitCore(self.options, self.architecture)

    def build_readout(self, session: Session) -> SubunitReadout:
        return SubunitReadout(session, self.options, self.architecture)

    @classmethod
    def quick_windows(cls, session: Session) -> float:
        """The work lies where the cells look, so it is counted in cells."""
        frame = session.frame_size / PIXELS_A_CELL
        return cls.quick_work / (CORE_IN_CELLS + session.cells + frame)

    def output(self, clips: Tensor, session: int = 0) -> Tensor:
        readout = self.readout(session)
        rates = self._rates(readout.latest(clips, readout.timing.history), readout)
        # The subunits learn on their own, so that they make other errors than the linear fit.
        if (linear := readout.linear) and not readout.training:
            frames = readout.normalised(readout.latest(clips, linear.shape.lags).flatten(2))
            rates = linear.link(linear.drive(frames)).lerp(rates, readout.share)
        return readout.decayed(rates)

    def tuned_output(self, output: Outputs, recorded: Tensor, on_training: Outputs) -> Tensor:
        readout = self.readout()
        readout.share.fill_(0)
        linear = output()
        readout.share.fill_(1)
        parts = (linear, subunits := output(), readout.as_output(recorded))
        readout.share.copy_(subunit_shares(*map(readout.innovations, parts)))
        return linear.lerp(subunits, readout.share)

    def _rates(self, clips: Tensor, readout: SubunitReadout) -> Tensor:
        features, timing = self._features(clips, readout), readout.timing
        recent = features[:, :, timing.unused :]
        change = self.core.gain_control(recent, readout.modulation, timing.dilations)
        direct = features[:, :, timing.history - timing.taps :, 0]
        return readout.rates(direct + change).permute(1, 2, 0)

    def _features(self, clips: Tensor, readout: SubunitReadout) -> Tensor:
        """(cells, clips, T - taps + 1, features)."""
        core, grid, mix = self.core, readout.grid, readout.mixer(self.core)
        if self.takes_fast_path(clips):
            shift, scale = readout.pixel_shift.item(), readout.pixel_scale.item()
            return mix(
                pool_clips(clips.flatten(2), shift, scale, grid, readout.kernel_weights(core))
            )
        activity = (readout.filtered(core, clips) + core.threshold[..., None]).relu()
        activity = activity * (1 + readout.gains.T[:, None])
        return mix(torch.einsum("nkts,scm->cntmk", activity, grid.spread(readout.maps)))

    def penalty(self, session: int = 0) -> Tensor:
        readout = self.readout(session)
        filters = self.core.spatial.square().sum() + self.core.temporal.square().sum()
        total = readout.maps.abs().sum() + FILTER_PENALTY * filters / len(self.readouts)
        total = total + MIXING_PENALTY * readout.mixing.square().sum()
        total = total + GAIN_PENALTY * readout.gains.square().sum()
        return self.options.prior * total / readout.spike_count

    def parameter_groups(self) -> list[dict[str, Any]]:
        readouts = list(map(self.readout, range(len(self.readouts))))
        return refined_groups(super().parameter_groups(), self.core, readouts, self.options.lr)

    @torch.no_grad()
    def start_core(self, fits: Sequence["LinearFit"], clips: Sequence[Tensor]) -> None:
        readouts = list(map(self.readout, range(len(fits))))
        start_core(
            self.core, readouts, list(map(RoughFields.of, fits, readouts, strict=True)), clips
        )

    @torch.no_grad()
    def start_from(self, fit: "LinearFit", clips: Tensor, session: int = 0) -> None:
        readout = self.readout(session)
        assert readout.linear
        readout.linear.take(fit, readout)
        start_readout(readout, self.core, RoughFields.of(fit, readout))
        # Neighbouring subunits agree in a natural movie, and their sum is then far larger.
        spread = self._features(clips, readout)[..., 0].std(dim=(1, 2)).median()
        readout.feature_scale.copy_((FIRST_SPREAD / spread).clamp(max=1).nan_to_num(1))

    def streamer(self, session: int = 0) -> Callable[[Tensor], Tensor]:
        """Each frame is filtered once, and each stage keeps just the past that it needs."""
        readout = self.readout(session)
        if not self.takes_fast_path(readout.pixel_shift):
            return super().streamer(session)
        pool = frame_pooler(readout.grid, readout.kernel_weights(self.core))
        mix = readout.mixer(self.core)
        control = self.core.gain_control.streamer(readout.modulation, readout.timing.dilations)
        linear, finish = readout.linear, readout.finisher()
        linear_drive = linear and linear.streamer()

        def step(frame: Tensor) -> Tensor:
            features = mix(pool(pixels := readout.normalised(frame.flatten())))
            rates = readout.rates((features[:, 0] + control(features))[:, None, None]).view(1, -1)
            if linear and linear_drive:
                rates = linear.link(linear_drive(pixels)).lerp(rates, readout.share)
            return finish(rates)

        return step
