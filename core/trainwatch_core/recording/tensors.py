"""Gets numbers out of tensors without waiting for a CUDA device or for another rank."""

import ctypes
from collections import defaultdict, deque
from typing import Any

import torch

from trainwatch_core.recording.measurement import Fields, Measurement

_SMALLEST_BUFFER = 256


def whole_on_this_rank(tensor: torch.Tensor) -> torch.Tensor | None:
    """A plain tensor, or None for a DTensor that only a collective could put together."""
    placements = getattr(tensor, "placements", None)
    if placements is None:
        return tensor
    distributed: Any = tensor
    if all(place.is_replicate() or distributed.device_mesh.size(axis) == 1 for axis, place in enumerate(placements)):
        return local_part(tensor)
    return None


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    """What this rank holds of a DTensor. Any other tensor is all here."""
    detached: Any = tensor.detach()
    local: torch.Tensor = detached.to_local() if hasattr(detached, "placements") else detached
    return local


def own_share(tensor: torch.Tensor) -> torch.Tensor | None:
    """The elements that this rank counts, so that all ranks count each once. None for a sum that is still partial."""
    distributed: Any = tensor
    if not hasattr(tensor, "placements"):
        return tensor if torch.distributed.get_rank() == 0 else tensor.new_zeros(1)
    if any(place.is_partial() for place in distributed.placements):
        return None
    axes = zip(distributed.placements, distributed.device_mesh.get_coordinate(), strict=True)
    is_a_copy = any(place.is_replicate() and position > 0 for place, position in axes)
    local = local_part(tensor)
    return local.new_zeros(1) if is_a_copy or not local.numel() else local


def is_capturing_graph() -> bool:
    """Whether kernels are being recorded into a CUDA graph, and not run."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())  # type: ignore[no-untyped-call]


class _PinnedBuffer:
    """Host memory that a device fills. A mark is copied in after the values, so that a reader needs no CUDA call.

    Asking CUDA from the writer's thread would break a graph capture in the training thread.
    """

    _spare: dict[int, deque["_PinnedBuffer"]] = defaultdict(deque)

    def __init__(self, size: int) -> None:
        self._size = size
        self._memory = torch.empty(1 + size, dtype=torch.float64, device="cpu", pin_memory=True)
        self._mark = ctypes.c_double.from_address(self._memory.data_ptr())
        # Never freed, not even at exit: after a device-side assert, freeing pinned memory aborts the process.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._memory))

    @classmethod
    def receiving(cls, vector: torch.Tensor) -> "_PinnedBuffer":
        size = max(_SMALLEST_BUFFER, 1 << (len(vector) - 1).bit_length())
        spare = cls._spare[size]
        with torch.inference_mode(False), torch.no_grad():  # or the buffer could never be written outside that mode
            buffer = spare.popleft() if spare and spare[0].is_filled else cls(size)
            buffer._mark.value = 0
            buffer._memory[1 : 1 + len(vector)].copy_(vector.double(), non_blocking=True)
            buffer._memory[:1].copy_(vector.new_ones(1, dtype=torch.float64), non_blocking=True)
        return buffer

    @property
    def is_filled(self) -> bool:
        return self._mark.value != 0

    def values(self, count: int) -> list[float]:
        return self._memory[1 : 1 + count].tolist()

    def give_back(self) -> None:
        self._spare[self._size].append(self)


class HostCopy:
    """The values of a vector that nothing else will modify. From CUDA they arrive later."""

    _pinned: _PinnedBuffer | None = None

    def __init__(self, vector: torch.Tensor) -> None:
        self._count = len(vector)
        if vector.is_cuda:
            self._pinned = _PinnedBuffer.receiving(vector)
        else:
            self._host = vector.cpu()

    def __del__(self) -> None:
        if self._pinned is not None:
            self._pinned.give_back()

    def is_ready(self) -> bool:
        return self._pinned is None or self._pinned.is_filled

    def values(self) -> list[float]:
        return self._host.tolist() if self._pinned is None else self._pinned.values(self._count)


class HostCopies:
    """One-element tensors as they are now, whatever is done to them afterwards. One copy per device."""

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        places_on: dict[torch.device, list[int]] = {}
        for place, tensor in enumerate(tensors):
            places_on.setdefault(tensor.device, []).append(place)
        self._copies = [
            (places, HostCopy(torch.stack([tensors[place] for place in places]))) for places in places_on.values()
        ]

    def is_ready(self) -> bool:
        return all(copy.is_ready() for _, copy in self._copies)

    def values(self) -> list[float]:
        placed = (pair for places, copy in self._copies for pair in zip(places, copy.values(), strict=True))
        return [value for _, value in sorted(placed)]


class Scalars(Measurement):
    def __init__(self, tensors: dict[str, torch.Tensor]) -> None:
        self._is_integer = {name: not tensor.is_floating_point() for name, tensor in tensors.items()}
        self._copies = HostCopies([tensor.detach().reshape(()).double() for tensor in tensors.values()])

    def is_ready(self) -> bool:
        return self._copies.is_ready()

    def add_to(self, fields: Fields) -> None:
        for (name, is_integer), value in zip(self._is_integer.items(), self._copies.values(), strict=True):
            fields[name] = int(value) if is_integer else value
