"""The drawings of Beyeler et al. (2019), in the layout that pulse2percept reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image
from pulse2percept.datasets.beyeler2019 import subject_params

from retina_cli.core.errors import RetinaError, UsageError, listing, reading, unknown
from retina_cli.prosthesis.fitting.drawings import Drawings, checked_screen
from retina_cli.prosthesis.fitting.ink import find_ink
from retina_cli.prosthesis.fitting.trials import find_electrodes
from retina_cli.prosthesis.patient.description import Patient


def subject_facts(subject: str | None) -> dict[str, Any]:
    """By either of a subject's two names."""
    known = {
        facts[name].lower(): facts
        for name in ("subject_id", "second_sight_id")
        for facts in subject_params.values()
    }
    if subject is None:
        raise UsageError(
            f"That file holds several people. Give --subject: {listing(subject_params)}."
        )
    if subject.lower() not in known:
        raise UsageError(unknown("subject", subject, subject_params))
    return known[subject.lower()]


def published_patient(subject: str | None) -> Patient:
    """The implant and the optic disc, as they were measured in photographs of the eye."""
    facts = subject_facts(subject)
    return Patient(
        implant=facts["implant_type_str"],
        x_um=facts["implant_x"],
        y_um=facts["implant_y"],
        rotation_deg=facts["implant_rot"],
        optic_disc_deg=(facts["loc_od_x"], facts["loc_od_y"]),
    )


def read_published(
    path: Path, subject: str | None, patient: Patient, screen_deg: Sequence[float] | None
) -> Drawings:
    facts = subject_facts(subject)
    name, own = facts["subject_id"], (facts["xmax"] - facts["xmin"], facts["ymax"] - facts["ymin"])
    screen, inks = checked_screen(screen_deg or own), []

    def where(row: int) -> str:
        return f"{path}, drawing {row + 1} of {name}"

    with reading(path, "the drawings of Beyeler et al. (2019)"), h5py.File(path, "r") as file:
        if f"{name}.image" not in file:
            raise RetinaError(f"{path} has no drawings of {name}.")
        names = np.array(file[f"{name}.electrode"]).astype(str).tolist()
        pulses = np.column_stack([file[f"{name}.{key}"] for key in ("amp", "freq", "pdur")])
        for row, image in enumerate(file[f"{name}.image"]):
            try:
                inks.append(find_ink(Image.fromarray(image.astype(bool)).convert("L"), screen))
            except RetinaError as error:
                raise RetinaError(f"{where(row)}: {error}") from None
    shapes = np.array([ink.shape(screen) for ink in inks])
    return Drawings(find_electrodes(names, patient, where), pulses, shapes, inks, screen, [path])
