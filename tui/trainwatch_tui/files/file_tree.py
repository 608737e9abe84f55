"""The tree of files. Folders are listed on a thread, as they may be on a slow network disk."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from textual.message import Message

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.paths import is_folder
from trainwatch_core.common.text import size
from trainwatch_core.inspection.files import FileError
from trainwatch_core.inspection.listing import FolderEntry, Listing, list_folder
from trainwatch_core.inspection.readers import is_supported
from trainwatch_tui.drawing.page import LazyPage
from trainwatch_tui.drawing.text import fit, literal, tail
from trainwatch_tui.files.folding_view import FoldingView

_SIZES_FROM = 32  # cells; a narrower tree needs them all for names


@dataclass(frozen=True)
class _TreeLine:
    depth: int
    entry: FolderEntry
    remark: str = ""  # in place of a name: why the entry's folder shows no more than it does


class FileTree(FoldingView):
    DEFAULT_CLASSES = "framed"

    @dataclass
    class Highlighted(Message):
        path: Path

    def __init__(self, root: Path) -> None:
        super().__init__()
        self.root = root
        self.marked: Path | None = None
        self._listings: dict[Path, Listing | str] = {}  # of the open folders; a string is why one cannot be listed
        self._lines: list[_TreeLine] = []

    @property
    def current(self) -> FolderEntry | None:
        return self._lines[self.selected].entry if self._lines else None

    def go_to(self, path: Path) -> None:
        """Lists the way to `path` afresh and puts the cursor on it, moving the root if it lies outside."""
        self.run_worker(self._go_to(path), group="go", exclusive=True)

    async def _go_to(self, path: Path) -> None:
        root = self.root if path.is_relative_to(self.root) else path.parent
        root = root if await asyncio.to_thread(is_folder, root) else root.parent
        on_the_way = [folder for folder in path.parents if folder.is_relative_to(root)]
        still_open = [folder for folder in self._listings if folder.is_relative_to(root)]
        folders = {root, *on_the_way, *still_open}
        self._listings = {folder: await asyncio.to_thread(_listing, folder, path) for folder in folders}
        self.root = root
        self.relist()
        self.selected = next((index for index, line in enumerate(self._lines) if line.entry.path == path), 0)
        self.redraw()

    def go_up(self) -> None:
        former, self.root = self.root, self.root.parent
        self.go_to(former)
        self.post_message(self.Highlighted(former))

    def action_move(self, rows: int) -> None:
        before = self.current
        super().action_move(rows)
        if self.current and self.current != before:
            self.post_message(self.Highlighted(self.current.path))

    def action_fold(self, wanted_open: bool | None = None) -> None:
        if (entry := self.current) is None:
            return
        is_open = entry.path in self._listings
        if is_open and not wanted_open and entry.path != self.root:
            del self._listings[entry.path]
            self.relist()
        elif entry.is_folder and not is_open and wanted_open is not False:
            self.run_worker(self._unfold(entry.path))
        elif wanted_open is False:
            parent = entry.path.parent
            self.move_to(next((index for index, line in enumerate(self._lines) if line.entry.path == parent), 0))

    async def _unfold(self, folder: Path) -> None:
        self._listings[folder] = await asyncio.to_thread(_listing, folder, None)
        self.relist()

    def relist(self) -> None:
        line = self._lines[self.selected] if self._lines else None
        self._lines = list(self._walk(FolderEntry(self.root, is_folder=True), 0)) if self._listings else []
        self.selected = self._lines.index(line) if line in self._lines else self.selected
        page = LazyPage(self._lines, self._draw)
        page.selectable = page.has_branches = True
        self.border_title = "Files"
        self.show(page)

    def _walk(self, entry: FolderEntry, depth: int) -> Iterator[_TreeLine]:
        yield _TreeLine(depth, entry)
        listing = self._listings.get(entry.path) if entry.is_folder else None
        if isinstance(listing, str):
            yield _TreeLine(depth + 1, entry, listing)
        elif listing:
            for child in listing.entries:
                yield from self._walk(child, depth + 1)
            if listing.left_out or not listing.entries:
                yield _TreeLine(depth + 1, entry, f"… and {listing.left_out:,} more" if listing.left_out else "empty")

    def _draw(self, line: _TreeLine) -> Cells:
        entry = line.entry
        width = self.size.width - (len(self._lines) > self.size.height)  # less the scrollbar
        indent = "  " * max(0, line.depth - 1)
        if line.remark:
            return literal(f"{indent}  {line.remark}", "quiet")
        name = entry.path.name or str(entry.path)
        if line.depth == 0:
            mark, style, name = "", "strong primary", tail(name.rstrip("/") + "/", width)
        elif entry.is_folder:
            mark, style = "▾ " if entry.path in self._listings else "▸ ", "primary"
        else:
            mark, style = "  ", "" if is_supported(name) else "quiet"
        if entry.path == self.marked:
            mark, style = "● ", "strong secondary"
        note = f" {size(entry.size_bytes)}" if entry.size_bytes is not None and width >= _SIZES_FROM else ""
        return fit(literal(indent + mark + name, style), width - len(note)) + literal(note, "quiet")


def _listing(folder: Path, wanted: Path | None) -> Listing | str:
    try:
        return list_folder(folder, wanted)
    except FileError as error:
        return error.cause
