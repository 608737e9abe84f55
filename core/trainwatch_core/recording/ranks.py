"""Which process of a distributed job this is, and which file is its own."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Place:
    rank: int = 0
    world_size: int = 1

    @property
    def is_distributed(self) -> bool:
        return self.world_size > 1

    def own_file(self, path: Path) -> Path:
        """`run.jsonl` for rank 0, `run.rankN.jsonl` for the others: appends from several hosts would interleave."""
        mark = f".rank{self.rank}"
        if self.rank == 0 or path.stem.endswith(mark) or path.is_char_device():
            return path
        return path.with_name(f"{path.stem}{mark}{path.suffix}")


def current_place() -> Place:
    """From the process group if there is one, else from what torchrun puts in the environment."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return Place(distributed.get_rank(), distributed.get_world_size())
    try:
        return Place(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    except (KeyError, ValueError):
        return Place()
