"""Which files make up a model or an adapter, given one of them or their folder."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainwatch_core.common.secrets import masked
from trainwatch_core.inspection import torch_file
from trainwatch_core.inspection.adapter_config import CONFIG_NAME
from trainwatch_core.inspection.adapters import as_bare_adapter, holds_only_an_adapter, read_adapter_folder
from trainwatch_core.inspection.files import FileError, read_json_object, reading
from trainwatch_core.inspection.gguf_file import read_gguf
from trainwatch_core.inspection.mixed_dtypes import mixed_dtypes
from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.quantised import with_true_counts
from trainwatch_core.inspection.safetensors_file import read_safetensors
from trainwatch_core.inspection.shards import SHARD_NAME, numbered_shards, read_index, read_shards
from trainwatch_core.inspection.stale_index import index_beside, other_save

# A folder of folders is a workspace, even if a stray file in it has one of these names.
_ANY_NAME = (r"(?!optim).*\.safetensors", r".*\.gguf")
# In order of preference. A folder is a model when exactly one file, or one set of shards, fits a pattern.
_FOLDER_WEIGHTS = (
    r"model\.safetensors",
    r"model\.safetensors\.index\.json",
    r"diffusion_pytorch_model\.safetensors",
    r".*\.safetensors\.index\.json",
    r"model-\d+-of-\d+\.safetensors",
    r".*\.bin\.index\.json",
    r"((diffusion_)?pytorch_model|adapter_model|model|mp_rank_00_model_states)(-\d+-of-\d+)?\.(bin|pt|pth|ckpt)",
    *_ANY_NAME,
)


def read_weights(path: Path) -> ModelReport:
    """A model's or adapter's folder, one file, or the shards that an index lists."""
    report = _read_folder(path) if path.is_dir() else _read_named(path)
    problems = (*report.problems, *mixed_dtypes(report))
    return replace(report, metadata=_without_secrets(report.metadata), problems=problems)


def _without_secrets(metadata: dict[str, Any]) -> dict[str, Any]:
    """GGUF's tokenizer keys hold a vocabulary and a template, which masking would garble."""
    settings = masked({key: value for key, value in metadata.items() if not key.startswith("tokenizer.")})
    return metadata | settings


def _read_named(path: Path) -> ModelReport:
    name, kind = path.name.lower(), _kind_of(path)
    if name == CONFIG_NAME:
        return read_adapter_folder(path.parent, _read_file)
    if re.fullmatch(r"adapter_model\.\w+|(\d+_)?adapters\.safetensors", name) and (path.parent / CONFIG_NAME).exists():
        return replace(read_adapter_folder(path.parent, _read_file, path), path=path)
    try:
        report = _read_indexed(path, kind) if name.endswith(".index.json") else _read_file(path)
    except FileError as error:
        if error.code not in ("truncated", "lfs_pointer"):
            raise
        return ModelReport.of_unreadable(error, kind)
    if kind == "gguf":
        return report
    return _completed(replace(report, problems=(*report.problems, *index_beside(path))), path.parent)


def _read_indexed(index: Path, kind: str) -> ModelReport:
    """Where the index is left from an older save, the report is on the shards that are there."""
    report = read_index(index, kind, _read_file)
    problem, shards = other_save(index)
    if problem and problem.severity == "error":
        report = read_shards(index, shards, kind, _read_file)
    return replace(report, problems=(problem, *report.problems)) if problem else report


def _read_folder(folder: Path) -> ModelReport:
    with reading(folder):
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
        has_subfolders = any(entry.is_dir() for entry in entries)
    names = [entry.name for entry in entries]
    if CONFIG_NAME in names:
        return read_adapter_folder(folder, _read_file)
    for pattern in _FOLDER_WEIGHTS:
        matches = [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]
        models = {SHARD_NAME.sub(r"\g<stem>", name) for name in matches}
        if len(models) > 1 or (models and has_subfolders and pattern in _ANY_NAME):
            break
        if models:
            first = folder / matches[0]
            if SHARD_NAME.fullmatch(first.name) and _kind_of(first) != "gguf":
                return _completed(read_shards(folder, numbered_shards(first), _kind_of(first), _read_file), folder)
            return replace(_read_named(first), path=folder)
    cause = f"is a folder with neither an adapter (no {CONFIG_NAME}) nor the weights of one model"
    raise FileError(folder, cause, "not_a_model")


def _kind_of(path: Path) -> str:
    name = path.name.lower().removesuffix(".index.json")
    return "torch" if name.endswith(torch_file.SUFFIXES) else "gguf" if name.endswith(".gguf") else "safetensors"


def _read_file(path: Path) -> ModelReport:
    readers = {"torch": torch_file.read_torch, "gguf": read_gguf, "safetensors": read_safetensors}
    return readers[_kind_of(path)](path)


def _completed(report: ModelReport, folder: Path) -> ModelReport:
    if holds_only_an_adapter(report):
        return as_bare_adapter(report)
    config: dict[str, Any] = {}
    with suppress(FileError):  # the weights speak for themselves without it
        config = read_json_object(folder / "config.json")
    architectures = config.get("architectures")
    if isinstance(architectures, list) and architectures:
        report = replace(report, facts=(("Architecture", str(architectures[0])), *report.facts))
    return with_true_counts(report, config)
