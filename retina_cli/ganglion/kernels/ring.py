"""The recent past of a stream, without copying it for every new frame."""

import torch
from torch import Tensor


class Ring:
    """The last `length` rows pushed, oldest first. Each is written twice, so none ever moves."""

    def __init__(self, length: int, row: tuple[int, ...], device: torch.device) -> None:
        self._rows = torch.zeros(2, length, *row, device=device)
        self._slots = self._rows.unbind(1)
        self._views = [
            self._rows.flatten(0, 1)[slot + 1 : slot + 1 + length] for slot in range(length)
        ]
        self._slot = -1

    def push(self, row: Tensor) -> Tensor:
        self._slot = (self._slot + 1) % len(self._slots)
        self._slots[self._slot].copy_(row)
        return self._views[self._slot]
