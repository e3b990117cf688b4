"""The Axon Map and its gradient in numba, for a few stimuli. The lanes run along the axons.

The sums are taken in the order of `batch_kernel`, so the two give the very same percepts.
The tables are passed one by one, since numba is slow to find the type of a named tuple.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from retina_cli.core.simd import NARROW, compiled, filled, if_greater, load, magnitude, store
from retina_cli.prosthesis.phosphenes.axon_map.geometry import BLOCK, DARK, Geometry

Array = np.ndarray
COUNTDOWN = np.arange(BLOCK, 0, -1, dtype=np.float32)


def percepts(geometry: Geometry, stimuli: Array, keep_winners: bool) -> tuple[Array, Array]:
    """(N, pixels), and each pixel's winner in the form of `resting`, which costs nothing more."""
    shape = (len(stimuli), len(geometry.resting))
    out, winners = np.empty(shape, np.float32), np.empty(shape, np.int64)
    _percepts(*geometry, stimuli, out, winners)
    return out, winners


def gradients(geometry: Geometry, upstream: Array, winners: Array, out: Array) -> None:
    """Fill `out` (N, electrodes), given the gradient of the percepts and their winners."""
    _gradients(*geometry[:-1], upstream, winners, out)


@intrinsic
def _largest(_: Any, lanes: Any) -> Any:
    """The largest of lanes that are not negative, which therefore compare as integers do."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole, width = ir.IntType(32), lanes.width
        vector = builder.bitcast(values[0], ir.VectorType(whole, width))
        while width > 1:
            part = min(NARROW, width // 2)
            vector, *others = (
                builder.shuffle_vector(
                    vector, vector, ir.VectorType(whole, part)(list(range(start, start + part)))
                )
                for start in list(range(0, width, part))
            )
            for other in others:
                vector = builder.select(builder.icmp_signed(">", other, vector), other, vector)
            width = part
        return builder.bitcast(builder.extract_element(vector, whole(0)), ir.FloatType())

    return types.float32(lanes), code


@compiled
def _percepts(
    blocks: Array,
    basis: Array,
    electrodes: Array,
    mixing: Array,
    reaches: Array,
    sensitivity: Array,
    resting: Array,
    stimuli: Array,
    out: Array,
    winners: Array,
) -> None:
    at = np.uint64  # Spares an index the check for a negative one.
    coefficients = np.empty(len(basis) + NARROW, np.float32)
    fields = np.empty((len(blocks), BLOCK), np.float32)
    for sample in range(len(stimuli)):
        stimulus, image, winner = stimuli[sample], out[sample], winners[sample]
        for block in range(len(blocks) - 1):
            rank = blocks[block + 1, 0] - blocks[block, 0]
            for part in range(0, rank, NARROW):
                # Lanes past the rank hold rubbish, which the next block overwrites.
                sums, place = filled(0.0, NARROW), blocks[block, 2] + part
                for near in range(blocks[block, 1], blocks[block + 1, 1]):
                    amplitude = stimulus[at(electrodes[at(near)])]
                    sums = sums + load(mixing, (place,), NARROW) * amplitude
                    place += rank
                store(coefficients, (blocks[block, 0] + part,), sums)
        for block in range(len(blocks) - 1):
            field = filled(0.0, BLOCK)
            for row in range(blocks[block, 0], blocks[block + 1, 0]):
                field = field + load(basis, (row, 0), BLOCK) * coefficients[at(row)]
            store(fields, (block, 0), field)

        # First each pixel's largest magnitude and the reach that has it, then the segment.
        image[:] = 0
        for reach in range(len(reaches)):
            owner = at(reaches[reach, 0])
            values = load(fields, (reaches[reach, 1], 0), BLOCK) * load(
                sensitivity, (reach, 0), BLOCK
            )
            size, peak, held = _largest(magnitude(values)), image[owner], winner[owner]
            winner[owner] = held + (reach - held) * (size > peak)
            image[owner] = size if size > peak else peak  # A NaN must lose in both.
        dark = np.float32(0)
        for electrode in range(len(stimulus)):
            dark = max(dark, abs(stimulus[electrode]))
        dark *= np.float32(DARK)
        for pixel in range(len(image)):
            peak, entry = image[pixel], resting[pixel]
            if peak > 0:
                best = at(winner[pixel])
                home = at(reaches[best, 1])
                values = load(fields, (home, 0), BLOCK) * load(sensitivity, (best, 0), BLOCK)
                ties = if_greater(peak, magnitude(values), 0.0, load(COUNTDOWN, (0,), BLOCK))
                segment = BLOCK - np.int64(_largest(ties))
                image[pixel] = fields[home, at(segment)] * sensitivity[best, at(segment)]
                entry = winner[pixel] * BLOCK + segment if peak > dark else entry
            winner[pixel] = entry


@compiled
def _gradients(
    blocks: Array,
    basis: Array,
    electrodes: Array,
    mixing: Array,
    reaches: Array,
    sensitivity: Array,
    upstream: Array,
    winners: Array,
    out: Array,
) -> None:
    at = np.uint64
    coefficients = np.empty((len(blocks), BLOCK), np.float32)
    won, winning = np.empty(len(blocks), np.bool_), np.empty(len(blocks), np.int64)
    terms = np.empty((out.shape[1], NARROW), np.float32)
    for sample in range(len(out)):
        won[:], terms[:] = False, 0
        count = 0
        for pixel in range(upstream.shape[1]):
            entry, slope = winners[sample, pixel], upstream[sample, pixel]
            if entry < 0 or slope == 0:
                continue
            reach, segment = at(entry) // at(BLOCK), at(entry) % at(BLOCK)
            home = reaches[reach, 1]
            if not won[at(home)]:
                store(coefficients, (home, 0), filled(0.0, BLOCK))
                won[at(home)] = True
            share, top = slope * sensitivity[reach, segment], blocks[at(home), 0]
            for row in range(blocks[at(home + 1), 0] - top):
                coefficients[at(home), at(row)] += share * basis[at(top + row), segment]
        for block in range(len(blocks) - 1):
            winning[at(count)] = block
            count += won[block]
        for index in range(count):
            block = winning[index]
            rank = blocks[block + 1, 0] - blocks[block, 0]
            for part in range(0, rank, NARROW):
                # Lanes past the rank are zero here, so what they meet in `mixing` is ignored.
                shares, place = load(coefficients, (block, part), NARROW), blocks[block, 2] + part
                for near in range(blocks[block, 1], blocks[block + 1, 1]):
                    index_of_terms = (electrodes[at(near)], 0)
                    sums = load(terms, index_of_terms, NARROW)
                    store(terms, index_of_terms, sums + load(mixing, (place,), NARROW) * shares)
                    place += rank
        for electrode in range(len(terms)):
            total = np.float32(0)
            for lane in range(NARROW):
                total += terms[electrode, lane]
            out[sample, electrode] = total
