"""Export to ONNX, checked in onnxruntime before the file counts."""

import json
import logging
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from retina_cli.core.errors import RetinaError, require_extra
from retina_cli.core.storage.outputs import Output, stamp_for

# As a share of the largest output in the same unit.
TOLERANCE = 1e-3
# Where a device's limits round or choose, the last bit can tip a value the other way.
SHARE_THAT_MAY_TIP = 0.01


@dataclass
class Exportable:
    """A network, and what its exported form is checked against."""

    module: nn.Module
    """Takes one tensor, with the batch first."""
    examples: Tensor
    expected: np.ndarray
    """What the product itself gives for the examples. A third axis is for different units."""
    names: tuple[str, str]
    metadata: Mapping[str, object]


def write_onnx(build: Callable[[], Exportable], origin: str, output: Output) -> None:
    """`origin` names the run that `build` makes the model from."""
    require_extra("onnx", "onnx", "onnxruntime", "onnxscript")
    import onnx
    import onnxruntime

    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    stamp = stamp_for("export", origin)
    with output.writing(stamp=stamp) as draft, warnings.catch_warnings(action="ignore"):
        model = build()
        program = torch.onnx.export(
            model.module.eval(),
            (model.examples[:3],),
            input_names=model.names[:1],
            output_names=model.names[1:],
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            verbose=False,
        )
        assert program
        graph = program.model_proto
        for node in graph.graph.node:
            del node.metadata_props[:]  # Stack traces, with the paths of this machine.
        onnx.helper.set_model_props(
            graph, {key: json.dumps(value) for key, value in model.metadata.items()}
        )
        graph.doc_string = stamp
        content = graph.SerializeToString()
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        for rows in (slice(None), slice(1)):
            (found,) = session.run(None, {model.names[0]: model.examples[rows].numpy()})
            if not agrees(found, model.expected):
                raise RetinaError(
                    "onnxruntime disagrees with PyTorch on this model, so nothing was written."
                )
        draft.path.write_bytes(content)


def agrees(found: np.ndarray, expected: np.ndarray) -> bool:
    """Whether `found` is the first rows of `expected`. Each unit is judged by itself."""
    largest = np.abs(expected).max(axis=(0, 1))
    close = np.abs(found - expected[: len(found)]) <= TOLERANCE * largest
    may_tip = SHARE_THAT_MAY_TIP * expected.shape[0] * expected.shape[1]
    return bool(((~close).sum(axis=(0, 1)) <= may_tip).all())
