"""Which process of a distributed job this is, and which file is its own."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ProcessRank:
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


def current_rank() -> ProcessRank:
    """From the process group if there is one, else from what torchrun or srun puts in the environment."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return ProcessRank(distributed.get_rank(), distributed.get_world_size())
    if place := _stated("RANK", "WORLD_SIZE") or _stated("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"):
        return place
    # A batch script is task 0 of all that its job asked for, even when it runs alone.
    place = _stated("SLURM_PROCID", "SLURM_NTASKS")
    return place if place and place.rank > 0 else ProcessRank()


def _stated(rank: str, size: str) -> ProcessRank | None:
    try:
        return ProcessRank(int(os.environ[rank]), int(os.environ[size]))
    except (KeyError, ValueError):
        return None
