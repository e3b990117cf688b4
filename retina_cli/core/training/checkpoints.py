"""Everything that resuming needs, in one safetensors file: nothing is pickled."""

import json
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from retina_cli.core.errors import Damaged, reading
from retina_cli.core.storage.files import replace_bytes
from retina_cli.core.training.soap import Soap


@dataclass
class State:
    """Where training stands, besides the weights and the optimiser."""

    best: dict[str, Tensor]
    best_epoch: int = 0
    best_scores: dict[str, float] = field(default_factory=dict)
    step: int = 0
    seconds: float = 0.0
    status: str = "training"
    losses: list[float] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """A copy of the weights that is the same whichever device they were on."""
    return {
        name: value.cpu().clone(memory_format=torch.contiguous_format)
        for name, value in model.state_dict().items()
    }


def save_checkpoint(path: Path, model: nn.Module, optimizer: Soap, state: State) -> None:
    groups = {"last": weights_of(model), "best": state.best}
    groups["random"] = {"cpu": torch.get_rng_state()}
    if _is_on_gpu(model):
        groups["random"]["cuda"] = torch.cuda.get_rng_state()
    groups |= {str(index): moments for index, moments in enumerate(optimizer.moments.values())}
    tensors = {
        f"{group}/{name}": value.cpu().contiguous()
        for group, members in groups.items()
        for name, value in members.items()
    }
    metadata = {
        "state": json.dumps({key: value for key, value in vars(state).items() if key != "best"}),
        "rates": json.dumps([group["lr"] for group in optimizer.groups]),
    }
    replace_bytes(path, save(tensors, metadata | {"checksum": _checksum(tensors)}))


def _is_on_gpu(model: nn.Module) -> bool:
    return any(weight.is_cuda for weight in model.parameters())


def _checksum(tensors: dict[str, Tensor]) -> str:
    crc = 0
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].detach().numpy().tobytes(), crc)
    return f"{crc:08x}"


def load_checkpoint(path: Path, model: nn.Module, optimizer: Soap) -> State:
    """Raises `Damaged`, before it changes anything, if the file is torn or of another network."""
    with reading(path, "a checkpoint"), safe_open(path, "pt") as file:
        metadata = file.metadata()
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        group, _, name = key.partition("/")
        groups[group][name] = value
    shapes = [
        {name: value.shape for name, value in weights.items()}
        for weights in (groups["last"], model.state_dict())
    ]
    if shapes[0] != shapes[1] or metadata.get("checksum") not in (None, _checksum(tensors)):
        raise Damaged(f"{path} does not hold this network's weights.")
    model.load_state_dict(groups["last"])
    for index, (weight, moments) in enumerate(optimizer.moments.items()):
        moments |= {name: value.to(weight.device) for name, value in groups[str(index)].items()}
    for parameters, rate in zip(optimizer.groups, json.loads(metadata["rates"]), strict=True):
        parameters["lr"] = rate
    torch.set_rng_state(groups["random"]["cpu"])
    if _is_on_gpu(model) and "cuda" in groups["random"]:
        torch.cuda.set_rng_state(groups["random"]["cuda"])
    return State(best=groups["best"], **json.loads(metadata["state"]))
