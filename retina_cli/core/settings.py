"""Validated settings, from TOML files or options, with short messages for mistakes."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from retina_cli.core.errors import RetinaError, reading, unknown

Scalar = bool | int | float | str | None
# Nothing here is meant to be larger, and float32 arithmetic on it stays finite.
LARGEST = 1e30
Positive = Annotated[float, Field(gt=0, le=LARGEST)]
NotNegative = Annotated[float, Field(ge=0, le=LARGEST)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Settings(BaseModel):
    """Named, checked and frozen values. An unknown name is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(
        cls, values: Mapping[str, Any], source: object = "", error: type[RetinaError] = RetinaError
    ) -> Self:
        """Validate `values`. A failure raises `error`, and names `source` and the key."""
        try:
            return cls.model_validate(values)
        except ValidationError as failure:
            first = failure.errors()[0]
            key = str(first["loc"][0]) if first["loc"] else ""
            message = first["msg"].removeprefix("Value error, ")
            if first["type"] == "extra_forbidden":
                message = unknown("setting", str(first["loc"][-1]), cls.model_fields)
            elif key in values:
                value = " ".join(repr(values[key]).split())
                message = f"{key} = {value:.60}: {message}" + "." * (message[-1] not in ".?")
            elif key:
                message = f"{key} is missing."
            raise error(f"{source}: {message}" if source else message) from None


def read_toml(path: Path) -> dict[str, Any]:
    """A TOML file, with its keys in lower case."""
    with reading(path, "UTF-8 TOML"):
        return _lower_keys(tomllib.loads(path.read_text(encoding="utf-8-sig")))


def _lower_keys(table: dict[str, Any]) -> dict[str, Any]:
    lowered = {
        key.lower(): _lower_keys(value) if isinstance(value, dict) else value
        for key, value in table.items()
    }
    if len(lowered) < len(table):
        raise ValueError("a key is given twice, in different letter case")
    return lowered
