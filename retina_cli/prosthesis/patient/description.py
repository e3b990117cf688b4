"""A patient, put together from the flat keys of a patient file."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator

from retina_cli.core.errors import RetinaError, listing, system_failures, unknown
from retina_cli.core.settings import Settings, read_toml
from retina_cli.core.storage.files import digest
from retina_cli.prosthesis.patient.device import DeviceLimits
from retina_cli.prosthesis.patient.implant import SHEETS, Implant
from retina_cli.prosthesis.patient.placement import Placement, place
from retina_cli.prosthesis.phosphenes import phosphene_model
from retina_cli.prosthesis.phosphenes.layout import Layout

PAPER_FIELD = (-7.0, 7.0, -7.0, 7.0)


class Patient:
    """An implant, its placement, a phosphene model's constants, and the device's limits.

    The arguments are the keys of a patient file. They end up in the attributes `implant`,
    `placement`, `constants` and `limits`.

    Arguments:
        implant: "grid", "ArgusI", "ArgusII" or "IMIE". Or the electrodes' places in microns: a
            CSV file, an (electrodes, 2) array, or a list of (name, x, y).
        rows, cols, pitch_um: The size of a grid. Default: 9, 9 and 500.
        dead: The names of electrodes that stay at zero.
        eye: "right" or "left".
        x_um, y_um, rotation_deg: The implant's place on the retina.
        field_deg: xmin, xmax, ymin and ymax to simulate. Default: the square that the array covers.
        model: The phosphene model.
        rho_um, lambda_um: A phosphene's spread across and along axons. Default: 400 and 1550.
        optic_disc_deg: Where the axons meet. Default: (15.5, 1.5).
        meridian_blend_deg: Blurring across the horizontal meridian. Default: 0.
        amplitude: The lowest and the highest of one electrode.
        max_total: The largest sum of magnitudes.
        max_active: The most electrodes on at once.
        levels: How many amplitudes the device can give, zero among them.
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
        dead: Sequence[str] = (),
        eye: str = "right",
        x_um: float = 0.0,
        y_um: float = 0.0,
        rotation_deg: float = 0.0,
        field_deg: Sequence[float] | None = None,
        model: str = "axon-map",
        rho_um: float | None = None,
        lambda_um: float | None = None,
        optic_disc_deg: Sequence[float] | None = None,
        meridian_blend_deg: float | None = None,
        amplitude: Sequence[float] = (-3.0, 3.0),
        max_total: float | None = None,
        max_active: int | None = None,
        levels: int | None = None,
        **constants: object,
    ) -> None:
        keys = dict(locals())
        self.model = str(model).lower()
        self.model_class = phosphene_model(self.model)
        parts = (Implant, Placement, self.model_class.Constants, DeviceLimits)
        known = ["model", *(key for part in parts for key in _keys_of(part))]
        keys |= keys.pop("constants")
        del keys["self"]
        for key, value in keys.items():
            if value is not None and key not in known:
                raise RetinaError(unknown("setting", key, known))
        self.implant = Implant.parse({key: keys[key] for key in _keys_of(Implant)})
        self.placement = Placement.parse({key: keys[key] for key in _keys_of(Placement)})
        self.limits = DeviceLimits.parse({key: keys[key] for key in _keys_of(DeviceLimits)})
        self.constants = self.model_class.Constants.parse(
            {key: keys[key] for key in _keys_of(parts[2]) if keys.get(key) is not None}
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
            return cls(field_deg=PAPER_FIELD)
        if not (path := Path(source)).is_file():
            raise RetinaError(f"No patient file {path}. Give a TOML file, or 'paper'.")
        keys = read_toml(path)
        if isinstance(implant := keys.get("implant"), str) and implant.lower().endswith(SHEETS):
            keys["implant"] = path.parent / implant
        try:
            return cls(**keys)
        except RetinaError as error:
            raise RetinaError(f"{path}: {error}") from None

    def as_keys(self) -> dict[str, Any]:
        """Every key, as a patient file or a manifest holds it."""
        keys = self.implant.model_dump(mode="json", by_alias=True, exclude_none=True)
        keys |= self.placement.model_dump(mode="json") | {"model": self.model}
        return keys | self.constants.model_dump(mode="json") | self.limits.model_dump(mode="json")

    def replace(self, **keys: Any) -> "Patient":
        """This patient with other values for some keys."""
        return Patient(**self.as_keys() | keys)

    @cached_property
    def layout(self) -> Layout:
        """The electrodes' names, and their places on the retina and in the visual field."""
        return place(self.implant, self.placement, self.constants.rho_um)

    @property
    def label(self) -> str:
        """A short name for records, which differs between any two patients."""
        if self == Patient.load("paper"):
            return "paper"
        return f"{self.implant.name}-{digest(self._changed_keys())[:6]}"

    def require_amplitudes_only(self) -> None:
        """For what gives each electrode one number, as pairs, limits and encoders do."""
        if len(quantities := self.model_class.quantities) > 1:
            raise RetinaError(
                f"The {self.model} model needs {listing(name for name, _ in quantities)} for each "
                "electrode, and this gives only an amplitude."
            )

    def _changed_keys(self) -> dict[str, Any]:
        defaults = Patient().as_keys()
        return {key: value for key, value in self.as_keys().items() if value != defaults.get(key)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Patient) and self.as_keys() == other.as_keys()

    def __hash__(self) -> int:
        return hash((self.implant, self.placement, self.constants, self.limits))

    def __repr__(self) -> str:
        keys = ", ".join(f"{key}={value!r}" for key, value in self._changed_keys().items())
        return f"Patient({keys})"


def _keys_of(part: type[Settings]) -> list[str]:
    return [field.alias or name for name, field in part.model_fields.items()]


def _completed(keys: dict[str, Any]) -> dict[str, Any]:
    try:
        return Patient(**keys).as_keys()
    except RetinaError as error:
        raise ValueError(error) from None


PatientSource = Patient | str | Path
PatientKeys = Annotated[dict[str, Any], AfterValidator(_completed)]
"""A patient in a manifest. A key that was added since it was written gets its default."""
