"""A run: a folder with a manifest, the best and the last weights, and the training history."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from retina_cli.core.errors import RetinaError, reading
from retina_cli.core.reporting.progress import log
from retina_cli.core.reporting.records import Record
from retina_cli.core.settings import Scalar, Seed, Settings
from retina_cli.core.storage.files import digest
from retina_cli.core.storage.manifests import PLAIN_MANIFEST, Kind, Store

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from torch import Tensor, nn

RUNS = Path("runs")
BEST, LAST, HISTORY, SEEN = "best.safetensors", "last.safetensors", "history.csv", "seen.npz"
CHECKPOINT = "checkpoint.safetensors"
RUN = Kind(
    name="run",
    hint="Make one with `retina train`.",
    manifest=PLAIN_MANIFEST,
    files="|".join([BEST, LAST, HISTORY, SEEN]),
    work=f"scratch/{CHECKPOINT}|{BEST}",
    small=True,
)


class RunSettings(Settings):
    """What decides a run. A domain adds the data that its models learn from."""

    model: str
    preset: str
    seed: Seed
    parent: str | None
    """The content of the run that `--from` named."""
    options: dict[str, Scalar]
    """Every option of the model, by the name that `--set` takes."""

    @property
    def validated_on(self) -> str:
        """Validation scores of two runs compare only if they agree in this."""
        raise NotImplementedError


class RunFacts(Settings):
    """What came of it. A domain adds what its models were trained for."""

    data: str
    """The name of the training data."""
    parent_name: str | None = None
    architecture: dict[str, Any]
    """The numbers, besides the options, that give the weights their meaning."""
    params: int
    status: Literal["finished", "stopped early", "pruned", "diverged"]
    device: str
    train_seconds: float
    steps: int
    best: dict[str, int | float]
    """The row of the history whose weights were kept."""


class Run:
    """A finished run, with its manifest in today's format. Each domain has its own subclass."""

    kind: ClassVar[Kind]
    settings: RunSettings
    facts: RunFacts

    def __init__(self, store: Store) -> None:
        self.store, self.path = self.kind.migrated(store), store.path

    @classmethod
    def load(cls, source: "Path | str | Self") -> Self:
        return source if isinstance(source, Run) else cls(open_run(source))

    @property
    def model(self) -> str:
        return self.settings.model

    @property
    def synthetic(self) -> bool:
        return False

    @property
    def diverged(self) -> bool:
        return self.facts.status == "diverged"

    def history(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.read_csv(self.store.verified(HISTORY))

    def seen(self) -> "dict[str, np.ndarray] | None":
        """Fingerprints of the data that it learned from, or None if it kept none."""
        from retina_cli.core.storage.cache import load_arrays

        return load_arrays(self.store.verified(SEEN)) if SEEN in self.store.files else None

    def migrated_weights(self, stored: "dict[str, Tensor]") -> "dict[str, Tensor]":
        """The stored weights, with today's names and shapes."""
        return stored

    def restore(self, network: "nn.Module") -> None:
        """Give `network` the weights that were best on validation data."""
        from safetensors.torch import load_file

        with reading(path := self.store.verified(BEST), "this network's weights"):
            network.load_state_dict(self.migrated_weights(load_file(path)))
        network.eval()
        if self.diverged:
            log(f"{self.path} diverged in training. These are its best weights from before that.")

    def record(self, data: str, measured: Record) -> Record:
        """`measured`, between which run this is and what sets it apart from others.

        Runs that differ only in their seed share a `config`.
        """
        settings, facts = self.settings, self.facts
        options = {"preset": settings.preset} | settings.options
        heading = {
            "run": str(self.path),
            "model": self.model,
            "data": data,
            "seed": settings.seed,
            "params": facts.params,
            "config": digest(settings.model_dump(mode="json", exclude={"seed"}))[:8],
        }
        origin = {
            "trained_on": facts.data,
            "started_from": facts.parent_name or settings.parent,
            "options": " ".join(f"{name}={value}" for name, value in options.items()),
        }
        cut_short = {"status": facts.status} if facts.status in ("pruned", "diverged") else {}
        kept = {"kept": "only the direct fit"} if facts.best.get("epoch") == 0 else {}
        return heading | cut_short | kept | measured | origin


def open_run(path: Path | str) -> Store:
    """A run's store, not yet migrated: only its domain knows how."""
    return Store.open(path, RUN.name, RUN.hint)


def model_of(store: Store) -> str:
    """Every format keeps the model's name here, and the rest of a run depends on it."""
    with reading(store.manifest_path, "a run's manifest"):
        return str(store.settings["model"])


def find_runs(paths: Iterable[Path]) -> list[Store]:
    """A sweep or a plain folder stands for the runs in it. No path means `runs/`."""
    found = []
    for path in list(paths) or [RUNS]:
        store = Store.peek(path)
        if path.is_dir() and (store is None or store.kind == "sweep"):
            inside = (Store.peek(entry) for entry in sorted(path.iterdir()) if not _is_draft(entry))
            runs = [run.path for run in inside if run and run.kind == RUN.name and run.complete]
            if not runs:
                raise RetinaError(f"{path} holds no finished run. {RUN.hint}")
            found += runs
        else:
            found.append(path)
    return list(map(open_run, found))


def _is_draft(path: Path) -> bool:
    return path.suffix == ".partial"


def run_names(runs: Sequence[Run]) -> list[str]:
    """For a legend: the model's name if that tells the runs apart, else the folder's or path."""
    models, folders = Counter(run.model for run in runs), Counter(run.path.name for run in runs)

    def name(run: Run) -> str:
        if models[run.model] == 1:
            return run.model
        return run.path.name if folders[run.path.name] == 1 else str(run.path)

    return [name(run) + " (diverged)" * run.diverged for run in runs]
