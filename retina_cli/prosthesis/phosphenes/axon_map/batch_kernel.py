"""The Axon Map and its gradient in numba, for many stimuli. Each vector lane carries one."""

import numpy as np

from retina_cli.core.simd import (
    DOUBLE,
    LANES,
    WIDE,
    filled,
    if_greater,
    inlined,
    kernel,
    larger,
    load,
    magnitude,
    matrix,
    prange,
    prefetch,
    scratch,
    shallow_product,
    store,
    thread_count,
    threaded,
)
from retina_cli.prosthesis.phosphenes.axon_map.geometry import BLOCK, DARK, Geometry

Array = np.ndarray


def percepts(geometry: Geometry, stimuli: Array, keep_winners: bool) -> tuple[Array, Array]:
    """(N, pixels), and the winners (groups, pixels, LANES) as `block * BLOCK + segment`."""
    out = np.empty((len(stimuli), len(geometry.resting)), np.float32)
    groups = -(-len(stimuli) // LANES) if keep_winners else 0
    winners = np.empty((groups, out.shape[1], LANES), np.float32)
    work = _work_space(len(stimuli), stimuli.shape[1], out.shape[1])
    _percepts_threaded(geometry, stimuli, out, winners, *work)
    return out, winners


def gradients(geometry: Geometry, upstream: Array, winners: Array, out: Array) -> None:
    """Fill `out` (N, electrodes), given the gradient of the percepts and their winning segments."""
    work = _work_space(len(upstream), out.shape[1], upstream.shape[1])
    _gradients_threaded(geometry, upstream, winners, out, *work)


def _work_space(count: int, electrodes: int, pixels: int) -> list[Array]:
    threads = thread_count(-(-count // LANES))
    pairs = [scratch(threads, 2, rows, LANES) for rows in (electrodes, BLOCK)]
    return [*pairs, scratch(threads, pixels, LANES)]


@kernel
def _transpose(source: Array, target: Array) -> None:
    for start in range(0, source.shape[0], 16):
        for column in range(source.shape[1]):
            for row in range(start, min(start + 16, source.shape[0])):
                target[column, row] = source[row, column]


@inlined
def _block(geometry: Geometry, index: int) -> tuple[Array, Array, Array, range]:
    start, end = geometry.blocks[index], geometry.blocks[index + 1]
    near = geometry.electrodes[start[1] : end[1]]
    rank = end[0] - start[0]
    mixing = matrix(geometry.mixing, start[2], (rank, len(near)), (1, rank))
    basis = matrix(geometry.basis, start[0] * BLOCK, (start[4], rank), (1, BLOCK))
    return basis, near, mixing, range(start[3], end[3])


@kernel
def _prefetch_next(geometry: Geometry, index: int) -> None:
    """The tables outgrow the nearest caches, so ask for the next block's before they are due."""
    last = len(geometry.blocks) - 1
    start, end = geometry.blocks[index + 1], geometry.blocks[min(index + 2, last)]
    prefetch(geometry.mixing[start[2] : end[2]])
    prefetch(geometry.basis[start[0] : end[0]])
    prefetch(geometry.sensitivity[start[3] : end[3]])


@kernel
def _follow_winners(
    fields: Array, sensitivity: Array, first_place: int, image: Array, winner: Array
) -> None:
    """One pixel's largest magnitude so far, and its place, after these segments of its axon."""
    for lane in range(0, LANES, WIDE):
        best, place = load(image, (lane,), WIDE), load(winner, (lane,), WIDE)
        peak, here = magnitude(best), filled(first_place, WIDE)
        for step in range(len(fields)):
            value = load(fields, (step, lane), WIDE) * sensitivity[step]
            size = magnitude(value)
            best, place = if_greater(size, peak, value, best), if_greater(size, peak, here, place)
            peak, here = larger(size, peak), here + 1
        store(image, (lane,), best)
        store(winner, (lane,), place)


@kernel
def _follow_extremes(fields: Array, sensitivity: Array, image: Array) -> None:
    """The same without the place, which takes half the work."""
    for lane in range(0, LANES, DOUBLE):
        high = low = load(image, (lane,), DOUBLE)
        for step in range(len(fields)):
            value = load(fields, (step, lane), DOUBLE) * sensitivity[step]
            high, low = larger(value, high), if_greater(low, value, value, low)
        store(image, (lane,), if_greater(magnitude(low), high, low, high))


@kernel
def _strongest(
    geometry: Geometry, stimuli: Array, by_segment: Array, image: Array, winner: Array
) -> None:
    """`winner` has no rows if it is not wanted."""
    coefficients, fields = by_segment[0], by_segment[1]
    image[:] = 0
    winner[:] = -1
    for index in range(len(geometry.blocks) - 1):
        basis, near, mixing, reaches = _block(geometry, index)
        shallow_product(mixing, stimuli, near, coefficients)
        _prefetch_next(geometry, index)
        shallow_product(basis, coefficients, None, fields)
        for reach in reaches:
            pixel, _, first, length = geometry.reaches[reach]
            along, sensitivity = fields[first : first + length], geometry.sensitivity[reach, first:]
            if len(winner):
                place = index * BLOCK + first
                _follow_winners(along, sensitivity, place, image[pixel], winner[pixel])
            else:
                _follow_extremes(along, sensitivity, image[pixel])


@kernel
def _rest_dark_pixels(geometry: Geometry, stimuli: Array, image: Array, winner: Array) -> None:
    largest = filled(0.0, LANES)
    for electrode in range(len(stimuli)):
        size = magnitude(load(stimuli, (electrode, 0), LANES))
        largest = if_greater(size, largest, size, largest)
    for pixel in range(len(winner)):
        entry = geometry.resting[pixel]
        if entry >= 0:
            resting = geometry.reaches[entry // BLOCK, 1] * BLOCK + entry % BLOCK
            size, place = magnitude(load(image, (pixel, 0), LANES)), load(winner, (pixel, 0), LANES)
            store(winner, (pixel, 0), if_greater(size, largest * DARK, place, resting))


@kernel
def _pull_back(
    geometry: Geometry, by_electrode: Array, by_segment: Array, image: Array, winner: Array
) -> None:
    total, gathered = by_electrode[0], by_electrode[1]
    coefficients, fields = by_segment[0], by_segment[1]
    total[:] = 0
    for index in range(len(geometry.blocks) - 1):
        basis, near, mixing, reaches = _block(geometry, index)
        fields[: len(basis)] = 0
        for reach in reaches:
            pixel, _, first, length = geometry.reaches[reach]
            sensitivity = geometry.sensitivity[reach, first:]
            for lane in range(0, LANES, WIDE):
                upstream = load(image, (pixel, lane), WIDE)
                place = load(winner, (pixel, lane), WIDE) - (index * BLOCK + first)
                for step in range(length):
                    share = if_greater(magnitude(place - step), 0.5, 0.0, upstream)
                    total_so_far = load(fields, (first + step, lane), WIDE)
                    store(fields, (first + step, lane), total_so_far + share * sensitivity[step])
        _prefetch_next(geometry, index)
        shallow_product(basis.T, fields, None, coefficients)
        shallow_product(mixing.T, coefficients, None, gathered)
        for row in range(len(near)):
            place = load(total, (near[row], 0), LANES) + load(gathered, (row, 0), LANES)
            store(total, (near[row], 0), place)


@kernel
def _percept_group(
    geometry: Geometry,
    stimuli: Array,
    out: Array,
    winner: Array,
    by_electrode: Array,
    by_segment: Array,
    image: Array,
) -> None:
    _transpose(stimuli, by_electrode[0])
    _strongest(geometry, by_electrode[0], by_segment, image, winner)
    _rest_dark_pixels(geometry, by_electrode[0], image, winner)
    _transpose(image[:, : len(out)], out)


@kernel
def _gradient_group(
    geometry: Geometry,
    upstream: Array,
    winner: Array,
    out: Array,
    by_electrode: Array,
    by_segment: Array,
    image: Array,
) -> None:
    _transpose(upstream, image)
    _pull_back(geometry, by_electrode, by_segment, image, winner)
    _transpose(by_electrode[0, :, : len(out)], out)


@threaded
def _percepts_threaded(
    geometry: Geometry,
    stimuli: Array,
    out: Array,
    winners: Array,
    by_electrode: Array,
    by_segment: Array,
    by_pixel: Array,
) -> None:
    for thread in prange(len(by_pixel)):
        for start in range(np.int64(thread) * LANES, len(out), len(by_pixel) * LANES):
            group = slice(start, start + LANES)
            winner = winners[start // LANES] if len(winners) else by_pixel[thread, :0]
            _percept_group(
                geometry,
                stimuli[group],
                out[group],
                winner,
                by_electrode[thread],
                by_segment[thread],
                by_pixel[thread],
            )


@threaded
def _gradients_threaded(
    geometry: Geometry,
    upstream: Array,
    winners: Array,
    out: Array,
    by_electrode: Array,
    by_segment: Array,
    by_pixel: Array,
) -> None:
    for thread in prange(len(by_pixel)):
        for start in range(np.int64(thread) * LANES, len(out), len(by_pixel) * LANES):
            group = slice(start, start + LANES)
            _gradient_group(
                geometry,
                upstream[group],
                winners[start // LANES],
                out[group],
                by_electrode[thread],
                by_segment[thread],
                by_pixel[thread],
            )
