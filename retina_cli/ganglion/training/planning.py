"""Planning a ganglion-cell model's training: its options, its sessions and its network."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError, UsageError, listing
from retina_cli.core.resources import require_memory
from retina_cli.core.training.plans import Plan, Recipe, Training, require_room
from retina_cli.ganglion.data.fingerprints import fingerprint
from retina_cli.ganglion.data.recordings import DEFAULT_PATH, Recording, distinct_names
from retina_cli.ganglion.filters.cells import room_for_history
from retina_cli.ganglion.models import model_class
from retina_cli.ganglion.models.base import CellArchitecture, CellModel, CellOptions
from retina_cli.ganglion.models.readout import Session
from retina_cli.ganglion.runs import CellFacts, CellRun, CellSettings
from retina_cli.ganglion.training.estimates import estimate, nominal_history, usual_history
from retina_cli.ganglion.training.job import job, steps_per_epoch
from retina_cli.ganglion.training.sessions import (
    TrainingData,
    check_shared_core,
    open_recordings,
    session_of,
    training_ranges,
)

# On a short recording, a quick preset takes up to this many times its epochs to reach these steps.
FEWEST_QUICK_STEPS, MOST_EPOCHS_FACTOR = 400, 5
# What the networks hold in training for each pixel of each window, at most.
BYTES_A_PIXEL = 200
MOST_NAMES = 3
# Below this rate a bin lasts over 40 ms, and a cell can answer within the bin of its stimulus.
SLOW_BINS_HZ = 25
# A ganglion cell's response lasts about this long.
SHORTEST_HISTORY_S = 1 / 3


def plan(recipe: Recipe, *, data: Sequence[Path], start_from: Path | None) -> Plan:
    kind = model_class(recipe.model)
    parent = _parent(recipe.model, start_from)
    if parent:
        options = recipe.options_after(parent, kind.inherited, kind.Options, kind.paper)
    else:
        options = recipe.options(kind.Options, kind.paper)
    recordings = open_recordings(data or [DEFAULT_PATH])
    if not parent:
        options = _with_window(recipe, options, recordings[0])
    sessions = [_nominal_session(recording, options) for recording in recordings]
    for session in sessions:
        kind.check_frames(session)
    check_shared_core(kind, recordings, sessions, parent)
    usual_loss = all(each.loss == ("gaussian" if each.signed else "poisson") for each in sessions)
    responses = sum(
        int(np.diff(training_ranges(each, options)).sum()) * len(each.cells) for each in recordings
    )
    options = options.given(
        recipe.changes.keys() - ({"loss"} if usual_loss else set()), max(1, responses)
    )
    if len(losses := {session.loss for session in sessions}) == 1:
        # Naming the loss that the recordings would get anyway asks for the same run.
        options = options.model_copy(update={"loss": losses.pop()})

    def lay_out(sessions: list[Session]) -> CellArchitecture:
        architecture = options.architecture(sessions, recipe.seed)
        return architecture.on_core_of(parent.architecture) if parent else architecture

    def data_for(architecture: CellArchitecture) -> list[TrainingData]:
        pairs = zip(recordings, architecture.sessions, strict=True)
        return [TrainingData.of(recording, session, options) for recording, session in pairs]

    nominal = lay_out(sessions)
    planned = data_for(nominal)
    batches = [(each.windows.batch_size, at) for each, at in zip(planned, sessions, strict=True)]
    pixels = sum(size * session.frame_size for size, session in batches)
    require_memory(pixels * BYTES_A_PIXEL, "Lower --batch-size.")
    if not kind.is_local:
        require_room(partial(kind, options, nominal), "Use smaller frames, or --model subunit.")
    if recipe.preset == "quick":
        # No session gets fewer steps than it would alone.
        most_steps = max(kind.quick_windows(session) / size for size, session in batches)
        options = _with_quick_length(recipe, options, steps_per_epoch(planned), most_steps)

    def start(device: str) -> Training:
        architecture, fits = estimate(recordings, options, lay_out) or (nominal, [])
        training, names = data_for(architecture), distinct_names(recordings)
        network = kind(options, architecture)
        if parent:
            _take_core(network, parent)
        return Training(
            job(network.to(device), training, fits, recipe.seed),
            facts=partial(
                CellFacts,
                data=listing(names, MOST_NAMES),
                parent_name=parent.path.name if parent else None,
                architecture=architecture.model_dump(mode="json"),
                sessions=list(map(TrainingData.facts, training, names, strict=True)),
            ),
            seen=partial(_seen, training, parent),
        )

    settings = CellSettings(
        model=recipe.model,
        preset=recipe.preset,
        seed=recipe.seed,
        parent=parent.store.content if parent else None,
        options=options.model_dump(),
        data=[recording.identity for recording in recordings],
        split=[recording.split_identity for recording in recordings],
    )
    inputs = [recording.path for recording in recordings] + ([parent.path] if parent else [])
    return Plan(CellRun, settings, options, inputs, start)


def _parent(model: str, path: Path | None) -> CellRun | None:
    parent = CellRun.load(path) if path else None
    if parent and parent.model != model:
        raise RetinaError(f"--from needs a {model} run, and {parent.path} is {parent.model}.")
    return parent


def _with_window(recipe: Recipe, options: CellOptions, recording: Recording) -> CellOptions:
    """The paper's window is made for bins of 10 ms. Suit it to these, unless the user chose it."""
    window, is_quick = {}, recipe.preset == "quick"
    if options.history:
        window["history"] = usual_history(recording)
        if is_quick and "subsequences" not in recipe.changes:
            room = room_for_history(recording, training_ranges(recording, options))
            needed = min(round(SHORTEST_HISTORY_S * recording.bin_rate), room)
            window["history"] = max(window["history"], needed)
    if is_quick and recording.bin_rate < SLOW_BINS_HZ:
        window["first_lag"] = 0
    unset = {name: value for name, value in window.items() if name not in recipe.changes}
    return options.parse(options.model_dump() | unset)


def _nominal_session(recording: Recording, options: CellOptions) -> Session:
    history = options.history or nominal_history(recording, training_ranges(recording, options))
    return session_of(recording, options, history)


def _with_quick_length(
    recipe: Recipe, options: CellOptions, steps_per_epoch: int, most_steps: float
) -> CellOptions:
    """A quick preset takes enough steps on a short recording, and not too many on a long one."""
    if options.epochs and not recipe.sets_length:
        needed = -(-FEWEST_QUICK_STEPS // steps_per_epoch)
        epochs = min(max(options.epochs, needed), MOST_EPOCHS_FACTOR * options.epochs)
        options = options.model_copy(update={"epochs": epochs})
    return recipe.capped(options, most_steps)


def _take_core(network: CellModel, parent: CellRun) -> None:
    """Give `network` the core of `parent`, frozen."""
    core = parent.network().core
    if core is None or network.core is None:
        raise UsageError(f"{parent.model} has no core that cells share. Leave --from out.")
    try:
        network.core.load_state_dict(core.state_dict())
    except RuntimeError:
        raise RetinaError(f"The core of {parent.path} was made for another frame size.") from None
    network.core.requires_grad_(False)


def _seen(data: Sequence[TrainingData], parent: CellRun | None) -> dict[str, np.ndarray]:
    prints = [
        fingerprint(each.recording, {"train": each.training, "val": each.validation})
        for each in data
    ]
    # The core has learned from its own responses too. Its movie alone says nothing of these cells.
    earlier = (parent and parent.seen()) or {}
    prints.append({key: hashes for key, hashes in earlier.items() if key.endswith(".responses")})
    return {
        key: np.unique(np.concatenate([each[key] for each in prints if key in each]))
        for key in prints[0]
    }
