"""Cell models' runs of older formats. The numbers here belong to those formats."""

from typing import TYPE_CHECKING

import numpy as np

from retina_cli.core.storage.files import digest
from retina_cli.core.storage.migrations import Section

if TYPE_CHECKING:
    from torch import Tensor


def run_from_format_1(settings: Section, facts: Section) -> None:
    session, options = facts.pop("shape"), settings["options"]
    seed, typical_size = session.pop("seed"), session.pop("typical_size")
    settings["parent"] = settings.pop("from")
    identity = {
        "content": settings["data"],
        "frame_rate": session["frame_rate"],
        "units": facts["units"],
        "cells": digest(facts["cells"]),
    }
    settings["data"], settings["split"] = [identity], [settings["split"]]
    moved = {key: facts.pop(key) for key in ("cells", "synthetic", "train_minutes")}
    facts["sessions"] = [{"name": facts["data"], "paths": facts.pop("data_paths")} | moved]
    del facts["units"]
    session |= {"history": options["history"], "first_lag": 1, "loss": options["loss"]}
    options["first_lag"] = 1
    match settings["model"]:
        case "ln":
            own: Section = {}
            session["linear"] = _linear_of_format_1(options, session["sizes"])
        case "convnet":
            own = {"layers": [[8, 15], [16, 11]]}
        case "subunit":
            own = _subunit_of_format_1(options["history"], session["frame_rate"], typical_size)
        case recurrent:
            options["linear_path"], cells = False, session["cells"]
            usual = {9: 16, 14: 24, 27: 32}.get(cells, cells + min(max(7, cells), 48))
            own = {
                "channels": [16, 32, 64, 16],
                "hidden": options["hidden"] or usual,
                "wiring_seed": seed % 2**32,
                "log_rate_gain": 1.0 if recurrent == "lstm" else 3.5,
            }
    facts["architecture"] = {"sessions": [session]} | own


def _linear_of_format_1(options: Section, sizes: list[float]) -> Section:
    reaches = np.float32(options["reach"]) * np.array(sizes, np.float32)
    link = {"knots": 17, "knot_spacing": 0.5, "bend_gain": 5.0}
    return {"lags": options["history"], "rank": options["rank"], "reaches": reaches.tolist()} | link


def _subunit_of_format_1(history: int, frame_rate: float, typical_size: float) -> Section:
    stride = max(1, round(typical_size / 1.4))
    taps = max(1, min(round(0.53 * frame_rate), round(0.75 * history)))
    gaps = min(3, (history - taps) // 3)
    room = (history - taps) // gaps - 1 if gaps else 2
    return {
        "typical_size": typical_size,
        "largest_size": 2 * typical_size,
        "stride": stride,
        "kernel": 3 * stride + 2,
        "local_gains": False,
        "timing": {
            "frame_rate": frame_rate,
            "first_lag": 1,
            "history": history,
            "taps": taps,
            "gain_taps": gaps + 1,
            "dilations": [1, max(1, room // 3), room - max(1, room // 3)],
        },
        "resting_activity": 0.35,
        "highest_rate": 50.0,
        "half_saturation": 4.6,
    }


def weights_from_format_1(stored: dict[str, "Tensor"]) -> dict[str, "Tensor"]:
    weights = {_name_from_format_1(name): value for name, value in stored.items()}
    if "bends" in stored:
        for name in ("spatial", "temporal", "bias", "bends"):
            weights[f"readouts.0.linear.{name}"] = weights.pop(f"readouts.0.{name}")
    if "core.spatial" in weights:
        weights["core.spatial"] = weights["core.spatial"][..., None]  # One colour.
    # Only training reads these, and a finished run trains no further.
    scale = weights["readouts.0.rate_scale"]
    return weights | {"readouts.0.cell_weights": scale.new_ones(len(scale))}


def _name_from_format_1(name: str) -> str:
    """Format 1 had one session, and kept all of its readout beside the core."""
    if name.startswith("core."):
        return name
    renamed = {"character": "modulation", "spikes": "spike_count", "readout": "dense"}
    first, dot, rest = name.partition(".")
    return f"readouts.0.{renamed.get(first, first)}{dot}{rest}"
