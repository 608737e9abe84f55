"""Lines on standard output."""

import sys
from collections.abc import Iterable

from rich.console import Console

from trainwatch_core.charts.raster import Cells
from trainwatch_tui.drawing.page import PageLayout
from trainwatch_tui.drawing.styles import printed_inks


class LinePrinter:
    def __init__(self, pipe_width: int = 100) -> None:
        self._console = Console(highlight=False, soft_wrap=True)
        is_terminal = self._console.is_terminal
        width = self._console.width if is_terminal else pipe_width
        self.layout = PageLayout(width, clips=is_terminal, has_few_colours=True)

    def print(self, lines: Iterable[Cells]) -> None:
        encoding = self._console.encoding
        for line in lines:
            text = printed_inks().text(line)
            text.rstrip()
            with self._console.capture() as captured:  # Rich would exit by itself on a closed pipe
                self._console.print(text)
            sys.stdout.write(captured.get().encode(encoding, "replace").decode(encoding))
