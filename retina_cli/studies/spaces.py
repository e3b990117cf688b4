"""A sweep file: fixed options, a grid or a search space, seeds and a budget."""

import math
from collections.abc import Mapping
from itertools import islice, product
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from retina_cli.core.settings import Seed, Settings, read_toml
from retina_cli.options import TrainingOptions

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
    """The keys of a sweep file."""

    model: str | None = None
    preset: str = "quick"
    seeds: tuple[Seed, ...] = Field((0,), min_length=1)
    trials: int | None = Field(None, ge=1, le=MAX_TRIALS)
    minutes: float | None = Field(None, gt=0)
    prune: bool | None = None
    """By default a search prunes, and a grid does not."""
    fixed: dict[str, Value | list[str]] = Field(default_factory=dict)
    """Only `data` may be a list, of sessions."""
    grid: dict[str, list[Value]] = Field(default_factory=dict)
    space: dict[str, Range | list[Value]] = Field(default_factory=dict)

    @classmethod
    def load(cls, path: Path, **fixed: str | list[str]) -> "Sweep":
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
        at_the_top = {"model": self.model, "preset": self.preset != "quick"}
        if twice := {name for name in {*varied, *self.fixed} if at_the_top.get(name)}:
            raise ValueError(f"{min(twice)} is given at the top and again below. Give it once.")
        if twice := set(varied) & set(self.fixed):
            raise ValueError(f"{min(twice)} is both fixed and varied.")
        if "seed" in {*varied, *self.fixed} or len(set(self.seeds)) < len(self.seeds):
            raise ValueError("List the seeds once each at the top, as seeds = [0, 1].")
        if math.prod(map(len, self.grid.values())) > MAX_TRIALS:
            raise ValueError(f"The grid is past the limit of {MAX_TRIALS:,} trials.")
        return self

    def grid_point(self, number: int) -> dict[str, Value]:
        point = next(islice(product(*self.grid.values()), number, None))
        return dict(zip(self.grid, point, strict=True))

    @property
    def most_trials(self) -> int:
        size = math.prod(map(len, self.grid.values())) if self.grid else MAX_TRIALS
        return min(size, self.trials or size)

    def models(self) -> list[str]:
        """Every model that a trial may train."""
        varied = (self.grid or self.space).get("model")
        if isinstance(varied, list):
            return list(map(str, varied))
        return [str(varied or self.fixed.get("model", self.model))]

    def options(self, choice: Mapping[str, Value], seed: int) -> TrainingOptions:
        """Those of one trial's run."""
        top = {"model": self.model, "preset": self.preset, "seed": seed}
        return TrainingOptions.from_names(top | self.fixed | dict(choice))

    def distributions(self) -> dict[str, Any]:
        from optuna import distributions as kinds

        def convert(values: Range | list[Value]) -> Any:
            if isinstance(values, list):
                return kinds.CategoricalDistribution(values)
            if isinstance(values.low, int) and isinstance(values.high, int):
                return kinds.IntDistribution(values.low, values.high, log=values.log)
            return kinds.FloatDistribution(values.low, values.high, log=values.log)

        return {name: convert(values) for name, values in (self.grid or self.space).items()}
