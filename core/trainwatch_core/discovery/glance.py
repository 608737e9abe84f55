"""What a folder holds, at a glance: it may be someone's home folder, and the first screen waits for the answer."""

from contextlib import closing
from pathlib import Path
from typing import Literal

from trainwatch_core.discovery import layout
from trainwatch_core.discovery.logs import Log
from trainwatch_core.discovery.openings import Openings
from trainwatch_core.discovery.search import Search
from trainwatch_core.formats.base import ReadOptions
from trainwatch_core.names import Roles

Contents = Literal["several runs", "one run", "a model and its run", "no run"]

_MODEL_CONFIGS = ("config.json", "adapter_config.json")
_WEIGHTS = ("*.safetensors", "*.gguf", "*model*.bin")
_TABLE_FORMATS = ("jsonl", "csv")


def contents_of(folder: Path, options: ReadOptions, roles: Roles) -> Contents:
    with closing(Search(options, roles, following=False, at_a_glance=True)) as search:
        logs = [plan.metrics[0] for plan in search.plans([folder])]
        if not any(_is_of_a_job(log, search.openings) for log in logs):
            return "no run"
    if len(logs) > 1:
        return "several runs"
    return "a model and its run" if _is_a_saved_model(folder, logs[0]) else "one run"


def _is_of_a_job(log: Log, openings: Openings) -> bool:
    """A data set may have a column named `step` too."""
    if log.format_name in _TABLE_FORMATS and not (log.stem == "run" or layout.is_generic(log.stem)):
        return len(openings.of(log).losses) > 0
    return bool(log.format_name or log.record)


def _is_a_saved_model(folder: Path, log: Log) -> bool:
    """A model may come with its history. A run that saved its model has checkpoints or a log of its own beside it."""
    has_config = any(any(folder.glob(name)) for name in _MODEL_CONFIGS)
    has_weights = any(any(folder.glob(pattern)) for pattern in _WEIGHTS)
    has_own_log = log.path.parent == folder and log.path.name != layout.STATE_FILE
    return has_config and has_weights and not (has_own_log or any(folder.glob("checkpoint-*")))
