"""Pairs and encoders' runs of older formats. The numbers here belong to those formats."""

from typing import TYPE_CHECKING

from retina_cli.core.storage.migrations import Section

if TYPE_CHECKING:
    from torch import Tensor


def pairs_from_format_1(settings: Section, facts: Section) -> None:
    _patient_from_format_1(settings["patient"])
    settings["stimuli"] = "independent"


def _patient_from_format_1(patient: Section) -> None:
    patient["model"] = "axon-map"
    if patient["implant"] != "grid":  # Format 1 kept a grid's keys for every implant.
        for key in ("rows", "cols", "pitch_um"):
            del patient[key]


def run_from_format_1(settings: Section, facts: Section) -> None:
    _patient_from_format_1(settings["patient"])
    settings["parent"] = settings.pop("from")
    if settings["model"] in ("e2e", "cinn-tuned"):
        settings["options"]["exact"] = True
    if settings["model"] in ("inn", "cinn", "cinn-tuned"):
        settings["options"]["linear_path"] = False
    if settings["model"] == "cinn":
        settings["options"] |= {"noise": 0.0, "smoothing": 0.0}
    normalised = {"peak": 3.0, "faintest": 0.01}
    side = min(settings["resolution"], max(32, round(2 * len(facts["electrodes"]) ** 0.5)))
    facts["architecture"] = {
        "down": {},
        "linear": {},
        "nn": normalised | {"map_side": 9},
        "inn": normalised,
        "cinn": normalised,
        "cinn-tuned": normalised,
        "e2e": {"input_side": side},
    }[settings["model"]]


def weights_from_format_1(stored: "dict[str, Tensor]") -> "dict[str, Tensor]":
    """Downsampling kept a weight for every electrode and pixel, nearly all of them zero."""
    weights = dict(stored)
    for prefix in ("", "baseline."):
        if (areas := weights.pop(f"{prefix}areas", None)) is not None:
            kept = areas.topk(max(1, int(areas.count_nonzero(dim=1).max())), dim=1)
            weights |= {f"{prefix}sources": kept.indices, f"{prefix}shares": kept.values}
    return weights
