"""Filter, rectify and pool one subunit at a time, so that its activity never leaves the cache.

A vector holds 16 channels, and arrays have a first axis over such groups. The backward pass
filters again, which costs less than fetching a stored result would.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from retina_cli.core.simd import (
    LANES,
    LONG,
    NARROW,
    compiled,
    filled,
    if_greater,
    kernel,
    load,
    prange,
    product,
    repeated,
    scratch,
    store,
    threaded,
)

Array = np.ndarray
# Each loop here keeps one running sum, so it can be longer than usual where registers are few.
SPAN = max(LONG, LANES)
FRAMES_PER_VECTOR = SPAN // NARROW


class Grid(Protocol):
    """Which pixels each subunit sees, and which cells read it. See the model's own `Grid`."""

    cells: int
    patches: Tensor
    first_link: Tensor
    cell: Tensor


class Weights(NamedTuple):
    spatial: Any
    """(channels, rank, kernel * kernel * colours)"""
    temporal: Any
    """(channels, rank, taps)"""
    threshold: Any
    """(channels, 1)"""
    maps: Any
    """(channels, links, maps)"""


def pool_clips(frames: Tensor, shift: float, scale: float, grid: Grid, weights: Weights) -> Tensor:
    """Raw frames (N, T, pixels) to (cells, N, T - taps + 1, maps, channels)."""
    clips, length, size = frames.shape
    taps = weights.temporal.shape[2]
    count = length - taps + 1
    pixels = torch.empty(clips, size, _whole_vectors(_whole_vectors(count) + taps - 1)).numpy()
    _time_last(frames.contiguous().numpy(), np.float32(shift), np.float32(1 / scale), pixels)
    pooled = _Pool.apply(pixels, _whole_vectors(count), grid, *map(_grouped, weights))
    return pooled[..., :count, :].permute(2, 0, 4, 3, 1, 5).flatten(4)


def frame_pooler(grid: Grid, weights: Weights) -> Callable[[Tensor], Tensor]:
    """A function from the next frame (pixels,) to (cells, maps, channels)."""
    arrays = Weights(*(_grouped(each).numpy() for each in weights))
    links = _links(grid)
    groups, rank, taps, _ = arrays.temporal.shape
    subunits, patch = grid.patches.shape
    past, patches = scratch(groups, rank, taps, subunits, NARROW), scratch(subunits, patch)
    pooled = scratch(grid.cells, arrays.maps.shape[2], groups * NARROW)
    result, slot = torch.from_numpy(pooled), -1

    def step(frame: Tensor) -> Tensor:
        nonlocal slot
        slot = (slot + 1) % taps
        _step(frame.numpy(), links, arrays, patches, past, slot, pooled)
        return result

    return step


def _grouped(weights: Tensor) -> Tensor:
    return weights.unflatten(0, (-1, NARROW)).movedim(1, -1).contiguous()


def _links(grid: Grid) -> tuple[Array, Array, Array]:
    return grid.patches.int().numpy(), grid.first_link.numpy(), grid.cell.numpy()


def _whole_vectors(count: int) -> int:
    return -(-count // NARROW) * NARROW


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, pixels: Array, count: int, grid: Grid, *weights: Tensor) -> Tensor:
        arrays = Weights(*(each.detach().numpy() for each in weights))
        groups, rank, _, _ = arrays.temporal.shape
        clips, _, length = pixels.shape
        context.arguments = (
            pixels,
            _links(grid),
            arrays,
            scratch(clips, groups, grid.patches.shape[1], length),
            scratch(clips, groups, rank, length, NARROW),
            scratch(clips, groups, count, NARROW),
        )
        pooled = torch.zeros(clips, groups, grid.cells, arrays.maps.shape[2], count, NARROW)
        _forward(*context.arguments, pooled.numpy())
        return pooled

    @staticmethod
    @once_differentiable
    def backward(context: Any, of_pooled: Tensor) -> Any:
        _, _, weights, _, filtered, _ = context.arguments
        clips, groups, rank, length, _ = filtered.shape
        taps = weights.temporal.shape[2]
        # Sums over time keep a term for each frame of a vector.
        spatial, temporal, threshold, maps = sums = (
            torch.zeros(clips, *weights.spatial.shape),
            torch.zeros(clips, groups, rank, taps, FRAMES_PER_VECTOR, NARROW),
            torch.zeros(clips, groups, FRAMES_PER_VECTOR, NARROW),
            torch.empty(clips, *weights.maps.shape),
        )
        rooms = scratch(clips, groups, 2, length + taps, NARROW)
        gradients = Weights(*(each.numpy() for each in sums))
        _backward(*context.arguments, of_pooled.contiguous().numpy(), rooms, gradients)
        totals = (spatial, temporal.sum(4), threshold.sum(2, keepdim=True), maps)
        return None, None, None, *(each.sum(dim=0) for each in totals)


@threaded
def _time_last(frames: Array, shift: Any, factor: Any, pixels: Array) -> None:
    for clip in prange(len(frames)):
        for pixel in range(frames.shape[2]):
            for frame in range(frames.shape[1]):
                pixels[clip, pixel, frame] = (
                    np.float32(frames[clip, frame, pixel]) - shift
                ) * factor
            pixels[clip, pixel, frames.shape[1] :] = 0


@kernel
def _slide(signal: Array, taps: Array, at: int, total: Any) -> Any:
    for lag in range(len(taps)):
        total = total + load(signal, (at + lag, 0), SPAN) * repeated(taps, (lag, 0), SPAN)
    return total


@kernel
def _activate(
    pixels: Array, places: Array, filters: Any, patch: Array, filtered: Array, activity: Array
) -> None:
    spatial, temporal, threshold = filters
    for row in range(len(places)):
        for at in range(0, patch.shape[1], NARROW):
            store(patch, (row, at), load(pixels, (places[row], at), NARROW))
    for part in range(len(spatial)):
        product(patch.T, spatial[part], filtered[part], False)
    for at in range(0, len(activity), FRAMES_PER_VECTOR):
        total = repeated(threshold, (0, 0), SPAN)
        for part in range(len(spatial)):
            total = _slide(filtered[part], temporal[part], at, total)
        store(activity, (at, 0), if_greater(0.0, total, 0.0, total))


@kernel
def _send(activity: Array, maps: Array, pooled: Array) -> None:
    for index in range(len(maps)):
        weight = repeated(maps, (index, 0), SPAN)
        for at in range(0, len(activity), FRAMES_PER_VECTOR):
            total = load(pooled, (index, at, 0), SPAN) + weight * load(activity, (at, 0), SPAN)
            store(pooled, (index, at, 0), total)


@kernel
def _send_back(
    activity: Array, maps: Array, of_pooled: Array, of_activity: Array, of_maps: Array
) -> None:
    for index in range(len(maps)):
        weight = load(maps, (index, 0), NARROW)
        even = odd = filled(0.0, NARROW)
        for at in range(0, len(activity), 2):
            first = load(of_pooled, (index, at, 0), NARROW)
            second = load(of_pooled, (index, at + 1, 0), NARROW)
            even = even + first * load(activity, (at, 0), NARROW)
            odd = odd + second * load(activity, (at + 1, 0), NARROW)
            store(of_activity, (at, 0), load(of_activity, (at, 0), NARROW) + weight * first)
            store(
                of_activity, (at + 1, 0), load(of_activity, (at + 1, 0), NARROW) + weight * second
            )
        store(of_maps, (index, 0), even + odd)


@kernel
def _filter_back(
    temporal: Array, patch: Array, filtered: Array, activity: Array, rooms: Array, gradients: Any
) -> None:
    """`rooms[0]` holds the activity's gradient after `taps - 1` rows of zeros."""
    of_spatial, of_temporal, of_threshold = gradients
    taps, zero = temporal.shape[1], filled(0.0, SPAN)
    of_drive, of_filtered = rooms[0, taps - 1 :], rooms[1, : filtered.shape[1]]
    total = load(of_threshold, (0, 0), SPAN)
    for at in range(0, len(activity), FRAMES_PER_VECTOR):
        passed = if_greater(load(activity, (at, 0), SPAN), 0.0, load(of_drive, (at, 0), SPAN), 0.0)
        store(of_drive, (at, 0), passed)
        total = total + passed
    store(of_threshold, (0, 0), total)
    for part in range(len(temporal)):
        for lag in range(taps):
            total = load(of_temporal, (part, lag, 0, 0), SPAN)
            for at in range(0, len(activity), FRAMES_PER_VECTOR):
                total = total + load(of_drive, (at, 0), SPAN) * load(
                    filtered, (part, at + lag, 0), SPAN
                )
            store(of_temporal, (part, lag, 0, 0), total)
        for at in range(0, len(of_filtered), FRAMES_PER_VECTOR):
            store(of_filtered, (at, 0), _slide(rooms[0], temporal[part, ::-1], at, zero))
        product(patch, of_filtered, of_spatial[part], True)
    for at in range(0, len(activity), FRAMES_PER_VECTOR):
        store(of_drive, (at, 0), zero)


@threaded
def _forward(
    pixels: Array,
    links: Any,
    weights: Weights,
    patches: Array,
    filtered: Array,
    activity: Array,
    pooled: Array,
) -> None:
    places, first_link, cell = links
    spatial, temporal, threshold, maps = weights
    for task in prange(len(pixels) * len(maps)):
        clip, group = divmod(np.int64(task), len(maps))
        filters = (spatial[group], temporal[group], threshold[group])
        patch, room, active = patches[clip, group], filtered[clip, group], activity[clip, group]
        for subunit in range(len(places)):
            _activate(pixels[clip], places[subunit], filters, patch, room, active)
            for link in range(first_link[subunit], first_link[subunit + 1]):
                _send(active, maps[group, link], pooled[clip, group, cell[link]])


@threaded
def _backward(
    pixels: Array,
    links: Any,
    weights: Weights,
    patches: Array,
    filtered: Array,
    activity: Array,
    of_pooled: Array,
    rooms: Array,
    gradients: Weights,
) -> None:
    places, first_link, cell = links
    spatial, temporal, threshold, maps = weights
    of_spatial, of_temporal, of_threshold, of_maps = gradients
    for task in prange(len(pixels) * len(maps)):
        clip, group = divmod(np.int64(task), len(maps))
        filters = (spatial[group], temporal[group], threshold[group])
        sums = (of_spatial[clip, group], of_temporal[clip, group], of_threshold[clip, group])
        patch, room, active = patches[clip, group], filtered[clip, group], activity[clip, group]
        for subunit in range(len(places)):
            _activate(pixels[clip], places[subunit], filters, patch, room, active)
            for link in range(first_link[subunit], first_link[subunit + 1]):
                _send_back(
                    active,
                    maps[group, link],
                    of_pooled[clip, group, cell[link]],
                    rooms[clip, group, 0, temporal.shape[2] - 1 :],
                    of_maps[clip, group, link],
                )
            _filter_back(temporal[group], patch, room, active, rooms[clip, group], sums)


@compiled
def _step(
    frame: Array,
    links: Any,
    weights: Weights,
    patches: Array,
    past: Array,
    slot: int,
    pooled: Array,
) -> None:
    """`past` is a ring of spatially filtered frames, and the newest goes in `slot`."""
    places, first_link, cell = links
    groups, rank, taps, subunits, _ = past.shape
    for subunit in range(subunits):
        for index in range(places.shape[1]):
            patches[subunit, index] = frame[np.uint32(places[subunit, index])]
    pooled[:] = 0
    for group in range(groups):
        for part in range(rank):
            product(patches, weights.spatial[group, part], past[group, part, slot], False)
        for subunit in range(subunits):
            total = load(weights.threshold, (group, 0, 0), NARROW)
            for part in range(rank):
                for lag in range(taps):
                    age = slot + 1 + lag - (taps if slot + 1 + lag >= taps else 0)
                    total = total + load(past, (group, part, age, subunit, 0), NARROW) * load(
                        weights.temporal, (group, part, lag, 0), NARROW
                    )
            active = if_greater(0.0, total, 0.0, total)
            for link in range(first_link[subunit], first_link[subunit + 1]):
                for index in range(pooled.shape[1]):
                    place = (cell[link], index, group * NARROW)
                    weight = load(weights.maps, (group, link, index, 0), NARROW)
                    store(pooled, place, load(pooled, place, NARROW) + weight * active)
