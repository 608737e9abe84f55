"""The parts of the Samples tab that show a scene."""

from rich.style import Style

from trainwatch_core.charts.raster import Cells
from trainwatch_tui.drawing.page import Page, PageLayout
from trainwatch_tui.drawing.text import fitted, literal, width_of
from trainwatch_tui.samples.scene import Scene
from trainwatch_tui.widgets.page_view import PageView
from trainwatch_tui.widgets.row_list import RowList


class EntryList(RowList):
    scene = Scene()

    def draw(self, width: int, height: int) -> list[Cells]:
        scene = self.scene
        shown = self.window(len(scene.entries), height) if scene.entries else range(0)
        self.frame([(scene.list_title, "strong")], self.position(shown) if shown else [])
        rows = []
        for index in shown:
            label, note = scene.entries[index]
            name = fitted(label, width - 3 - width_of(note), keep_end=scene.list_title == "Histograms")
            rows.append(self.highlighted(index, [(" ", ""), (name, ""), (" ", ""), *note], width))
        return rows


class ScenePage(PageView):
    selectable = False
    scene = Scene(lines=[literal("Reading…", "quiet")])

    def build(self, layout: PageLayout) -> Page:
        return Page(self.scene.lines)

    def drawn(self, shown: range) -> None:
        scene, title, notes = self.scene, self.scene.title, []
        if scene.of and scene.step is not None:
            unit, steps = "epoch" if scene.of.counts_epochs else "step", scene.of.steps
            title = [(f"{unit} {scene.step:,}  ", "accent"), *title]
            notes.append(f"{scene.of.place_nearest(scene.step) + 1:,} of {len(steps):,} {unit}s")
        if len(shown) < self.row_count:
            notes.append(f"lines {shown.start + 1:,}–{shown.stop:,} of {self.row_count:,}")
        self.frame(title, [(" · ".join(notes), "quiet")] if notes else [])

    def _style(self, ink: str) -> Style:
        """A pixel's ink is its colours. There are millions, so they are not remembered."""
        return super()._style("") + Style.parse(ink) if ink.startswith("#") else super()._style(ink)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "sideways"  # those keys step through time
