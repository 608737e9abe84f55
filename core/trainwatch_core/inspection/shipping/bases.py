"""Finds an adapter's base model on this machine. Nothing is downloaded."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trainwatch_core.inspection.files import FileError
from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.weights import read_weights

_FOLDERS_UP = 3  # a relative name was written from where training ran, as in outputs/run/checkpoint-500


def folder_of(report: ModelReport) -> Path:
    return report.path if report.path.is_dir() else report.path.parent


def base_of(adapter: ModelReport, given: Path | None) -> ModelReport | None:
    """Raises FileError only for one that was given."""
    name = adapter.adapter.base_model if adapter.adapter else None
    revision = str(adapter.metadata.get("revision") or "main")
    if given:
        places = _places(str(given), revision if str(given) == name else "main", folder_of(adapter))
        base = read_weights(next(filter(os.path.exists, places), given))
        if base.adapter:
            raise FileError(given, "is an adapter, not a base model", "unsupported")
        return base
    for place in _places(name, revision, folder_of(adapter)) if name else ():
        with suppress(FileError, OSError, ValueError):
            if place.is_dir() and not (base := read_weights(place)).adapter:
                return base
    return None


def _places(name: str, revision: str, folder: Path) -> Iterator[Path]:
    named = Path(os.path.expanduser(name))  # noqa: PTH111 - Path's own raises for an unknown user
    yield named
    above = folder.absolute().parents
    yield from (start / named for start in (folder, *above[:_FOLDERS_UP]))
    if re.fullmatch(r"[\w.-]+(/[\w.-]+)?", name):
        repository = _hub_cache() / f"models--{name.replace('/', '--')}"
        with suppress(OSError, ValueError):
            revision = (repository / "refs" / revision).read_text().strip()
        yield repository / "snapshots" / revision


def _hub_cache() -> Path:
    """Where huggingface_hub keeps it. Importing that library would take longer than all the checks."""
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("HF_HOME") or f"{caches}/huggingface"
    return Path(os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub").expanduser()
