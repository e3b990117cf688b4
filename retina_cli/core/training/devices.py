"""Where tensors live, and the arithmetic that is fastest there."""

import ctypes
import platform
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retina_cli.core.errors import RetinaError, UsageError, unknown

if TYPE_CHECKING:
    import torch

DEVICES = ("auto", "cpu", "cuda")


def choose_device(name: str = "auto") -> str:
    """'cpu' or 'cuda'. A machine with no NVIDIA driver is answered without importing torch."""
    if (name := str(name)) not in DEVICES:  # It may be a torch.device.
        raise UsageError(unknown("device", name, DEVICES))
    has_driver = sys.platform == "linux" and any(
        Path(node).exists() for node in ("/dev/nvidiactl", "/dev/dxg")
    )
    if name == "cpu" or (name == "auto" and not has_driver):
        return "cpu"
    import torch

    if torch.cuda.is_available():
        return "cuda"
    if name == "cuda":
        raise RetinaError(
            "PyTorch finds no CUDA GPU here. Use --device cpu, or a CUDA build of it."
        )
    return "cpu"


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Draw torch's random numbers from `seed`, and then give the caller's own stream back."""
    import torch

    gpus = [torch.cuda.current_device()] if device == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        # torch.manual_seed would also reseed the GPUs that are not being restored.
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


@cache
def _has_fast_bfloat16(device_type: str) -> bool:
    import torch

    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def mixed_precision(like: "torch.Tensor", enabled: bool = True) -> AbstractContextManager[Any]:
    """Multiply matrices in bfloat16, but only on hardware where that is faster."""
    import torch

    kind = like.device.type
    return torch.autocast(kind, torch.bfloat16, enabled=enabled and _has_fast_bfloat16(kind))


def full_precision(like: "torch.Tensor") -> AbstractContextManager[Any]:
    """Left alone, a GPU's convolutions round their inputs to three digits."""
    import torch

    return torch.backends.cudnn.flags(True, allow_tf32=False) if like.is_cuda else nullcontext()


def runs_triton(like: "torch.Tensor") -> bool:
    return like.is_cuda and _has_triton()


@cache
def _has_triton() -> bool:
    """It comes with PyTorch's CUDA builds for Linux, and needs a C compiler to launch a kernel."""
    return bool(find_spec("triton") and (shutil.which("gcc") or shutil.which("clang")))


def synchronize(device: str) -> None:
    import torch

    torch.get_device_module(device).synchronize()


@cache
def reuse_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the system and faulting it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 1 << 29)
        libc.mallopt(mmap_threshold, 1 << 27)
