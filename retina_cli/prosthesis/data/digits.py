"""MNIST (LeCun, Cortes and Burges): 5,000 digits in the package, and all of it by download."""

import gzip
import hashlib
from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError, reading
from retina_cli.core.storage.cache import cache_folder
from retina_cli.core.storage.outputs import output_file

NAMES = ("mnist-5k", "mnist")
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
    path = Path(__file__).parent / "mnist-5k.npz"
    if name == "mnist" and not (path := cache_folder("digits") / "mnist.npz").exists():
        raise RetinaError("All of MNIST is not here yet. Run `retina download mnist`.")
    with reading(path, "digits"), np.load(path) as file:
        images, labels = file[f"{split}_images"], file[f"{split}_labels"].astype(np.int64)
    if (name, split) == ("mnist", "train"):
        # The test digits of mnist-5k come from here, and no run may have trained on them.
        reserved = {image.tobytes() for image in load_digits("mnist-5k", "test")[0]}
        free = [image.tobytes() not in reserved for image in images]
        images, labels = images[free], labels[free]
    return images, labels


def download_mnist(
    source: Path | None = None, output: Path | None = None, force: bool = False
) -> Path:
    """Put MNIST in the cache, from the web or a folder. `output` gets a copy."""
    path = cache_folder("digits") / "mnist.npz"
    if source or not path.exists():
        arrays = {key: _read_idx(name, md5, source) for key, (name, md5) in FILES.items()}
        with output_file(path, force=True) as draft:
            np.savez(draft, allow_pickle=False, **arrays)
    if output:
        with output_file(output, force) as draft:
            draft.write_bytes(path.read_bytes())
    return output or path


def _read_idx(name: str, md5: str, folder: Path | None) -> np.ndarray:
    from retina_cli.core.storage.downloads import download

    if folder is None:
        path = download(name + ".gz", [SOURCE])
    elif found := [
        file for file in folder.rglob(name.replace("-idx", "?idx") + "*") if file.is_file()
    ]:
        path = min(found)
    else:
        raise RetinaError(f"{folder} has no {name} or {name}.gz.")
    try:
        with reading(path, "MNIST"):
            content = (
                gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            )
        if hashlib.md5(content, usedforsecurity=False).hexdigest() != md5:
            raise RetinaError(f"{path} fails MNIST's checksum. Get it again.")
    except RetinaError:
        if folder is None:
            path.unlink()
        raise
    dimensions = content[3]
    shape = np.frombuffer(content, ">u4", dimensions, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
