"""Writing a .npy file a block of rows at a time, without knowing its length in advance."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from retina_cli.core.storage.outputs import Draft, Output

HEADER_BYTES = 128


@contextmanager
def npy_writer(draft: Draft) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that appends rows, as float32. After each call the file is whole."""
    shape: tuple[int, ...] = (0,)

    def append(rows: np.ndarray) -> None:
        nonlocal shape
        file.write(np.ascontiguousarray(rows, "<f4").data)
        shape = (shape[0] + len(rows), *rows.shape[1:])
        write_header()
        draft.compare(HEADER_BYTES)

    def write_header() -> None:
        file.seek(0)
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.flush()
        file.seek(0, os.SEEK_END)

    with draft.path.open("wb") as file:
        write_header()
        yield append


def save_blocks(output: Output, blocks: Iterable[np.ndarray], inputs: Iterable[Path] = ()) -> None:
    output.suffix(".npy")
    with output.writing(inputs) as draft, npy_writer(draft) as append:
        for block in blocks:
            append(block)
