"""What the file browser shows of folders, and of files that have no inspector."""

import os
from dataclasses import dataclass
from pathlib import Path

from trainwatch_core.common.decoding import decode
from trainwatch_core.common.paths import is_folder, status_of
from trainwatch_core.inspection.files import Stamp, natural_key, reading

MOST_ENTRIES = 50_000
PREVIEW_BYTES = 256_000


@dataclass(frozen=True)
class FolderEntry:
    path: Path
    is_folder: bool
    size_bytes: int | None = None


@dataclass(frozen=True)
class Listing:
    entries: list[FolderEntry]
    left_out: int


@dataclass(frozen=True)
class TextPreview:
    path: Path
    size_bytes: int
    lines: list[str]

    @property
    def is_whole(self) -> bool:
        return self.size_bytes <= PREVIEW_BYTES


def list_folder(folder: Path, wanted: Path | None = None) -> Listing:
    """Folders first, in natural order, without hidden names. The entry that leads to `wanted` is always there."""
    kept = wanted.relative_to(folder).parts[:1] if wanted and wanted.is_relative_to(folder) else ()
    with reading(folder), os.scandir(folder) as found:
        visible = [entry for entry in found if not entry.name.startswith((".", "__pycache__")) or entry.name in kept]
    visible.sort(key=lambda entry: (not is_folder(entry), natural_key(entry.name)))
    shown = visible[:MOST_ENTRIES] + [entry for entry in visible[MOST_ENTRIES:] if entry.name in kept]
    return Listing([_described(entry) for entry in shown], len(visible) - len(shown))


def _described(entry: os.DirEntry[str]) -> FolderEntry:
    if is_folder(entry):
        return FolderEntry(Path(entry.path), is_folder=True)
    status = status_of(entry)  # None of a broken link; opening it says so
    return FolderEntry(Path(entry.path), is_folder=False, size_bytes=status.st_size if status else None)


def preview_text(path: Path) -> TextPreview | None:
    """The start of a text file, or None for a binary one."""
    stamp = Stamp.of(path)
    with reading(path), path.open("rb") as file:
        data = file.read(PREVIEW_BYTES)
    if stamp.size > PREVIEW_BYTES and b"\0" not in data:
        data = data.rstrip(bytes(range(128, 256)))  # half a character would not be UTF-8
    text = decode(data)
    return None if "\0" in text else TextPreview(path, stamp.size, text.expandtabs(4).splitlines())
