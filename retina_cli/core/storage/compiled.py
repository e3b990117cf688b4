"""Compiled kernels as entries of the cache.

numba's own cache misses a change to a function that a kernel calls, and crashes on a torn file.
"""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from retina_cli.core.storage.cache import code_version, load_entry, save_entry


class KernelCache(NullCache):
    """What a numba dispatcher asks before it compiles `function`, and tells afterwards."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def _key(self, signature: Any, codegen: Any) -> object:
        sources = (self.function.__code__.co_filename, "core/simd.py")
        code = code_version(sources, ("numba", "llvmlite"))
        return [self.function.__qualname__, str(signature), codegen.magic_tuple(), code]

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        if entry := load_entry("kernels", self._key(signature, context.codegen())):
            return CompileResult._rebuild(context, *pickle.loads(entry["code"].tobytes()))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        code = np.frombuffer(dumps(result._reduce()), np.uint8)
        save_entry("kernels", self._key(signature, result.codegen), {"code": code})
