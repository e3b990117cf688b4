"""MNIST (LeCun, Cortes and Burges): 5,000 digits in the package, and all of it by download."""

import gzip
import hashlib
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from retina_cli.core.errors import Damaged, RetinaError, reading
from retina_cli.core.storage.cache import cache_folder, cache_root, load_arrays
from retina_cli.core.storage.outputs import Output

NAMES = ("mnist-5k", "mnist")
CACHED = "digits/mnist.npz"
SOURCE = "https://ossci-datasets.s3.amazonaws.com/mnist/"
# Checksums are of the unpacked bytes, since copies differ in their gzip wrapper.
FILES = {
    "train_images": ("train-images-idx3-ubyte", "6bbc9ace898e44ae57da46a324031adb"),
    "train_labels": ("train-labels-idx1-ubyte", "a25bea736e30d166cdddb491f175f624"),
    "test_images": ("t10k-images-idx3-ubyte", "2646ac647ad5339dbf082846283269ea"),
    "test_labels": ("t10k-labels-idx1-ubyte", "27ae3e4e09519cfbb04c329615203637"),
}


def load_digits(name: str, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Images (N, 28, 28) as uint8, and labels, of the 'train' or 'test' split."""
    if name == "mnist-5k":
        arrays = load_arrays(Path(__file__).parent / "mnist-5k.npz")
    elif not (arrays := _cached_mnist()):
        raise RetinaError(
            "All of MNIST is not here yet, or is damaged. Run `retina download mnist`."
        )
    images, labels = arrays[f"{split}_images"], arrays[f"{split}_labels"].astype(np.int64)
    if (name, split) == ("mnist", "train"):
        # The test digits of mnist-5k come from here, and no run may have trained on them.
        reserved = {image.tobytes() for image in load_digits("mnist-5k", "test")[0]}
        free = [image.tobytes() not in reserved for image in images]
        images, labels = images[free], labels[free]
    return images, labels


def _cached_mnist() -> dict[str, np.ndarray]:
    with suppress(FileNotFoundError, NotADirectoryError, Damaged):
        return load_arrays(cache_root() / CACHED)
    return {}


def download_mnist(source: Path | None = None, output: Output | None = None) -> Path:
    """Put MNIST in the cache, from the web or a folder. `output` gets a copy."""
    path = cache_root() / CACHED
    if source or not _cached_mnist():
        cache_folder(path.parent.name)
        arrays = {key: _fetch(name, md5, source) for key, (name, md5) in FILES.items()}
        with Output(path, force=True).writing() as draft:
            np.savez(draft.path, allow_pickle=False, **arrays)
    if output:
        with output.writing(source.rglob("*ubyte*") if source else ()) as draft:
            draft.path.write_bytes(path.read_bytes())
    return output.path if output else path


def _fetch(name: str, md5: str, folder: Path | None) -> np.ndarray:
    from retina_cli.core.storage.downloads import download

    if folder is None:
        return download(name + ".gz", [SOURCE], partial(_read_idx, md5=md5))
    copies = [file for file in folder.rglob(name.replace("-idx", "?idx") + "*") if file.is_file()]
    if not copies:
        raise RetinaError(f"{folder} has no {name} or {name}.gz.")
    return _read_idx(min(copies), md5)


def _read_idx(path: Path, md5: str) -> np.ndarray:
    with reading(path, "MNIST"):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != md5:
        raise Damaged(f"{path} fails MNIST's checksum.")
    dimensions = content[3]
    shape = np.frombuffer(content, ">u4", dimensions, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
