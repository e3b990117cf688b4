"""A patient, put together from the flat keys of a patient file."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator

from retina_cli.core.errors import RetinaError, system_failures, unknown
from retina_cli.core.settings import Settings, read_toml
from retina_cli.core.storage.files import digest
from retina_cli.prosthesis.patient.device import DeviceLimits
from retina_cli.prosthesis.patient.doubt import Doubt
from retina_cli.prosthesis.patient.electrode_limits import (
    ElectrodeLimits,
    electrode_limits,
    thresholds_of,
)
from retina_cli.prosthesis.patient.implant import Implant, is_sheet
from retina_cli.prosthesis.patient.placement import PlacedImplant, Placement, place
from retina_cli.prosthesis.phosphenes import MODELS, phosphene_model

PAPER: dict[str, Any] = {"field_deg": (-7, 7, -7, 7), "amplitude": (-3, 3)}
# The keys that may name a CSV file, which lies relative to the patient file.
SHEET_KEYS = ("implant", "thresholds_ua")
# In microamps, white is by default the phosphene of one electrode at this many thresholds.
WHITE_AMPLITUDE = 2.0


class Patient:
    """An implant, its placement, a phosphene model's constants, and the device's limits.

    The arguments are the keys of a patient file. They end up in the attributes `implant`,
    `placement`, `constants`, `limits` and `doubt`.

    Arguments:
        implant: "grid", or a product such as "ArgusII", "PRIMA" or "AlphaAMS". Or the electrodes'
            places in microns: a CSV file, an (electrodes, 2) array, or a list of (name, x, y).
        rows, cols, pitch_um: The size of a grid. Default: 9, 9 and 500.
        diameter_um: That of the electrodes, unless they are a product's. A grid's: 0.4 pitches.
        dead: The names of electrodes that stay at zero.
        eye: "right" or "left".
        x_um, y_um, rotation_deg: The implant's place on the retina.
        field_deg: xmin, xmax, ymin and ymax to simulate. Default: the square that the array covers.
        model: "axon-map", "scoreboard" or "biphasic". Default: the one that suits the implant.
        rho_um, lambda_um: A phosphene's spread across and along axons. Default: 400 and 1550,
            but half the pitch for a product that lies under the retina.
        optic_disc_deg: Where the axons meet. Default: (15.5, 1.5).
        meridian_blend_deg: Blurring across the horizontal meridian. Default: 0.
        thresholds_ua: One number, a CSV file, or a dict by name. With it, currents are in µA.
        amplitude: The lowest and the highest of one electrode. Default: 0 to three thresholds.
        max_total: The largest sum of magnitudes.
        max_active: The most electrodes on at once.
        levels: How many amplitudes the device can give, zero among them.
        frequency_hz, phase_ms: Each a value or a range. Default: 20 and 0.45.
        max_charge_density: In mC/cm² for one phase. Default: 0.35.
        white: The brightness that a white pixel stands for. Default: 1 or, in µA, that of one
            electrode at twice its threshold.
        amplitude_noise, failure_rate: The faults that robust encoders expect. Default: 0.1 each.
        rho_um_interval, lambda_um_interval, x_um_interval, y_um_interval, rotation_deg_interval:
            The lowest and the highest value that robust encoders allow for.
        optic_disc_deg_interval: The same, for x and for y.
        constants: Any further constants that the phosphene model has.

    Example:
        >>> patient = Patient(implant="ArgusII", rho_um=300, amplitude=(0, 1.5))
        >>> len(patient.layout), patient.constants.rho_um, patient.limits.amplitude
        (60, 300.0, (0.0, 1.5))
        >>> patient.replace(rho_um=200).as_keys()["rho_um"]
        200.0
    """

    @system_failures()
    def __init__(
        self,
        /,
        *,
        implant: str | Path | np.ndarray | Sequence[tuple[str, float, float]] = "grid",
        rows: int | None = None,
        cols: int | None = None,
        pitch_um: float | None = None,
        diameter_um: float | Sequence[float] | None = None,
        dead: Sequence[str] = (),
        eye: str = "right",
        x_um: float = 0.0,
        y_um: float = 0.0,
        rotation_deg: float = 0.0,
        field_deg: Sequence[float] | None = None,
        model: str | None = None,
        rho_um: float | None = None,
        lambda_um: float | None = None,
        optic_disc_deg: Sequence[float] | None = None,
        meridian_blend_deg: float | None = None,
        thresholds_ua: float | str | Path | Mapping[str, float] | None = None,
        amplitude: Sequence[float] | None = None,
        max_total: float | None = None,
        max_active: int | None = None,
        levels: int | None = None,
        frequency_hz: float | Sequence[float] | None = None,
        phase_ms: float | Sequence[float] | None = None,
        max_charge_density: float | None = None,
        white: float | None = None,
        amplitude_noise: float | None = None,
        failure_rate: float | None = None,
        rho_um_interval: Sequence[float] | None = None,
        lambda_um_interval: Sequence[float] | None = None,
        x_um_interval: Sequence[float] | None = None,
        y_um_interval: Sequence[float] | None = None,
        rotation_deg_interval: Sequence[float] | None = None,
        optic_disc_deg_interval: Sequence[Sequence[float]] | None = None,
        **constants: object,
    ) -> None:
        keys = dict(locals())
        keys |= keys.pop("constants")
        del keys["self"]
        self.file: str | None = None
        """The name of the patient file, if it came from one."""
        self.implant = Implant.parse({key: keys[key] for key in _keys_of(Implant)})
        product = self.implant.product
        self.model = str(model or (product.model if product else "axon-map")).lower()
        self.model_class = phosphene_model(self.model)
        if product and rho_um is None:
            keys["rho_um"] = product.rho_um
        parts = (Implant, Placement, self.model_class.Constants, DeviceLimits, Doubt)
        known = ["model", *(key for part in parts for key in _keys_of(part))]
        given = {key: value for key, value in keys.items() if value is not None}
        for key in given:
            if key not in known:
                raise RetinaError(_stray_key(key, self.model, known))

        def given_of(part: type[Settings]) -> dict[str, Any]:
            return {key: given[key] for key in _keys_of(part) if key in given}

        self.placement = Placement.parse({key: keys[key] for key in _keys_of(Placement)})
        self.limits = DeviceLimits.parse({key: keys[key] for key in _keys_of(DeviceLimits)})
        self.constants = self.model_class.Constants.parse(given_of(parts[2]))
        self.doubt = Doubt.parse(given_of(Doubt))
        self.intervals = self.doubt.intervals(self.as_keys())
        """The lowest and the highest of each key that is in doubt."""
        self._check_model_suits_device()

    def _check_model_suits_device(self) -> None:
        limits, model = self.limits, f"The {self.model} model"
        if self.pulsed and not limits.in_microamps:
            raise RetinaError(f"{model} takes microamps, so it needs thresholds_ua.")
        if self.pulsed and limits.amplitude[0] < 0:
            raise RetinaError(f"{model} takes no negative current. Start amplitude at 0.")
        if not self.pulsed and limits.ranges:
            raise RetinaError(
                f"{model} cannot choose within a range of {limits.ranges[0]}. Give one value, or "
                'set model = "biphasic".'
            )

    @classmethod
    @system_failures()
    def load(cls, source: "PatientSource" = "paper") -> "Patient":
        """The built-in "paper" patient, or the one in a TOML file."""
        if isinstance(source, Patient):
            return source
        if not isinstance(source, str | Path):
            raise RetinaError(
                f"A patient is a Patient, a TOML file or 'paper', not {source!r:.40}."
            )
        if source == "paper":
            return cls(**PAPER)
        if not (path := Path(source)).is_file():
            raise RetinaError(f"No patient file {path}. Give a TOML file, or 'paper'.")
        keys = read_toml(path)
        keys |= {key: path.parent / keys[key] for key in SHEET_KEYS if is_sheet(keys.get(key))}
        try:
            patient = cls(**keys)
        except RetinaError as error:
            raise RetinaError(f"{path}: {error}") from None
        patient.file = path.name
        return patient

    def as_keys(self) -> dict[str, Any]:
        """Every key, as a patient file or a manifest holds it."""
        keys = self.implant.model_dump(mode="json", by_alias=True, exclude_none=True)
        keys |= self.placement.model_dump(mode="json") | {"model": self.model}
        for part in (self.constants, self.limits, self.doubt):
            keys |= part.model_dump(mode="json")
        return keys

    def replace(self, **keys: Any) -> "Patient":
        """This patient with other values for some keys."""
        kept = self.as_keys()
        if "model" in keys:  # Another model may lack some constants, and so their intervals.
            theirs = _keys_of(phosphene_model(str(keys["model"]).lower()).Constants)
            for key in set(_keys_of(type(self.constants))) - set(theirs):
                kept[key] = kept[f"{key}_interval"] = None
        return Patient(**kept | keys)

    @cached_property
    def layout(self) -> PlacedImplant:
        """The electrodes' names, and their places on the retina and in the visual field."""
        return place(self.implant, self.placement, self.constants.rho_um)

    @property
    def pulsed(self) -> bool:
        """Whether a stimulus gives each electrode a frequency and a phase duration too."""
        return len(self.model_class.quantities) > 1

    @property
    def stimulus_shape(self) -> tuple[int, ...]:
        return self.model_class.shape_for(len(self.layout))

    @cached_property
    def thresholds(self) -> np.ndarray:
        """(electrodes,): what an amplitude is divided by before the phosphene model sees it."""
        return thresholds_of(self.limits, self.layout)

    @cached_property
    def electrode_limits(self) -> ElectrodeLimits:
        return electrode_limits(self.limits, self.layout)

    @property
    def white(self) -> float:
        """The brightness that a white pixel stands for."""
        if self.limits.white or not self.limits.in_microamps:
            return self.limits.white or 1.0
        pulse = [WHITE_AMPLITUDE, *(high for _, high in self.limits.timing.values())]
        stimulus = np.array([[pulse]] if self.pulsed else [[WHITE_AMPLITUDE]])
        return float(self.model_class.phosphenes(stimulus, self.constants)[0].item())

    @property
    def label(self) -> str:
        """A short name for records, which differs between any two patients."""
        if self == Patient.load("paper"):
            return "paper"
        return f"{self.implant.name}-{digest(self.changed_keys())[:6]}"

    def changed_keys(self) -> dict[str, Any]:
        defaults = Patient().as_keys()
        return {key: value for key, value in self.as_keys().items() if value != defaults.get(key)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Patient) and self.as_keys() == other.as_keys()

    def __hash__(self) -> int:
        return hash((self.implant, self.placement, self.constants, self.limits, self.doubt))

    def __repr__(self) -> str:
        keys = ", ".join(f"{key}={value!r}" for key, value in self.changed_keys().items())
        return f"Patient({keys})"


def _keys_of(part: type[Settings]) -> list[str]:
    return [field.alias or name for name, field in part.model_fields.items()]


def _stray_key(key: str, model: str, known: list[str]) -> str:
    for other in MODELS:
        if key in _keys_of(phosphene_model(other).Constants):
            return f'The {model} model has no {key}. Leave it out, or set model = "{other}".'
    return unknown("setting", key, known)


def _completed(keys: dict[str, Any]) -> dict[str, Any]:
    try:
        return Patient(**keys).as_keys()
    except RetinaError as error:
        raise ValueError(error) from None


PatientSource = Patient | str | Path
PatientKeys = Annotated[dict[str, Any], AfterValidator(_completed)]
"""A patient in a manifest. A key that was added since it was written gets its default."""
