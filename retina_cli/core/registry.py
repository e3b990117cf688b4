"""Models by name, imported only when they are used."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any


def look_up(package: str, registry: Mapping[str, str], name: str) -> Any:
    """The class that `registry` gives as 'module.Class' within `package`."""
    module, _, attribute = registry[name].rpartition(".")
    return getattr(import_module(f"{package}.{module}"), attribute)
