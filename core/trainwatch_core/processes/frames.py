"""A Python stack, and what its frames say that a process is doing."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, get_args

Activity = Literal["data", "compute", "communication", "checkpoint", "other"]
ACTIVITIES: tuple[Activity, ...] = get_args(Activity)

_LIBRARY_ROOT = re.compile(r".*/(?:(?:site|dist)-packages|lib(?:64)?/python\d[\d.]*t?)/")

# Each pattern is tried on "file:function". The first activity with a frame anywhere in the stack wins: a collective
# inside a save is part of the save, and a tensor operation inside a loader is part of the loading.
_SIGNS: dict[Activity, str] = {
    "checkpoint": (
        r"^torch/serialization\.py|^torch/distributed/checkpoint/|^safetensors/|^orbax/"
        r"|[:.]_?save_(?:checkpoint|ckpt|pretrained|model|state)$"
    ),
    "data": (
        r"^torch/utils/data/|^(?:datasets|webdataset|torchdata|streaming|grain|PIL)/|^tensorflow/python/data/"
        r"|[:.]_?(?:get|next|load|fetch|read)_(?:\w+_)?(?:batch|data|sample)\w*$"
    ),
    "communication": (
        r"^torch/distributed/(?:distributed_c10d|_functional_collectives|rendezvous)\.py"
        r"|^torch/nn/parallel/distributed\.py:.*(?:_sync_|_broadcast)|^(?:deepspeed/comm|horovod|mpi4py)/"
    ),
    "compute": (
        r"^torch/(?:nn|autograd|optim|cuda|amp|_dynamo|_inductor)/|^torch/_tensor\.py|^(?:jax|flax|keras|tensorflow)/"
        r"|[:.](?:forward|backward|train(?:ing)?_step)$"
    ),
}
_PATTERNS = {activity: re.compile(pattern) for activity, pattern in _SIGNS.items()}
# DDP waits for its peers at the end of backward(), and CUDA shows a wait only where the host next synchronises.
_MAY_WAIT = re.compile(r"^torch/autograd/|^torch/cuda/.*synchronize$|^torch/nn/parallel/distributed\.py")


@dataclass(frozen=True)
class Frame:
    function: str
    file: str  # a library's is given from its package on, and the user's by its name alone
    line: int
    is_own: bool  # the user's code, as opposed to that of Python or an installed package

    @classmethod
    def at(cls, function: str, path: str, line: int) -> "Frame":
        if root := _LIBRARY_ROOT.match(path):
            return cls(function, path[root.end() :], line, is_own=False)
        return cls(function, path.rpartition("/")[2], line, is_own=not path.startswith("<frozen "))

    @property
    def name(self) -> str:
        """Without its class."""
        return self.function.rpartition(".")[2]

    @property
    def label(self) -> str:
        return f"{self.file}:{self.function}"

    def __str__(self) -> str:
        return f"{self.function} ({self.file}:{self.line})"


Stack = tuple[Frame, ...]  # innermost first


def own_frame(stack: Stack) -> Frame | None:
    """Where the user's code is. For a job that runs only installed code, the innermost frame."""
    return next((frame for frame in stack if frame.is_own), stack[0] if stack else None)


def library_call(stack: Stack) -> Frame | None:
    """The innermost frame, if it is not the user's."""
    return stack[0] if stack and not stack[0].is_own else None


@lru_cache(maxsize=4096)
def activity_of(stack: Stack) -> Activity:
    for activity, pattern in _PATTERNS.items():
        if any(pattern.search(frame.label) for frame in stack):
            return activity
    return "other"


def collective_of(stack: Stack) -> str | None:
    """The operation in which it waits for other ranks, such as all_reduce."""
    frames = [frame for frame in stack if _PATTERNS["communication"].search(frame.label)]
    public = [frame for frame in frames if not frame.name.startswith("_")]
    return (public or frames)[-1].name if frames else None


def may_wait_for_peers(stack: Stack) -> bool:
    return bool(stack) and _MAY_WAIT.search(stack[0].label) is not None
