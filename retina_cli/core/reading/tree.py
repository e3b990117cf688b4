"""What a file of several arrays holds, in one form for every format, and how a key finds it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError, listing
from retina_cli.core.reading.lazy import LazyArray
from retina_cli.core.reading.views import Stacked

type Node = LazyArray | Group | CellArray | Opaque
type Opener = Callable[[], Node]

# Hard links can make an HDF5 group contain itself.
DEEPEST = 12
SUBSCRIPT = re.compile(r"[{(]((?:\d+|:)(?:,(?:\d+|:))*)[})]")


@dataclass
class Group:
    """Named members, as in an HDF5 group, a .npz file or a struct. Each opens when asked for."""

    members: dict[str, Opener]
    branches: set[str] = field(default_factory=set)
    """The members that are groups themselves, so that a listing need not open the others."""

    def paths(self, depth: int = DEEPEST) -> Iterator[str]:
        """The key of everything below."""
        for name, member in self.members.items():
            if depth and name in self.branches and isinstance(inner := member(), Group):
                yield from (f"{name}/{key}" for key in inner.paths(depth - 1))
            else:
                yield name


@dataclass
class CellArray:
    """A MATLAB cell or struct array, or the rows of a ragged HDF5 dataset."""

    shape: tuple[int, ...]
    openers: list[Opener]
    """In MATLAB's order, in which the first axis runs fastest."""
    first_number: int = 1
    """What the file's own language calls the first item."""

    def items(self, name: str) -> list[Node]:
        """The items of a row or column. In a grid, nothing says which axis is which."""
        if sum(size > 1 for size in self.shape) > 1:
            raise RetinaError(
                f"{name} is a {'x'.join(map(str, self.shape))} cell array, and must be one row or "
                "column. Add {1,:} or {:,1} to the key to pick one, or join the trials in MATLAB."
            )
        return [item() for item in self.openers]


@dataclass
class Opaque:
    """Something that is not an array of real numbers."""

    kind: str


def find(node: Node, path: Path, key: str) -> Node:
    """Follow a/b, a.b, a{2} or a/*/b. A field of a struct array is that field of every item."""
    return _follow(node, path, key, key)


def _follow(node: Node, path: Path, key: str, rest: str) -> Node:
    if not rest.strip("/"):
        return node
    onward = partial(_open_and_follow, path=path, key=key)
    rest = rest.lstrip("/")
    if isinstance(node, Group):
        step = rest.partition("/")[0]
        # A name may hold dots and brackets itself, so the longest that exists wins.
        ends = [len(rest), len(step), *(m.start() for m in re.finditer(r"[./{(]", rest))]
        for end in sorted(ends, reverse=True):
            if rest[:end] in node.members:
                return onward(node.members[rest[:end]], rest[end:].removeprefix("."))
        if step == "*":
            return Group({n: partial(onward, m, rest[1:]) for n, m in node.members.items()})
    if subscript := SUBSCRIPT.match(rest):
        after = rest[subscript.end() :].removeprefix(".")
        if isinstance(node, CellArray):
            return _follow(_pick(node, subscript[1], f"{path}:{key}"), path, key, after)
        if isinstance(node, Group) and subscript[1] == "1":
            return _follow(node, path, key, after)
    elif isinstance(node, CellArray):
        fields: list[Opener] = [partial(_field, item, path, key, rest) for item in node.openers]
        return CellArray(node.shape, fields, node.first_number)
    place = key.removesuffix(rest).strip("/.")
    if isinstance(node, Group):
        held = listing(f"{place}/{name}".lstrip("/") for name in node.paths()) or "nothing"
        raise RetinaError(f"{path} has no array {key!r}. It holds: {held}.")
    kind = node.kind if isinstance(node, Opaque) else "an array"
    raise RetinaError(f"{path} has no array {key!r}: {place} is {kind}, and has no such part.")


def _open_and_follow(opener: Opener, rest: str, path: Path, key: str) -> Node:
    return _follow(opener(), path, key, rest)


def _field(opener: Opener, path: Path, key: str, rest: str) -> Node:
    item = opener()
    # MATLAB leaves [] in the cells that were never filled.
    unfilled = isinstance(item, LazyArray) and 0 in item.shape
    return item if unfilled else _follow(item, path, key, rest)


def _pick(cells: CellArray, subscript: str, name: str) -> Node:
    parts = subscript.split(",")
    grid = np.arange(len(cells.openers))
    grid = grid.reshape(cells.shape, order="F") if len(parts) > 1 else grid
    index = [slice(None) if part == ":" else int(part) - cells.first_number for part in parts]
    if len(index) != grid.ndim or any(
        isinstance(at, int) and not 0 <= at < size
        for at, size in zip(index, grid.shape, strict=True)
    ):
        raise RetinaError(
            f"{name} is outside a cell array of shape {cells.shape}, "
            f"which counts from {cells.first_number}."
        )
    picked = np.asarray(grid[tuple(index)])
    openers = [cells.openers[at] for at in picked.ravel(order="F")]
    return CellArray(picked.shape, openers, cells.first_number) if picked.ndim else openers[0]()


def sole_member(node: Node, path: Path) -> Node:
    """What a group holds, if that is one thing. Otherwise the node itself."""
    if isinstance(node, Group) and len(keys := list(node.paths())) == 1:
        return find(node, path, keys[0])
    return node


def one_array(node: Node, path: Path, key: str | None) -> LazyArray:
    """A node as one array. The items of a cell array are stacked along a new first axis."""
    name = f"{path}:{key}" if key else str(path)
    node = sole_member(node, path)
    if isinstance(node, Group):
        held = listing(f"{key or ''}/{inner}".lstrip("/") for inner in node.paths())
        problem = f"has several arrays under {key!r}" if key else "needs a key, as FILE:KEY"
        raise RetinaError(f"{path} {problem}. It holds: {held}." if held else f"{name} is empty.")
    if isinstance(node, Opaque):
        raise RetinaError(f"{name} is {node.kind}, not real numbers.")
    if isinstance(node, LazyArray):
        return node
    parts = [one_array(item, path, key) for item in node.items(name)]
    if not parts:
        raise RetinaError(f"{name} is an empty cell array.")
    if len(shapes := dict.fromkeys(part.shape for part in parts)) > 1:
        raise RetinaError(
            f"{name} holds arrays of different shapes: {listing(shapes, 4)}. Trials must be "
            f"alike. Add {{{node.first_number}}} to the key to pick one."
        )
    return LazyArray(name, Stacked(parts), missing_allowed=True)


def leaf(
    path: Path, data: object, reversed_axes: bool = False, dtype: type | None = None
) -> LazyArray:
    """An array of a file. Whether it may hold NaN is for the code that asked for it to say."""
    return LazyArray(str(path), data, reversed_axes, missing_allowed=True, declared_dtype=dtype)
