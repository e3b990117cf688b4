"""A movie through maps that are each a function of the row times a function of the column."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from retina_cli.core.simd import (
    FLOAT,
    INT,
    NARROW,
    Lanes,
    compiled,
    filled,
    load,
    product,
    scratch,
    store,
    sum_of_lanes,
)

Array = np.ndarray


def separable_products(
    frames: Array, grey: float, corner: tuple[int, int], down: Array, across: Array, pairs: Array
) -> Array:
    """Frames (T, H, W, K), less `grey`, to their products (T, K * maps) with each map.

    The maps cover a box whose first pixel is `corner`. `down` is (functions, its height) and
    `across` (functions, its width). Map i is `down[pairs[0, i]]` times `across[pairs[1, i]]`.
    """
    count, height, _, channels = frames.shape
    values = across.shape[1] * channels
    padded = -(-values // NARROW) * NARROW
    # A row of a frame interleaves its channels, so each one's functions skip the others' values.
    weights = scratch(channels, len(across), padded)
    for channel in range(channels):
        weights[channel, :, channel:values:channels] = across
    out = np.empty((count, channels, pairs.shape[1]), np.float32)
    _products(
        np.ascontiguousarray(frames, np.uint8 if frames.dtype == np.uint8 else np.float32).reshape(
            count, height, -1
        ),
        np.float32(grey),
        (corner[0], corner[1] * channels, values),
        (down, weights, np.ascontiguousarray(pairs)),
        (scratch(down.shape[1], padded), scratch(len(down), padded)),
        out,
    )
    return out.reshape(count, -1)


@intrinsic
def _load_pixels(_: Any, frames: Any, start: Any) -> Any:
    """16 neighbouring values of contiguous uint8 or float32 frames, as floats.

    It also asks for the same pixels of the next frame. The processor does not foresee the rows of a
    box, and would wait for each.
    """

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(frames)(context, builder, values[0])
        first = builder.gep(array.data, [values[1]])
        bytes_at = builder.bitcast(first, cgutils.voidptr_t)
        prefetch = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(ir.VoidType(), [bytes_at.type, INT, INT, INT]),
            "llvm.prefetch.p0",
        )
        later = builder.gep(bytes_at, [builder.extract_value(array.strides, 0)])
        # The three numbers say: to be read, into the second cache, and as data.
        builder.call(prefetch, [later, INT(0), INT(2), INT(1)])
        kind = ir.VectorType(context.get_data_type(frames.dtype), NARROW)
        pointer = builder.bitcast(first, kind.as_pointer())
        pixels, floats = builder.load(pointer, align=1), ir.VectorType(FLOAT, NARROW)
        return pixels if kind == floats else builder.uitofp(pixels, floats)

    return Lanes(NARROW)(frames, types.intp), code


@compiled
def _products(
    frames: Array,
    grey: np.float32,
    place: tuple[int, int, int],
    maps: tuple[Array, Array, Array],
    rooms: tuple[Array, Array],
    out: Array,
) -> None:
    """A frame at a time, so that its pixels are floats only while they are in the cache."""
    (top, left, width), (down, across, pairs), (box, summed_down) = place, maps, rooms
    _, height, stride = frames.shape
    for frame in range(len(frames)):
        for row in range(len(box)):
            start = (frame * height + top + row) * stride + left
            if start + box.shape[1] <= frames.size:
                # What is read past the box's side meets weights of zero.
                for at in range(0, box.shape[1], NARROW):
                    store(box, (row, at), _load_pixels(frames, start + at) - grey)
            else:
                for at in range(width):
                    box[row, at] = np.float32(frames[frame, top + row, left + at]) - grey
        product(down, box, summed_down, False)
        for channel in range(len(across)):
            for index in range(pairs.shape[1]):
                total = filled(0.0, NARROW)
                for at in range(0, box.shape[1], NARROW):
                    weights = load(across, (channel, pairs[1, index], at), NARROW)
                    total = total + weights * load(summed_down, (pairs[0, index], at), NARROW)
                out[frame, channel, index] = sum_of_lanes(total)
