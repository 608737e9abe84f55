"""Questions about paths, for callers to whom one that cannot be read is as good as absent."""

import os
from contextlib import suppress
from pathlib import Path


def absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - links stay, such as a hub cache's to its blobs, but .. goes


def entries_of(folder: Path) -> list[os.DirEntry[str]]:
    """In the order of their names."""
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: entry.name)
    return []


def is_folder(path: Path | os.DirEntry[str]) -> bool:
    with suppress(OSError):  # as of a loop of links
        return path.is_dir()
    return False


def status_of(path: Path | os.DirEntry[str]) -> os.stat_result | None:
    with suppress(OSError):
        return path.stat()
    return None


def version_of(path: Path) -> tuple[int, int, int] | None:
    """It changes when the file is written to or replaced. None of one that is missing or empty."""
    status = status_of(path)
    return (status.st_ino, status.st_size, status.st_mtime_ns) if status and status.st_size else None
