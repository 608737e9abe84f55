"""The files in which a job leaves its settings."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from trainwatch_core.common.decoding import decode
from trainwatch_core.common.errors import TrainwatchError, reason_of
from trainwatch_core.common.paths import version_of
from trainwatch_core.common.secrets import masked
from trainwatch_core.common.text import size
from trainwatch_core.settings.flat import MOST_SETTINGS, flatten

LARGEST_FILE = 2_000_000

_STEMS = {"config", "args", "params", "hparams", "hyperparameters"}
_STEMS |= {f"{first}_{second}" for first in ("train", "training", "run") for second in ("config", "args", "params")}
_SUFFIXES = {".json", ".yaml", ".yml", ".toml"}
_HYDRA = ".hydra"
_OVERRIDES = "overrides.yaml"


def is_settings_file(path: Path) -> bool:
    """By name alone. True of a .hydra folder too, and of the two files in it that describe the job."""
    if path.name == _HYDRA or (path.name == _OVERRIDES and path.parent.name == _HYDRA):
        return True
    return path.suffix.lower() in _SUFFIXES and path.stem.lower() in _STEMS


def read_settings(paths: Iterable[Path]) -> tuple[dict[str, Any], list[str]]:
    """The flat, masked settings in these files, and a note for each that could not be read whole.

    Where two files give one key, the first wins. Hydra's overrides come last: they add the choices of config groups.
    """
    settings: dict[str, Any] = {}
    notes = []
    files = dict.fromkeys(file for path in paths for file in _files_of(path))
    for file in sorted(files, key=lambda file: file.name == _OVERRIDES):
        try:
            found = flatten(_table_in(file))
        except (OSError, ValueError, RecursionError, TrainwatchError) as error:
            notes.append(f"the settings in {_shown(file)} were not read: {_reason(error)}")
            continue
        if len(found) == MOST_SETTINGS:
            notes.append(f"only the first {MOST_SETTINGS:,} settings in {_shown(file)} were read")
        for key, value in found.items():
            settings.setdefault(key, value)
    return masked(settings), notes


class SettingsFiles:
    """`read_settings`, which gives the same objects again for as long as the files are unchanged."""

    def __init__(self) -> None:
        self._known: dict[tuple[Path, ...], tuple[Sequence[object], tuple[dict[str, Any], list[str]]]] = {}

    def read(self, paths: Iterable[Path]) -> tuple[dict[str, Any], list[str]]:
        paths = tuple(paths)
        stamps = [version_of(file) for path in paths for file in _files_of(path)]
        if paths not in self._known or self._known[paths][0] != stamps:
            self._known[paths] = stamps, read_settings(paths)
        return self._known[paths][1]


def _files_of(path: Path) -> list[Path]:
    if path.name != _HYDRA:
        return [path]
    return [path / "config.yaml", *path.glob(_OVERRIDES)]


def _shown(file: Path) -> str:
    return f"{_HYDRA}/{file.name}" if file.parent.name == _HYDRA else file.name


def _reason(error: Exception) -> str:
    if isinstance(error, OSError):
        return reason_of(error)
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)


def _table_in(file: Path) -> dict[Any, Any]:
    length = file.stat().st_size
    if not file.is_file():  # opening a pipe would wait for ever
        raise ValueError("it is not a regular file")
    if length > LARGEST_FILE:
        raise ValueError(f"it is larger than {size(LARGEST_FILE)}")
    document = _parse(decode(file.read_bytes()), file.suffix.lower())
    if document is None:
        return {}
    if file.name == _OVERRIDES and isinstance(document, list):
        return _overrides(document)
    if not isinstance(document, dict):
        raise ValueError("it is not a table of names and values")
    return _unwrapped(document) if "_wandb" in document or "wandb_version" in document else document


def _parse(text: str, suffix: str) -> object:
    if suffix == ".json":
        return json.loads(text)
    if suffix == ".toml":
        import tomllib

        return tomllib.loads(text)
    from trainwatch_core.settings.yaml_file import load_yaml  # importing yaml would delay every first frame

    return load_yaml(text)


def _overrides(arguments: list[object]) -> dict[str, str]:
    """Hydra's command line: "+model.depth=4", "optimizer=adam". Removals and Hydra's own options are left out."""
    assignments = (str(argument).lstrip("+").partition("=") for argument in arguments)
    return {
        key.replace(".", "/"): value
        for key, equals, value in assignments
        if equals and not key.startswith(("~", "hydra.", "hydra/"))
    }


def _unwrapped(document: dict[Any, Any]) -> dict[Any, Any]:
    """W&B's config.yaml holds each setting as {value: ...}, beside a record of its own."""
    return {
        key: entry["value"]
        for key, entry in document.items()
        if key != "_wandb" and isinstance(entry, dict) and "value" in entry
    }
