"""A sweep file: fixed options, a grid or a search space, seeds and a budget."""

import math
from itertools import product
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from retina_cli.core.settings import Settings, read_toml

MAX_TRIALS = 100_000
Value = bool | int | float | str


class Range(Settings):
    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("a range needs low <= high, and low > 0 if log = true")
        return self


class Sweep(Settings):
    model: str | None = None
    preset: str = "quick"
    seeds: tuple[int, ...] = Field((0,), min_length=1)
    trials: int | None = Field(None, ge=1, le=MAX_TRIALS)
    minutes: float | None = Field(None, gt=0)
    prune: bool | None = None
    """By default a search prunes, and a grid does not."""
    fixed: dict[str, Value] = Field(default_factory=dict)
    grid: dict[str, list[Value]] = Field(default_factory=dict)
    space: dict[str, Range | list[Value]] = Field(default_factory=dict)

    @classmethod
    def load(cls, path: Path, **fixed: str) -> "Sweep":
        values = read_toml(path)
        if isinstance(values.setdefault("fixed", {}), dict):
            values["fixed"] |= fixed
        return cls.parse(values, path)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        varied = self.grid or self.space
        if bool(self.grid) == bool(self.space) or not all(varied.values()):
            raise ValueError("Give either [grid] or [space], with a value for each of its options.")
        if self.space and not (self.trials or self.minutes):
            raise ValueError("A [space] needs a budget: trials or minutes.")
        if not self.model and "model" not in {*varied, *self.fixed}:
            raise ValueError('Name the model, as model = "cfc", or vary it.')
        if twice := set(varied) & set(self.fixed):
            raise ValueError(f"{min(twice)} is both fixed and varied.")
        if "seed" in {*varied, *self.fixed} or len(set(self.seeds)) < len(self.seeds):
            raise ValueError("List the seeds once each at the top, as seeds = [0, 1].")
        if math.prod(map(len, self.grid.values())) > MAX_TRIALS:
            raise ValueError(f"The grid is past the limit of {MAX_TRIALS:,} trials.")
        return self

    def grid_points(self) -> list[dict[str, Any]]:
        return [dict(zip(self.grid, point, strict=True)) for point in product(*self.grid.values())]

    @property
    def most_trials(self) -> int:
        size = math.prod(map(len, self.grid.values())) if self.grid else MAX_TRIALS
        return min(size, self.trials or size)

    def request(self, choice: dict[str, Any]) -> dict[str, Any]:
        """The arguments of one trial's training."""
        return {"model": self.model, "preset": self.preset} | self.fixed | choice

    def distributions(self) -> dict[str, Any]:
        from optuna import distributions as kinds

        def convert(values: Range | list[Value]) -> Any:
            if isinstance(values, list):
                return kinds.CategoricalDistribution(values)
            if isinstance(values.low, int) and isinstance(values.high, int):
                return kinds.IntDistribution(values.low, values.high, log=values.log)
            return kinds.FloatDistribution(values.low, values.high, log=values.log)

        return {name: convert(values) for name, values in (self.grid or self.space).items()}
