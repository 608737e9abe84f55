"""Chooses the reader for a path. A new file format is one module and one line in a table here."""

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, cast

from trainwatch_core.inspection.files import FileError, Stamp, reading
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.report import Report
from trainwatch_core.inspection.tables.shard_files import shard_files

if TYPE_CHECKING:
    from trainwatch_core.inspection.model import ModelReport
    from trainwatch_core.inspection.tables.table import TableReport

_WEIGHTS = (".safetensors", ".gguf", ".pt", ".pth", ".ckpt", ".bin", ".index.json", "adapter_config.json")
_MODEL_KINDS = ("safetensors", "torch", "gguf", "adapter")
_COMPRESSED = ("", ".gz", ".zst")
# How a name ends -> its reader, which is imported on first use: pyarrow and polars take 0.3 s to load.
_TABLES = {
    (".parquet", ".pq"): "parquet_file:read_parquet",
    (".arrow", ".arrows", ".feather", ".ipc"): "arrow_file:read_arrow",
    tuple(name + end for name in (".csv", ".tsv") for end in _COMPRESSED): "csv_file:read_csv",
    tuple(name + end for name in (".jsonl", ".ndjson", ".json") for end in _COMPRESSED): "json_file:read_json",
}


def is_supported(name: str) -> bool:
    return name.lower().endswith(_WEIGHTS) or _table_reader(name) is not None


def holds_a_table(path: Path) -> bool:
    """Going by names alone."""
    with reading(path):
        if not path.is_dir():
            return not path.name.lower().endswith(_WEIGHTS)
        return not any(entry.name.lower().endswith(_WEIGHTS) for entry in path.iterdir())


def _table_reader(name: str) -> str | None:
    return next((reader for endings, reader in _TABLES.items() if name.lower().endswith(endings)), None)


def inspect(path: Path, glance: bool = False, progress: Progress | None = None, base: Path | None = None) -> Report:
    """What a path holds, from its header where it has one. Raises TrainwatchError if that cannot be said.

    With `glance`, only the start of a large data file is read. `base` is the model to check an adapter against.
    """
    report = read_path(path, glance, progress or Progress())
    if report.kind not in _MODEL_KINDS:
        if base:
            raise FileError(path, "is not an adapter, so it has no base", "unsupported")
        return report
    from trainwatch_core.inspection.shipping.checks import with_checks

    with reading(path):
        return with_checks(cast("ModelReport", report), base)


def read_path(path: Path, glance: bool, progress: Progress) -> Report:
    """Without checking a model's files against each other."""
    with reading(path):
        try:
            if path.is_dir():
                return _read_folder(path, glance, progress)
            if Stamp.of(path).path.name.lower().endswith(_WEIGHTS):
                return _read_weights(path)
            return _read_table(path, glance, progress)
        except MemoryError:
            raise FileError(path, "does not fit in memory", "not_opened") from None


def read_whole(report: "TableReport", progress: Progress) -> "TableReport":
    """The rest of a table that was only glanced at."""
    whole = inspect(report.path, progress=progress) if report.is_partial else report
    if not isinstance(whole, type(report)):
        raise FileError(report.path, "changed while it was being read", "changed")
    return whole


def _read_weights(path: Path) -> Report:
    from trainwatch_core.inspection.weights import read_weights

    return read_weights(path)


def _read_table(path: Path, glance: bool, progress: Progress) -> "TableReport":
    reader = _table_reader(path.name)
    if reader is None:
        endings = [ending for endings in (_WEIGHTS, *_TABLES) for ending in endings if ending.rfind(".") == 0]
        cause = f"unsupported format; supported: {' '.join(endings)}, and folders of a model, adapter or data set"
        raise FileError(path, cause, "unsupported")
    report: TableReport = pkgutil.resolve_name(f"{__package__}.tables.{reader}")(path, glance, progress)
    return report


def _read_folder(folder: Path, glance: bool, progress: Progress) -> Report:
    try:
        return _read_weights(folder)
    except FileError as error:
        files = shard_files(folder, _table_reader) if error.code == "not_a_model" else []
        if not files:
            raise
    from trainwatch_core.inspection.tables.folder import read_data_set

    return read_data_set(folder, files, _read_table, glance, progress)
