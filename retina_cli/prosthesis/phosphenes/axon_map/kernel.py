"""The Axon Map and its gradient in numba. Each vector lane carries one stimulus."""

import numpy as np

from retina_cli.core.simd import (
    LANES,
    if_greater,
    inlined,
    kernel,
    load,
    magnitude,
    matrix,
    prange,
    product,
    scratch,
    store,
    thread_count,
    threaded,
)
from retina_cli.prosthesis.phosphenes.axon_map.geometry import BLOCK, Geometry

Array = np.ndarray


def percepts(geometry: Geometry, stimuli: Array, out: Array, winners: Array) -> None:
    """Fill `out` (N, pixels) and, unless it is empty, `winners` (groups, pixels, LANES)."""
    work = _work_space(len(stimuli), stimuli.shape[1], out.shape[1])
    _percepts_threaded(geometry, stimuli, out, winners, *work)


def gradients(geometry: Geometry, upstream: Array, winners: Array, out: Array) -> None:
    """Fill `out` (N, electrodes), given the gradient of the percepts and their winning segments."""
    work = _work_space(len(upstream), out.shape[1], upstream.shape[1])
    _gradients_threaded(geometry, upstream, winners, out, *work)


def _work_space(count: int, electrodes: int, pixels: int) -> list[Array]:
    threads = thread_count(-(-count // LANES))
    return [scratch(threads, 2, rows, LANES) for rows in (electrodes, BLOCK, pixels)]


@kernel
def _transpose(source: Array, target: Array) -> None:
    for start in range(0, source.shape[0], 16):
        for column in range(source.shape[1]):
            for row in range(start, min(start + 16, source.shape[0])):
                target[column, row] = source[row, column]


@inlined
def _block(geometry: Geometry, index: int) -> tuple[Array, Array, Array, Array]:
    start, end = geometry.blocks[index], geometry.blocks[index + 1]
    near = geometry.electrodes[start[1] : end[1]]
    rank = (end[2] - start[2]) // len(near)
    mixing = matrix(geometry.mixing, start[2], (rank, len(near)), (len(near), 1))
    return (
        geometry.basis[start[0] : end[0], :rank],
        near,
        mixing,
        geometry.reaches[start[3] : end[3]],
    )


@kernel
def _blend(blending: Array, source: Array, target: Array) -> None:
    shape = (len(blending), len(blending) * LANES)
    steps = (shape[1], 1)
    product(blending, matrix(source, 0, shape, steps), matrix(target, 0, shape, steps), False)


@kernel
def _strongest(
    geometry: Geometry, by_electrode: Array, by_segment: Array, image: Array, winner: Array
) -> None:
    stimuli, gathered = by_electrode[0], by_electrode[1]
    coefficients, fields = by_segment[0], by_segment[1]
    image[:] = 0
    winner[:] = -1
    for index in range(len(geometry.blocks) - 1):
        basis, near, mixing, reaches = _block(geometry, index)
        for row in range(len(near)):
            store(gathered, (row, 0), load(stimuli, (near[row], 0), LANES))
        product(mixing, gathered, coefficients, False)
        product(basis, coefficients, fields, False)
        for reach in range(len(reaches)):
            pixel, first, length, start = reaches[reach]
            best, place = load(image, (pixel, 0), LANES), load(winner, (pixel, 0), LANES)
            peak = magnitude(best)
            for step in range(length):
                value = load(fields, (first + step, 0), LANES) * geometry.sensitivity[start + step]
                size = magnitude(value)
                best = if_greater(size, peak, value, best)
                place = if_greater(size, peak, geometry.blocks[index, 0] + first + step, place)
                peak = if_greater(size, peak, size, peak)
            store(image, (pixel, 0), best)
            store(winner, (pixel, 0), place)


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
        for reach in range(len(reaches)):
            pixel, first, length, start = reaches[reach]
            upstream, place = load(image, (pixel, 0), LANES), load(winner, (pixel, 0), LANES)
            for step in range(length):
                distance = magnitude(place - (geometry.blocks[index, 0] + first + step))
                share = (
                    if_greater(distance, 0.5, 0.0, upstream) * geometry.sensitivity[start + step]
                )
                store(fields, (first + step, 0), load(fields, (first + step, 0), LANES) + share)
        product(basis.T, fields, coefficients, False)
        product(mixing.T, coefficients, gathered, False)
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
    by_pixel: Array,
) -> None:
    _transpose(stimuli, by_electrode[0])
    image = by_pixel[0]
    _strongest(geometry, by_electrode, by_segment, image, winner)
    if len(geometry.blending):
        _blend(geometry.blending, image, by_pixel[1])
        image = by_pixel[1]
    _transpose(image[:, : len(out)], out)


@kernel
def _gradient_group(
    geometry: Geometry,
    upstream: Array,
    winner: Array,
    out: Array,
    by_electrode: Array,
    by_segment: Array,
    by_pixel: Array,
) -> None:
    image = by_pixel[0]
    _transpose(upstream, image)
    if len(geometry.blending):
        _blend(geometry.blending.T, image, by_pixel[1])
        image = by_pixel[1]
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
            winner = winners[start // LANES] if len(winners) else by_pixel[thread, 1]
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
