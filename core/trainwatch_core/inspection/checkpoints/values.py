"""Reads every value in a checkpoint's files, in constant memory."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainwatch_core.inspection.checkpoints.distributed import distributed_tensors
from trainwatch_core.inspection.checkpoints.naming import TENSOR_SUFFIXES
from trainwatch_core.inspection.files import FileError
from trainwatch_core.inspection.gguf_file import read_gguf
from trainwatch_core.inspection.model import empty_weights
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.safetensors_file import read_safetensors
from trainwatch_core.inspection.statistics import statistics_of
from trainwatch_core.inspection.tensors import Tensor
from trainwatch_core.inspection.torch_archive import read_archive
from trainwatch_core.inspection.torch_file import WEIGHTS_KEYS

_BFLOAT16_EXPONENT = 0x7F80
_WEIGHTS_KEY = re.compile(rf"^({'|'.join(WEIGHTS_KEYS)})\.")
_SCORE = re.compile(r"best|score|loss|metric|kth_value|(min|max)_val")  # these begin at infinity, or record a NaN
_LIGHTNING_BOOKKEEPING = ("callbacks.", "loops.")
# Megatron fills the gaps in these buckets with uninitialised memory. A true NaN in them shows in the weights too.
_PADDED_BUCKET = re.compile(r"optimizer\.distributed\..*\.bucket_idx_")
_DEEPSPEED_MODEL = re.compile(r".*_model_states\.pt")
_ZERO_SHARD = re.compile(r".*zero_pp_rank_(\d+)_.*optim_states\.pt")


def holds_tensors(path: Path) -> bool:
    name = path.name.lower()
    return name.endswith((*TENSOR_SUFFIXES, ".metadata")) or (
        name.startswith("random_states") and path.suffix == ".pkl"
    )


def check_values(path: Path, progress: Progress) -> tuple[list[str], list[Problem]]:
    """The names of the tensors in a file, and what is wrong with them. Raises FileError."""
    names, problems = [], []
    for tensor in _tensors_in(path):
        names.append(tensor.name)
        if tensor.chunks is None:
            problems.append(Problem("info", "not_scanned", tensor.name, f"is {tensor.dtype}, which cannot be read"))
        elif not _is_finite(tensor, progress) and (problem := _nonfinite(tensor, progress)):
            return names, [problem]
        # ZeRO-3 leaves placeholders here and keeps the weights with the optimizer; a rank's own part may be empty.
        elif not _DEEPSPEED_MODEL.fullmatch(path.name) and not path.name.endswith(".metadata"):
            problems += empty_weights([tensor])
    return names, problems


def _tensors_in(path: Path) -> Iterable[Tensor]:
    name = path.name.lower()
    if name.endswith(".metadata"):
        return distributed_tensors(path)
    if not name.endswith((".safetensors", ".gguf")):
        return _pickled_tensors(path)
    report = read_gguf(path) if name.endswith(".gguf") else read_safetensors(path)
    for problem in report.problems:
        if problem.severity == "error" and problem.code != "empty_tensor":
            raise FileError(path.with_name(problem.subject), problem.message, problem.code)
    return report.tensors


def _pickled_tensors(path: Path) -> Iterator[Tensor]:
    archive = read_archive(path)
    if _DEEPSPEED_MODEL.fullmatch(path.name):
        _require_zero_shards(path.parent, archive.whole_number("dp_world_size") or 0)
    for tensor in archive.tensors.values():
        yield replace(tensor, name=_WEIGHTS_KEY.sub("", tensor.name)) if "." in tensor.name else tensor


def _require_zero_shards(folder: Path, ranks: int) -> None:
    """Under ZeRO each rank saves its own part of the optimizer."""
    present = {int(found[1]) for path in folder.iterdir() if (found := _ZERO_SHARD.fullmatch(path.name))}
    if 0 < len(present) < ranks:
        raise FileError(folder, f"has the optimizer state of only {len(present)} of {ranks} ranks", "missing_shard")


def _is_finite(tensor: Tensor, progress: Progress) -> bool:
    return all(map(_chunk_is_finite, tensor.read(progress)))


def _chunk_is_finite(values: NDArray[Any]) -> bool:
    if values.dtype.names:  # bfloat16, as bits
        return not ((values.view(np.uint16) & _BFLOAT16_EXPONENT) == _BFLOAT16_EXPONENT).any()
    return values.dtype.kind in "biu" or bool(np.isfinite(values).all())


def _nonfinite(tensor: Tensor, progress: Progress) -> Problem | None:
    """None where such values are there by design."""
    stats, last_name = statistics_of(tensor.read(progress)), tensor.name.rpartition(".")[2]
    is_mask = not stats.nan and "mask" in last_name
    is_score = tensor.elements == 1 and _SCORE.search(tensor.name) and last_name not in ("weight", "bias")
    if is_mask or is_score or tensor.name.startswith(_LIGHTNING_BOOKKEEPING) or _PADDED_BUCKET.search(tensor.name):
        return None
    return Problem("error", "nonfinite", tensor.name, stats.nonfinite_in_words)
