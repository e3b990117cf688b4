"""A run: a folder with settings (JSON), best and last weights (safetensors) and history (CSV)."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retina_cli.core.errors import RetinaError, reading
from retina_cli.core.storage.cache import digest
from retina_cli.core.storage.stores import Store

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

RUNS = Path("runs")
HINT = "Make one with `retina train`."


class Run(Store):
    @classmethod
    def load(cls, path: "Path | str | Run") -> "Run":
        return path if isinstance(path, Run) else cls.open(path, "run", HINT)

    @property
    def model(self) -> str:
        return self.settings["model"]

    def history(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.read_csv(self.path / "history.csv")

    def restore(self, model: "nn.Module") -> None:
        """Give `model` the weights that were best on validation data."""
        from safetensors.torch import load_file

        with reading(self.path / "best.safetensors", "weights"):
            model.load_state_dict(load_file(self.path / "best.safetensors"))
        model.eval()

    def record(self, data: str) -> dict[str, Any]:
        """How a record starts. Runs that differ only in their seed share a `config`."""
        return {
            "run": str(self.path),
            "model": self.model,
            "data": data,
            "seed": self.settings["seed"],
            "params": self.facts["params"],
            "config": digest(self.settings | {"seed": None})[:8],
        }


def find_runs(paths: Iterable[Path]) -> list[Run]:
    """Open runs. A sweep or a plain folder stands for the runs in it; no path means `runs/`."""
    runs = []
    for path in list(paths) or [RUNS]:
        store = Store.peek(path)
        if path.is_dir() and (store is None or store.kind == "sweep"):
            inside = [Run.peek(entry) for entry in sorted(path.iterdir())]
            found = [run.path for run in inside if run and run.kind == "run" and run.complete]
            if not found:
                raise RetinaError(f"{path} holds no finished run. {HINT}")
            runs += [Run.load(entry) for entry in found]
        else:
            runs.append(Run.load(path))
    return runs
