"""Vector types for numba kernels, so that accumulators stay in registers.

`Lanes` is a run of float32 values that LLVM maps onto whatever vector unit the processor has.
Nothing here checks bounds, and the last axis of every array must be contiguous.
"""

import operator
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, wraps
from typing import Any

import numpy as np

# numba shares OpenMP's threads with torch, and on starting sets their number to its own. So,
# before it loads, give it the number that the user, Dask or SLURM chose.
if "numba" not in sys.modules:
    if os.environ.get("OMP_NUM_THREADS", "").isdigit():
        os.environ.setdefault("NUMBA_NUM_THREADS", os.environ["OMP_NUM_THREADS"])
    elif "torch" in sys.modules:
        os.environ.setdefault("NUMBA_NUM_THREADS", str(sys.modules["torch"].get_num_threads()))

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model
from threadpoolctl import ThreadpoolController

from retina_cli.core.storage.compiled import KernelCache

prange = numba.prange
NARROW = 16
LANES = 64
FLOAT, INT = ir.FloatType(), ir.IntType(32)


# A kernel is called by other compiled code only, and cannot allocate. In return its array views
# cost no reference counting. One that returns a view must be inlined.
kernel: Any = numba.njit(
    _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy"
)
inlined: Any = numba.njit(inline="always")
# Likewise called by compiled code only, but free to make arrays.
allocating: Any = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")


def compiled(function: Callable[..., Any], parallel: bool = False) -> Any:
    """An entry point. It is compiled on first use, and kept in our cache."""
    dispatcher = numba.njit(nogil=True, parallel=parallel, error_model="numpy")(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def threaded(function: Callable[..., Any]) -> Any:
    """An entry point with a `prange` loop. Several Python threads may call it at once."""
    dispatcher = compiled(function, parallel=True)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        with _WORKQUEUE if _uses_workqueue() else nullcontext():
            return dispatcher(*arguments)

    return call


# Where numba finds neither OpenMP nor TBB, as on most Macs, it aborts if two callers overlap.
_WORKQUEUE = threading.Lock()


@cache
def _uses_workqueue() -> bool:
    numba.get_num_threads()  # This starts the threads, and so settles their kind.
    return bool(numba.threading_layer() == "workqueue")


class Lanes(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes({width})")


@register_model(Lanes)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(FLOAT, lanes.width))


def _address(context: Any, builder: Any, kind: Any, value: Any, index: Any, width: int = 0) -> Any:
    array = context.make_array(kind)(context, builder, value)
    pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(pointer, ir.VectorType(FLOAT, width).as_pointer()) if width else pointer


def _indices(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    items = zip(cgutils.unpack_tuple(builder, value), kind, strict=True)
    return [context.cast(builder, item, item_kind, types.intp) for item, item_kind in items]


def _broadcast(builder: Any, scalar: Any, width: int) -> Any:
    empty = ir.Constant(ir.VectorType(FLOAT, width), ir.Undefined)
    first = builder.insert_element(empty, scalar, INT(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(INT, width), None))


def _as_vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    width = signature.return_type.width
    return [
        value
        if isinstance(kind, Lanes)
        else _broadcast(builder, context.cast(builder, value, kind, types.float32), width)
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(kind, [kind] * len(vectors)),
        f"llvm.{name}.v{kind.count}f32",
    )
    return builder.call(function, vectors)


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """Type and code for `emit(builder, *vectors)`. Scalar arguments fill every lane."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_as_vectors(context, builder, signature, values))

    return next(kind for kind in kinds if isinstance(kind, Lanes))(*kinds), code


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    """`width` values of `array`, from the index tuple on."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _indices(context, builder, index, values[1])
        pointer = _address(context, builder, array, values[0], place, width.literal_value)
        return builder.load(pointer, align=4)

    return Lanes(width.literal_value)(array, index, width), code


@intrinsic(prefer_literal=True)
def filled(_: Any, value: Any, width: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(builder, values[0], width.literal_value)

    return Lanes(width.literal_value)(types.float32, width), code


@intrinsic(prefer_literal=True)
def repeated(_: Any, array: Any, index: Any, width: Any) -> Any:
    """16 values of `array`, from the index tuple on, over and over in `width` lanes."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _indices(context, builder, index, values[1])
        vector = builder.load(_address(context, builder, array, values[0], place, NARROW), align=4)
        order = [lane % NARROW for lane in range(width.literal_value)]
        return builder.shuffle_vector(vector, vector, ir.VectorType(INT, len(order))(order))

    return Lanes(width.literal_value)(array, index, width), code


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = _indices(context, builder, index, values[1])
        pointer = _address(context, builder, array, values[0], place, lanes.width)
        builder.store(values[2], pointer, align=4)

    return types.void(array, index, lanes), code


@intrinsic
def prefetch(_: Any, array: Any) -> Any:
    """Start to bring a contiguous float32 array into the cache, and carry on meanwhile."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        view = context.make_array(array)(context, builder, values[0])
        kind = ir.FunctionType(ir.VoidType(), [view.data.type, INT, INT, INT])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        start, line = view.nitems.type(0), view.nitems.type(NARROW)
        with cgutils.for_range_slice(builder, start, view.nitems, line) as (place, _):
            # The three flags say: for reading, into the nearest cache, and data rather than code.
            builder.call(fetch, [builder.gep(view.data, [place]), INT(0), INT(3), INT(1)])

    return types.void(array), code


@intrinsic
def if_greater(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then if left > right else otherwise`."""

    def emit(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), yes, no)

    return _lanewise(emit, left, right, then, otherwise)


@intrinsic
def magnitude(_: Any, lanes: Any) -> Any:
    return _lanewise(lambda builder, vector: _call(builder, "fabs", vector), lanes)


@intrinsic
def _nearest(_: Any, lanes: Any) -> Any:
    return _lanewise(lambda builder, vector: _call(builder, "rint", vector), lanes)


@intrinsic
def _power_of_two(_: Any, whole: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        integers = ir.VectorType(INT, whole.width)
        exponent = builder.add(builder.fptosi(vector, integers), integers([127] * whole.width))
        return builder.bitcast(builder.shl(exponent, integers([23] * whole.width)), vector.type)

    return _lanewise(emit, whole)


def _define_operator(symbol: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(builder: Any, a: Any, b: Any) -> Any:
            return getattr(builder, instruction)(a, b, flags=["contract"])

        return _lanewise(emit, left, right)

    @overload(symbol)
    def choose(left, right):  # type: ignore[no-untyped-def]  # numba compares the two signatures
        if isinstance(left, Lanes) or isinstance(right, Lanes):
            return lambda left, right: apply(left, right)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


@inlined
def elu(x: Any) -> Any:
    """x where it is positive and exp(x) - 1 elsewhere, to float32 rounding."""
    bounded = if_greater(x, -80.0, x, -80.0)
    halvings = _nearest(bounded * 1.4426950408889634)
    r = bounded - halvings * 0.6931471805599453
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return if_greater(0.0, x, series * _power_of_two(halvings) - 1, x)


@intrinsic
def larger(_: Any, left: Any, right: Any) -> Any:
    """In each lane, the larger of two numbers. `right` if either is NaN."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), a, b)

    return _lanewise(emit, left, right)


def _define_reduction(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(_: Any, lanes: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vector = values[0]
            while half := vector.type.count // 2:
                orders = [ir.VectorType(INT, half)(list(range(i, i + half))) for i in (0, half)]
                vector = combine(
                    builder, *(builder.shuffle_vector(vector, vector, o) for o in orders)
                )
            return builder.extract_element(vector, INT(0))

        return types.float32(lanes), code

    return reduce


sum_of_lanes = _define_reduction(lambda builder, a, b: builder.fadd(a, b))
largest_lane = _define_reduction(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
)


@intrinsic
def _shifted_to_exponent(_: Any, lanes: Any) -> Any:
    """The lowest bits of each number, moved to where a float32 keeps its exponent."""

    def emit(builder: Any, vector: Any) -> Any:
        integers = ir.VectorType(INT, lanes.width)
        bits = builder.shl(builder.bitcast(vector, integers), integers([23] * lanes.width))
        return builder.bitcast(bits, vector.type)

    return _lanewise(emit, lanes)


@inlined
def exp2(x: Any) -> Any:
    """2 to the power of x, for x below 127, to 3e-6 of itself.

    It is never less than 2^-60, so that its products do not become subnormal, and slow.
    """
    bounded = larger(x, -60.0)
    # Adding 1.5 * 2^23 rounds to a whole number, and leaves that in the lowest bits.
    rounded = bounded + (12582912.0 + 127)
    r = bounded - (rounded - (12582912.0 + 127))
    series = 0.99999926 + r * (0.69312181 + r * (0.24024745 + r * (0.05591794 + r * 0.00957012)))
    return series * _shifted_to_exponent(rounded)


@intrinsic
def _binary_exponent(_: Any, lanes: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        integers = ir.VectorType(INT, lanes.width)
        biased = builder.lshr(builder.bitcast(vector, integers), integers([23] * lanes.width))
        return builder.sitofp(builder.sub(biased, integers([127] * lanes.width)), vector.type)

    return _lanewise(emit, lanes)


@intrinsic
def _mantissa(_: Any, lanes: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        integers = ir.VectorType(INT, lanes.width)
        bits = builder.and_(builder.bitcast(vector, integers), integers([2**23 - 1] * lanes.width))
        return builder.bitcast(builder.or_(bits, integers([127 << 23] * lanes.width)), vector.type)

    return _lanewise(emit, lanes)


@inlined
def log2(x: Any) -> Any:
    """The binary logarithm, to within 3e-6. Anything below 2^-60 gives -60."""
    bounded = larger(x, 2.0**-60)
    r = _mantissa(bounded) - 1.5
    series = 0.14171789 + r * (-0.07037664 + r * (0.04392962 + r * -0.02569132))
    series = 0.58496304 + r * (0.96182124 + r * (-0.32065230 + r * series))
    return _binary_exponent(bounded) + series


def _tile(rows: int, width: int, sliding: bool = False) -> Any:
    """A product's `rows` by `width` tile at (row, column), summed in registers.

    If `sliding`, each row of `a` is the one above shifted left by one. A value is then loaded once
    and handed up from row to row. `picks` lists the rows of `b` to use, or is None for all.
    """

    @intrinsic
    def tile(_: Any, a: Any, b: Any, picks: Any, out: Any, row: Any, column: Any, add: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
            left, right, chosen, result, top, first, accumulate = values
            shape = context.make_array(a)(context, builder, left).shape
            height, depth = cgutils.unpack_tuple(builder, shape)
            # Rows past the end repeat the last one, which saves a second shape of tile.
            last = builder.sub(height, height.type(1))
            places = [builder.add(top, top.type(offset)) for offset in range(rows)]
            places = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in places]
            targets = [_address(context, builder, out, result, [i, first], width) for i in places]
            zero = ir.Constant(ir.VectorType(FLOAT, width), None)
            sums = [cgutils.alloca_once_value(builder, zero) for _ in places]
            with builder.if_then(accumulate):
                for target, total in zip(targets, sums, strict=True):
                    builder.store(builder.load(target, align=4), total)

            def factor(i: Any, k: Any) -> Any:
                return _broadcast(
                    builder, builder.load(_address(context, builder, a, left, [i, k])), width
                )

            held = [
                cgutils.alloca_once_value(builder, factor(i, depth.type(0)))
                for i in places[:-1]
                if sliding
            ]
            with cgutils.for_range(builder, depth) as loop:
                pick = loop.index
                if picks != types.none:
                    entry = builder.load(_address(context, builder, picks, chosen, [pick]))
                    pick = context.cast(builder, entry, picks.dtype, types.intp)
                source = _address(context, builder, b, right, [pick, first], width)
                vector = builder.load(source, align=4)
                factors = [
                    *map(builder.load, held),
                    *(factor(i, loop.index) for i in places[len(held) :]),
                ]
                for value, total in zip(factors, sums, strict=True):
                    builder.store(
                        _call(builder, "fmuladd", value, vector, builder.load(total)), total
                    )
                for value, slot in zip(factors[1:], held, strict=False):
                    builder.store(value, slot)
            for target, total in zip(targets, sums, strict=True):
                builder.store(builder.load(total), target, align=4)

        return types.void(a, b, picks, out, types.intp, types.intp, types.boolean), code

    return tile


# A tile must fit the registers: 32 of 16 floats with AVX-512, and a quarter of that elsewhere.
_ROOMY = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")
WIDE, _WIDE_ROWS, _NARROW_ROWS = (LANES, 4, 8) if _ROOMY else (NARROW, 4, 4)
"""`WIDE` is as many lanes as leave room in the registers for a few values at once."""
LONG = 8 * NARROW if _ROOMY else 2 * NARROW
"""As many lanes as keep the multipliers busy in a single running sum."""
_wide_tile, _narrow_tile = _tile(_WIDE_ROWS, WIDE), _tile(_NARROW_ROWS, NARROW)
_sliding_tile = _tile(_NARROW_ROWS, NARROW, sliding=_ROOMY)


@kernel
def product(a: np.ndarray, b: np.ndarray, out: np.ndarray, add: bool) -> None:
    """`out = a @ b`, or `out += a @ b`. `out`'s width is a multiple of 16; `a` may be any view."""
    wide = out.shape[1] // WIDE * WIDE
    for column in range(0, wide, WIDE):
        for row in range(0, len(a), _WIDE_ROWS):
            _wide_tile(a, b, None, out, row, column, add)
    for column in range(wide, out.shape[1], NARROW):
        for row in range(0, len(a), _NARROW_ROWS):
            if a.strides[0] == a.strides[1] and row + _NARROW_ROWS <= len(a):
                _sliding_tile(a, b, None, out, row, column, add)
            else:
                _narrow_tile(a, b, None, out, row, column, add)


DOUBLE = 2 * NARROW
_DOUBLE_ROWS = 4 if _ROOMY else 2
_double_tile = _tile(_DOUBLE_ROWS, DOUBLE)


@inlined
def slim_product(a: np.ndarray, b: np.ndarray, out: np.ndarray, add: bool) -> None:
    """`product` for an `out` that is `DOUBLE` wide. Inlined, since it is for tiny matrices."""
    for row in range(0, len(a), _DOUBLE_ROWS):
        _double_tile(a, b, None, out, row, 0, add)


_shallow_tile, _SHALLOW_ROWS, _SHALLOW_WIDTH = (
    (_wide_tile, _WIDE_ROWS, WIDE) if _ROOMY else (_double_tile, _DOUBLE_ROWS, DOUBLE)
)


@kernel
def shallow_product(a: np.ndarray, b: np.ndarray, picks: Any, out: np.ndarray) -> None:
    """`out = a @ b[picks]`, or `a @ b` if `picks` is None, for an `out` that is `LANES` wide.

    Its tiles have few rows, which wastes less on a small `a`.
    """
    for column in range(0, LANES, _SHALLOW_WIDTH):
        for row in range(0, len(a), _SHALLOW_ROWS):
            _shallow_tile(a, b, picks, out, row, column, False)


@intrinsic
def matrix(_: Any, array: Any, start: Any, shape: Any, steps: Any) -> Any:
    """A view of contiguous `array` whose [i, j] is flat[start + i * steps[0] + j * steps[1]]."""
    view = types.Array(types.float32, 2, "A")

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        result = context.make_array(view)(context, builder)
        context.populate_array(
            result,
            data=builder.gep(source.data, [values[1]]),
            shape=_indices(context, builder, shape, values[2]),
            strides=[
                builder.mul(step, source.itemsize)
                for step in _indices(context, builder, steps, values[3])
            ],
            itemsize=source.itemsize,
            meminfo=None,
        )
        return result._getvalue()

    return view(array, types.intp, shape, steps), code


def scratch(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape))
    memory = np.zeros(size + NARROW, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + size].reshape(shape)


def thread_count(tasks: int) -> int:
    return max(1, min(numba.get_num_threads(), tasks))


@cache
def _libraries() -> Any:
    return ThreadpoolController()


def side_by_side[Result](function: Callable[..., Result], *arguments: Any) -> Iterator[Result]:
    """As `map`, on every core. Each call gets one thread of BLAS, which small matrices prefer."""
    threads = thread_count(len(arguments[0]))
    with _libraries().limit(limits=1, user_api="blas"), ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, *arguments)
