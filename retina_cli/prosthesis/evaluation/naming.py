"""How records and figures speak of a patient."""

from retina_cli.core.reporting.records import Record
from retina_cli.prosthesis.patient.description import Patient


def patient_name(patient: Patient) -> str:
    return patient.file or patient.label


def current_unit(patient: Patient) -> str:
    return "µA" if patient.limits.in_microamps else "model units"


def setting(name: str, patient: Patient, resolution: int) -> Record:
    """Whom a score was measured for. The field is written as --field takes it."""
    # Adding zero turns -0 into 0.
    field = " ".join(f"{edge:g}" for edge in patient.layout.field.round(2) + 0.0)
    return {"patient": name, "field_deg": field, "resolution": resolution}
