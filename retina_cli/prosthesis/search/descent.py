"""The best deliverable values under a quadratic model of the error, by coordinate descent.

The model counts in each electrode's light, scaled so that its curvature is near 1. An electrode
that is on has the light `offset + slope * value`, and one that is off has none. Neighbours' light
overlaps, so besides moving one electrode at a time, the descent hands light from one to another.
"""

from typing import NamedTuple

import numpy as np

from retina_cli.core.simd import kernel, prange, threaded

Array = np.ndarray

# A pair of electrodes that overlap less than this gains nothing by moving together.
CLOSE = 0.1
# A move must gain this much, so that rounding cannot undo and redo it for ever.
LEAST_GAIN = 1e-7
MOST_EXCHANGES = 4
NEARLY = 0.95


class Overlaps(NamedTuple):
    """How far any two phosphenes coincide, as a sparse matrix with each row's strongest first."""

    starts: Array
    neighbours: Array
    strengths: Array
    diagonal: Array


class Rules(NamedTuple):
    step: float
    """Between levels, or 0."""
    total: float
    active: int
    may_stop: bool
    """Whether 0 is allowed beside the range."""
    strict: bool
    """Whether the levels and the total must be met exactly. Until then, only its price holds it."""
    ridge: float
    """The cost of each electrode's own light, which faults make uncertain."""
    sweeps: int


# The rows of one picture's (ROWS, electrodes) array. The caller fills all but the last.
# GRADIENT is the error's at the light ANCHOR. An electrode that is on stays between LOW and HIGH,
# and at least FLOOR away from zero.
VALUE, SLOPE, OFFSET, GRADIENT, ANCHOR, LOW, HIGH, FLOOR, LAST, LIGHT = range(ROWS := 10)
# One picture's numbers: the price of current, the sum of magnitudes, how many electrodes are on,
# and the costs of leaving the LAST frame's value, and of switching on or off since that frame.
PRICE, SPENT, COUNT, CHANGE, TOGGLE = range(TALLIES := 5)
UNKNOWN = -1.0


class Problem(NamedTuple):
    """All about one picture."""

    overlaps: Overlaps
    rules: Rules
    state: Array
    tally: Array


@kernel
def _light(state: Array, i: int, value: float) -> float:
    return state[OFFSET, i] + state[SLOPE, i] * value if value else 0.0


@kernel
def _flicker(state: Array, tally: Array, i: int, value: float) -> float:
    last = state[LAST, i]
    changed = abs(value - last) > 1e-6 * abs(last)
    return tally[CHANGE] * changed + tally[TOGGLE] * ((value != 0) != (last != 0))


@kernel
def _cost(problem: Problem, i: int, value: float, push: float, price: float) -> float:
    """Of giving electrode i this value, where another's move adds `push` to its gradient."""
    overlaps, rules, state, tally = problem
    old, change = state[VALUE, i], _light(state, i, value) - state[LIGHT, i]
    curvature = overlaps.diagonal[i] + rules.ridge
    cost = change * (state[GRADIENT, i] + push + 0.5 * curvature * change)
    if tally[CHANGE]:
        cost += _flicker(state, tally, i, value) - _flicker(state, tally, i, old)
    return cost + price * (abs(value) - abs(old))


@kernel
def _best(
    problem: Problem, i: int, push: float, price: float, room: float, step: float
) -> tuple[float, float]:
    """Electrode i's best value and its cost, with `room` for that much more current."""
    overlaps, rules, state, tally = problem
    old, slope = np.float64(state[VALUE, i]), state[SLOPE, i]
    if slope <= 0:
        return old, 0.0
    curvature = overlaps.diagonal[i] + rules.ridge
    value = (state[LIGHT, i] - (state[GRADIENT, i] + push) / curvature - state[OFFSET, i]) / slope
    value = np.sign(value) * max(abs(value) - price / (curvature * slope * slope), 0.0)
    low, high = max(state[LOW, i], -abs(old) - room), min(state[HIGH, i], abs(old) + room)
    if state[FLOOR, i]:
        if low < 0 and (value < 0 or high <= 0):
            high = -state[FLOOR, i]
        else:
            low = state[FLOOR, i]
    if step:
        value, low, high = (
            np.rint(value / step),
            np.ceil(low / step - 1e-3),
            np.floor(high / step + 1e-3),
        )
        value, low, high = value * step, low * step, high * step
    value = min(max(value, low), high) if low <= high else 0.0
    cost = _cost(problem, i, value, push, price)
    last = np.float64(state[LAST, i])
    if tally[CHANGE] and low * (1 - 1e-6) <= last <= high * (1 + 1e-6):
        held = _cost(problem, i, last, push, price)
        if held < cost:
            value, cost = last, held
    if rules.may_stop and value:
        off = _cost(problem, i, 0.0, push, price)
        if off < cost:
            return 0.0, off
    return value, cost


@kernel
def _spread(overlaps: Overlaps, state: Array, i: int, change: float) -> None:
    state[GRADIENT, i] += overlaps.diagonal[i] * change
    for at in range(overlaps.starts[i], overlaps.starts[i + 1]):
        state[GRADIENT, overlaps.neighbours[at]] += overlaps.strengths[at] * change


@kernel
def _move(problem: Problem, i: int, value: float) -> None:
    overlaps, rules, state, tally = problem
    old, state[VALUE, i] = state[VALUE, i], value
    value = state[VALUE, i]
    if value != old:
        change = _light(state, i, value) - state[LIGHT, i]
        state[LIGHT, i] += change
        state[GRADIENT, i] += rules.ridge * change
        _spread(overlaps, state, i, change)
        tally[SPENT] += abs(value) - abs(old)
        tally[COUNT] += (value != 0) - (old != 0)


@kernel
def _sweep(problem: Problem, price: float, total: float, step: float) -> None:
    """Give each electrode in turn its best value."""
    _, rules, state, tally = problem
    for i in range(state.shape[1]):
        if state[VALUE, i] or tally[COUNT] < rules.active:
            room = max(total - tally[SPENT], 0.0)
            _move(problem, i, _best(problem, i, 0.0, price, room, step)[0])


@kernel
def _settle(problem: Problem, sweeps: int) -> None:
    """Sweep without levels, and move the price of current until the total is met."""
    overlaps, rules, state, tally = problem
    for _ in range(sweeps):
        _sweep(problem, tally[PRICE], np.inf, 0.0)
        if tally[PRICE] or tally[SPENT] > rules.total:
            response = 0.0
            for i in range(state.shape[1]):
                if state[VALUE, i]:
                    response += 1 / (overlaps.diagonal[i] * state[SLOPE, i] ** 2)
            excess = tally[SPENT] - rules.total
            tally[PRICE] = (
                max(tally[PRICE] + excess / response, 0.0) if response else tally[PRICE] / 2
            )


@kernel
def _lowered(state: Array, i: int, step: float) -> float:
    """One level nearer to zero, or off if that is below the electrode's floor."""
    value = state[VALUE, i]
    if not step or abs(value) < max(state[FLOOR, i], step) + step / 2:
        return 0.0
    return value - np.sign(value) * step


@kernel
def _shed(problem: Problem, step: float) -> None:
    """Lower the electrode that is missed least by a level. With no step, switch it off, and let
    its neighbours make up for it."""
    overlaps, _, state, tally = problem
    cheapest, lowest = 0, np.inf
    for i in range(state.shape[1]):
        if state[VALUE, i]:
            value = _lowered(state, i, step)
            cost = _cost(problem, i, value, 0.0, tally[PRICE])
            if step:
                cost /= abs(state[VALUE, i] - value)
            if cost < lowest:
                cheapest, lowest = i, cost
    _move(problem, cheapest, _lowered(state, cheapest, step))
    for at in range(overlaps.starts[cheapest], overlaps.starts[cheapest + 1]):
        if step or overlaps.strengths[at] < CLOSE:
            break
        j = overlaps.neighbours[at]
        if state[VALUE, j]:
            _move(problem, j, _best(problem, j, 0.0, tally[PRICE], np.inf, 0.0)[0])


@kernel
def _neediest(problem: Problem, price: float, step: float) -> int:
    """The electrode that only the limits on the total and the count keep from gaining most."""
    _, _, state, _ = problem
    neediest, lowest = 0, 0.0
    for i in range(state.shape[1]):
        cost = _best(problem, i, 0.0, price, np.inf, step)[1]
        if cost < lowest:
            neediest, lowest = i, cost
    return neediest


@kernel
def _exchange(problem: Problem, price: float, total: float, step: float) -> bool:
    """Switch each electrode off, or lower it by a level, where another then more than makes up."""
    overlaps, rules, state, tally = problem
    moved, far = False, _neediest(problem, price, step)
    for i in range(state.shape[1]):
        for by in (0.0, step):
            old, value = state[VALUE, i], _lowered(state, i, by)
            if not old or (by and not value):
                continue
            change, loss = (
                _light(state, i, value) - state[LIGHT, i],
                _cost(problem, i, value, 0.0, price),
            )
            room = total - tally[SPENT] + abs(old - value)
            full = value != 0 and tally[COUNT] >= rules.active
            partner, partners_value, lowest, far_is_close = -1, 0.0, -LEAST_GAIN - loss, far == i
            # The partners to try are its close neighbours, and last of all the neediest anywhere.
            for at in range(overlaps.starts[i], overlaps.starts[i + 1] + 1):
                last = at == overlaps.starts[i + 1] or overlaps.strengths[at] < CLOSE
                j = far if last else int(overlaps.neighbours[at])
                push = 0.0 if last else overlaps.strengths[at] * change
                if not (last and far_is_close) and (state[VALUE, j] or not full):
                    found, cost = _best(problem, j, push, price, room, step)
                    if cost < lowest:
                        partner, partners_value, lowest = j, found, cost
                far_is_close |= j == far
                if last:
                    break
            if partner >= 0:
                _move(problem, i, value)
                _move(problem, partner, partners_value)
                moved = True
                if partner == far:
                    far = _neediest(problem, price, step)
            if not step:
                break
    return moved


@kernel
def _descend(problem: Problem) -> None:
    overlaps, rules, state, tally = problem
    tally[SPENT] = tally[COUNT] = 0
    switches = False
    for i in range(state.shape[1]):
        value = state[VALUE, i]
        state[LIGHT, i] = light = _light(state, i, value)
        state[GRADIENT, i] += rules.ridge * light
        if light != state[ANCHOR, i]:
            _spread(overlaps, state, i, light - state[ANCHOR, i])
        tally[SPENT] += abs(value)
        tally[COUNT] += value != 0
        switches |= state[FLOOR, i] > 0
    if tally[PRICE] == UNKNOWN:
        tally[PRICE] = _fair_price(rules, state, tally)
    _settle(problem, rules.sweeps)
    while tally[COUNT] > rules.active:
        _shed(problem, 0.0)
    if switches or tally[COUNT] == rules.active < state.shape[1]:
        for _ in range(MOST_EXCHANGES):
            moved = _exchange(problem, tally[PRICE], np.inf, 0.0)
            _settle(problem, 2)
            if not moved:
                break
    if rules.strict and rules.step:
        _round(problem)
    elif rules.strict:
        _trim(problem)


@kernel
def _fair_price(rules: Rules, state: Array, tally: Array) -> float:
    """What more current would gain, in a stimulus that has nearly used up the total."""
    gain = 0.0
    for i in range(state.shape[1]):
        gain -= state[GRADIENT, i] * state[SLOPE, i] * state[VALUE, i]
    return max(gain / tally[SPENT], 0.0) if tally[SPENT] > NEARLY * rules.total else 0.0


@kernel
def _trim(problem: Problem) -> None:
    """Meet the total, by taking the same share of what each electrode has above its floor."""
    _, rules, state, tally = problem
    while tally[SPENT] > rules.total * (1 + 1e-5) and tally[COUNT]:
        spare, excess = tally[SPENT], tally[SPENT] - rules.total
        for i in range(state.shape[1]):
            spare -= state[FLOOR, i] * (state[VALUE, i] != 0)
        if spare < excess:
            _shed(problem, 0.0)
            continue
        for i in range(state.shape[1]):
            if state[VALUE, i]:
                above = state[VALUE, i] - np.sign(state[VALUE, i]) * state[FLOOR, i]
                _move(problem, i, state[VALUE, i] - above * excess / spare)
        break


@kernel
def _round(problem: Problem) -> None:
    _, rules, _, tally = problem
    # Rounding one electrode at a time lets the next make up for its error.
    _sweep(problem, tally[PRICE], np.inf, rules.step)
    total = rules.total + 1e-3 * rules.step
    while tally[SPENT] > total and tally[COUNT]:
        _shed(problem, rules.step)
    for _ in range(MOST_EXCHANGES):
        _sweep(problem, 0.0, total, rules.step)
        if not _exchange(problem, 0.0, total, rules.step):
            break


@threaded
def descend(overlaps: Overlaps, rules: Rules, states: Array, tallies: Array) -> None:
    """Improve the VALUE row of each of `states` (N, ROWS, electrodes). `tallies` (N, TALLIES) keeps
    each picture's price for the next call."""
    for picture in prange(len(states)):
        _descend(Problem(overlaps, rules, states[picture], tallies[picture]))
