"""Classes by name, imported only when they are used."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from retina_cli.core.errors import RetinaError, unknown


def look_up(package: str, registry: Mapping[str, str], name: str, what: str = "model") -> Any:
    """The class that `registry` gives as 'module.Class' within `package`."""
    if name not in registry:
        raise RetinaError(unknown(what, name, registry))
    module, _, attribute = registry[name].rpartition(".")
    return getattr(import_module(f"{package}.{module}"), attribute)
