"""The biphasic model and its gradient in numba, one stimulus at a time.

An electrode's phosphene is three numbers: its brightness, its variance across the retina, and its
variance along an axon. `phosphenes` holds them as (3, N, electrodes).
"""

from typing import Any

import numpy as np

from retina_cli.core.simd import (
    DOUBLE,
    NARROW,
    allocating,
    exp2,
    filled,
    if_greater,
    inlined,
    kernel,
    larger,
    largest_lane,
    load,
    log2,
    matrix,
    prange,
    slim_product,
    store,
    sum_of_lanes,
    threaded,
)
from retina_cli.prosthesis.phosphenes.biphasic.geometry import NODES_AT_ONCE, Geometry
from retina_cli.prosthesis.phosphenes.biphasic.interpolation import BUNDLES, STEPS

Array = np.ndarray

# A Gaussian is 2^(FALL * distance² / variance).
FALL = np.float32(-0.5 / np.log(2))
# The shortcuts' errors are shares of the brightest phosphene. A percept whose peak is less than
# this share of that is worked out again without them.
FAINT = 0.4
# With the shortcuts and without: the share of its brightness at which a phosphene is cut off.
CUTS = (3e-6, 1e-8)
# The error allowed in interpolating between streaks.
STREAK_TOLERANCE = 1e-5
# In evaluations of one Gaussian at one node.
COST_OF_INTERPOLATING = 1500
LANE_NUMBERS = np.arange(NARROW, dtype=np.float32)
# Adding a window of this to a vector rules out its first lanes, or its last.
EDGES = np.repeat(np.array([-np.inf, 0, -np.inf], np.float32), NARROW)
# The rows of the table of active electrodes.
X, Y, VARIANCE, RATE, STREAK, BRIGHTNESS, WEIGHT, GAP = range(8)


@inlined
def _aligned(rows: int, columns: int) -> Array:
    memory = np.empty(rows * columns + NARROW, np.float32)
    start = -np.int64(memory.ctypes.data) % 64 // 4
    return memory[start : start + rows * columns].reshape(rows, columns)


@inlined
def _whole_vectors(count: int) -> int:
    return -(-count // DOUBLE) * DOUBLE


@kernel
def _list_active(geometry: Geometry, phosphenes: Array, order: Array, active: Array) -> int:
    """Fill the table with the electrodes that are on, in `order`. Gives their number."""
    count = 0
    for electrode in order:
        active[X, count] = geometry.electrodes[0, electrode]
        active[Y, count] = geometry.electrodes[1, electrode]
        active[BRIGHTNESS, count] = phosphenes[0, electrode]
        active[VARIANCE, count] = phosphenes[1, electrode]
        active[RATE, count] = FALL / phosphenes[1, electrode]
        active[STREAK, count] = phosphenes[2, electrode]
        count += phosphenes[0, electrode] > 0
    return count


@inlined
def _shared_streaks(streaks: Array) -> Array:
    """The logarithms of a few streaks, between which all electrodes' can be interpolated.

    Sensitivity is bounded within pi / 2 of the real axis of the streak's logarithm, which gives
    the rate at which Chebyshev's interpolation converges.
    """
    low, high = np.log(np.float64(streaks.min())), np.log(np.float64(streaks.max()))
    count = max(1, int(np.ceil(np.log(2 / STREAK_TOLERANCE) / np.arcsinh(np.pi / (high - low)))))
    shared = np.empty(count)
    for layer in range(count):
        shared[layer] = (high + low + (high - low) * np.cos(np.pi * (layer + 0.5) / count)) / 2
    return shared


@kernel
def _weigh(active: Array, count: int, shared: Array, layer: int, brightest: float) -> None:
    """Each electrode's brightness, times its Lagrange weight for one of the shared streaks."""
    for index in range(count):
        weight = active[BRIGHTNESS, index] / brightest
        for other in range(len(shared)):
            if other != layer:
                weight *= np.log(active[STREAK, index]) - shared[other]
                weight /= shared[layer] - shared[other]
        active[WEIGHT, index] = weight


@kernel
def _list_near(box: Array, active: Array, count: int, cut: float, near: Array) -> int:
    """List the electrodes whose Gaussians exceed 2^cut within `box`. Gives their number."""
    for start in range(0, count, NARROW):
        x, y = load(active, (X, start), NARROW) - box[0], load(active, (Y, start), NARROW) - box[1]
        x, y = larger(larger(x, 0.0 - x) - box[2], 0.0), larger(larger(y, 0.0 - y) - box[3], 0.0)
        store(active, (GAP, start), (x * x + y * y) * load(active, (RATE, start), NARROW))
    found = 0
    for index in range(count):
        near[found] = index
        found += active[GAP, index] > cut
    return found


@inlined
def _cheapest_schemes(
    geometry: Geometry, tile: int, active: Array, near: Array
) -> tuple[int, int, int]:
    """A scheme for the narrowest of the electrodes, how many take it, and one for the rest."""
    fine = 0
    while len(near) and active[VARIANCE, near[0]] < geometry.least_variances[fine]:
        fine += 1
    nodes = geometry.schemes[tile, fine, 0] * geometry.schemes[tile, fine, 1]
    best, least, narrow = (fine, 0, fine), len(near) * nodes, 0
    for coarse in range(fine - 1, -1, -1):
        limit = geometry.least_variances[coarse]
        while narrow < len(near) and active[VARIANCE, near[narrow]] < limit:
            narrow += 1
        fewer = geometry.schemes[tile, coarse, 0] * geometry.schemes[tile, coarse, 1]
        cost = narrow * nodes + (len(near) - narrow) * fewer + COST_OF_INTERPOLATING
        if cost < least:
            best, least = (fine, narrow, coarse), cost
    return best


@kernel
def _sum_gaussians(nodes: Array, active: Array, near: Array, out: Array) -> None:
    for node in range(0, nodes.shape[1], NODES_AT_ONCE):
        x, y = load(nodes, (X, node), NODES_AT_ONCE), load(nodes, (Y, node), NODES_AT_ONCE)
        total = filled(0.0, NODES_AT_ONCE)
        for place in range(len(near)):
            index = near[place]
            dx, dy = x - active[X, index], y - active[Y, index]
            total = total + exp2((dx * dx + dy * dy) * active[RATE, index]) * active[WEIGHT, index]
        store(out, (node,), total)


@inlined
def _tile_field(
    geometry: Geometry, scheme: Array, active: Array, near: Array, work: Array, add: bool
) -> None:
    """Put the field of the electrodes `near` in `work[0]`, piece by piece, or add it."""
    bundles, steps, first_node, first_weight = scheme[0], scheme[1], scheme[2], scheme[3]
    _sum_gaussians(
        geometry.nodes[:, first_node : first_node + bundles * steps], active, near, work[2]
    )
    across = matrix(geometry.weights, first_weight, (bundles, BUNDLES), (BUNDLES, 1))
    along = matrix(geometry.weights, first_weight + across.size, (steps, STEPS), (STEPS, 1))
    by_step = matrix(work[1], 0, (steps, BUNDLES), (BUNDLES, 1))
    slim_product(matrix(work[2], 0, (steps, bundles), (1, steps)), across, by_step, False)
    slim_product(by_step.T, along, matrix(work, 0, (BUNDLES, STEPS), (STEPS, 1)), add)


@kernel
def _field(
    geometry: Geometry,
    active: Array,
    count: int,
    exactly: bool,
    logarithm: bool,
    near: Array,
    work: Array,
    field: Array,
) -> None:
    """The summed Gaussians at every segment, or their binary logarithm."""
    cut = np.float32(np.log2(CUTS[int(exactly)]))
    for tile in range(len(geometry.pieces)):
        found = near[: _list_near(geometry.boxes[tile], active, count, cut, near)]
        fine, narrow, coarse = _cheapest_schemes(geometry, tile, active, found)
        if exactly and len(found):
            narrow, coarse = 0, len(geometry.least_variances) - 1
        _tile_field(geometry, geometry.schemes[tile, coarse], active, found[narrow:], work, False)
        if narrow:
            _tile_field(geometry, geometry.schemes[tile, fine], active, found[:narrow], work, True)
        for piece in range(BUNDLES):
            start = geometry.pieces[tile, piece]
            if start >= 0:
                values = load(work, (0, piece * STEPS), STEPS)
                store(field, (start,), log2(values) if logarithm else values)


@inlined
def _response(
    geometry: Geometry, fields: Array, rates: Array, mixed: bool, soma: float, start: int
) -> Any:
    """What a vector of segments gives a pixel. With one streak, the logarithm of that."""
    distance = soma - load(geometry.segments, (2, start), NARROW)
    square = distance * distance
    if not mixed:
        return load(fields, (0, start), NARROW) + square * rates[0]
    total = filled(0.0, NARROW)
    for layer in range(len(rates)):
        total = total + load(fields, (layer, start), NARROW) * exp2(square * rates[layer])
    return total


@inlined
def _scan(
    geometry: Geometry,
    fields: Array,
    rates: Array,
    mixed: bool,
    best: Array,
    winners: Array,
    track: bool,
) -> None:
    """Inlined, so that each pair of `mixed` and `track` gets a loop of its own."""
    for axon in range(len(geometry.axons)):
        first, last, soma = geometry.axons[axon, 0], geometry.axons[axon, 1], geometry.somas[axon]
        start = first & -NARROW
        top = filled(-np.inf, NARROW)
        place = here = load(LANE_NUMBERS, (0,), NARROW) + np.float32(start)
        value = _response(geometry, fields, rates, mixed, soma, start)
        value = value + load(EDGES, (NARROW - first + start,), NARROW)
        while start + NARROW <= last:
            place, top = if_greater(value, top, here, place), larger(value, top)
            start, here = start + NARROW, here + NARROW
            value = _response(geometry, fields, rates, mixed, soma, start)
        value = value + load(EDGES, (2 * NARROW - 1 - last + start,), NARROW)
        place, top = if_greater(value, top, here, place), larger(value, top)
        best[axon] = peak = largest_lane(top)
        if track:
            winners[axon] = np.int32(largest_lane(if_greater(peak, top, 0.0, place)))


@kernel
def _strongest(
    geometry: Geometry, fields: Array, rates: Array, best: Array, winners: Array
) -> None:
    """Each axon's largest response and, unless `winners` is empty, the segment that gives it."""
    if len(rates) > 1:
        _scan(geometry, fields, rates, True, best, winners, len(winners) > 0)
        return
    if len(winners):
        _scan(geometry, fields, rates, False, best, winners, True)
    else:
        _scan(geometry, fields, rates, False, best, winners, False)
    for start in range(0, len(best), NARROW):
        store(best, (start,), exp2(load(best, (start,), NARROW)))


@kernel
def _paint(
    geometry: Geometry, best: Array, dark: float, scale: float, out: Array, winners: Array
) -> float:
    """Put the axons' responses in their pixels. Gives the largest."""
    for axon in range(len(geometry.pixels)):
        out[geometry.pixels[axon]] = best[axon] * scale if best[axon] > dark else 0
    for axon in range(len(winners)):
        winners[axon] = winners[axon] if best[axon] > dark else geometry.axons[axon, 1]
    best[len(geometry.pixels) :] = 0
    peak = filled(0.0, NARROW)
    for start in range(0, len(best), NARROW):
        peak = larger(load(best, (start,), NARROW), peak)
    return largest_lane(peak)


@allocating
def _percept(
    geometry: Geometry, phosphenes: Array, order: Array, whole: bool, out: Array, winners: Array
) -> None:
    active = _aligned(GAP + 1, _whole_vectors(len(order)))
    count = _list_active(geometry, phosphenes, order, active)
    if not count:
        for axon in range(len(winners)):
            winners[axon] = geometry.axons[axon, 1]
        return
    brightest = active[BRIGHTNESS, :count].max()
    shared = _shared_streaks(active[STREAK, :count])
    fields, rates = _aligned(len(shared), geometry.segments.shape[1]), _aligned(1, len(shared))[0]
    work, near = _aligned(3, BUNDLES * STEPS), np.empty(count, np.uint32)
    best = _aligned(1, _whole_vectors(len(geometry.pixels)))[0]
    # The second attempt, for a faint percept, takes no shortcuts.
    for attempt in range(2):
        for layer in range(len(shared)):
            rates[layer] = FALL * np.exp(-shared[layer])
            _weigh(active, count, shared, layer, brightest)
            _field(
                geometry, active, count, attempt > 0, len(shared) == 1, near, work, fields[layer]
            )
        _strongest(geometry, fields, rates, best, winners)
        if _paint(geometry, best, CUTS[attempt], brightest, out, winners) > FAINT or not whole:
            break


@threaded
def percepts(
    geometry: Geometry, phosphenes: Array, order: Array, whole: bool, out: Array, winners: Array
) -> None:
    """Fill `out` (N, pixels), which starts dark, and `winners`, (N, axons) or (N, 0).

    `order` lists each stimulus's electrodes, narrowest first. `whole` says that the field has no
    hole, in which the percept's peak might lie.
    """
    for row in prange(len(out)):
        _percept(geometry, phosphenes[:, row], order[row], whole, out[row], winners[row])


@allocating
def _gradient(
    geometry: Geometry, phosphenes: Array, upstream: Array, winners: Array, out: Array
) -> None:
    # For each axon: its winner's x and y, that one's distance² from the soma, and `upstream`.
    seen = _aligned(4, _whole_vectors(len(winners)))
    seen[:, len(winners) :] = 0
    for axon in range(len(winners)):
        segment = np.uint32(winners[axon])
        seen[0, axon], seen[1, axon] = geometry.segments[0, segment], geometry.segments[1, segment]
        seen[2, axon] = (geometry.somas[axon] - geometry.segments[2, segment]) ** 2
        seen[3, axon] = upstream[geometry.pixels[axon]]
    for electrode in range(phosphenes.shape[1]):
        brightness = phosphenes[0, electrode]
        across, along = phosphenes[1, electrode], phosphenes[2, electrode]
        x, y = geometry.electrodes[0, electrode], geometry.electrodes[1, electrode]
        rate_across, rate_along = FALL / across, FALL / along
        total = by_across = by_along = filled(0.0, DOUBLE)
        for start in range(0, seen.shape[1], DOUBLE):
            dx, dy = load(seen, (0, start), DOUBLE) - x, load(seen, (1, start), DOUBLE) - y
            square, travelled = dx * dx + dy * dy, load(seen, (2, start), DOUBLE)
            share = exp2(square * rate_across + travelled * rate_along) * load(
                seen, (3, start), DOUBLE
            )
            total = total + share
            by_across, by_along = by_across + share * square, by_along + share * travelled
        out[0, electrode] = sum_of_lanes(total)
        out[1, electrode] = 0.5 * brightness * sum_of_lanes(by_across) / across / across
        out[2, electrode] = 0.5 * brightness * sum_of_lanes(by_along) / along / along


@threaded
def gradients(
    geometry: Geometry, phosphenes: Array, upstream: Array, winners: Array, out: Array
) -> None:
    """Fill `out` with the gradient by `phosphenes`. Only a pixel's winning segment has one."""
    for row in prange(len(upstream)):
        _gradient(geometry, phosphenes[:, row], upstream[row], winners[row], out[:, row])
