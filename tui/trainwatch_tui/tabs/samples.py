"""The Samples tab: what the model wrote or drew at the step of the charts' cursor."""

from dataclasses import dataclass
from itertools import takewhile

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.message import Message
from textual.worker import get_current_worker

from trainwatch_core.common.text import printable
from trainwatch_core.compare.charts import default_charts, reward_parts_chart
from trainwatch_core.samples.items import SampleSet
from trainwatch_core.samples.library import SampleLibrary
from trainwatch_core.watch.run_samples import step_at, step_that_mentions
from trainwatch_core.watch.views import RunView
from trainwatch_tui.curves import curves_of
from trainwatch_tui.samples.panels import EntryList, ScenePage
from trainwatch_tui.samples.scene import Scene, SceneRequest
from trainwatch_tui.samples.scenes import Scenes
from trainwatch_tui.widgets.chart import Chart
from trainwatch_tui.widgets.filter_box import FilterBox
from trainwatch_tui.widgets.layout import Horizontal, Vertical
from trainwatch_tui.widgets.pane import Pane

_LOOK_SECONDS = 2
_WIDE, _TALL = 100, 28
_LEAPS = 10  # across the whole run


@dataclass
class SceneMade(Message):
    scene: Scene


class SamplesPane(Vertical, Pane):
    DEFAULT_CSS = """
    SamplesPane {
        Chart { height: 9; }
        EntryList { width: 22%; min-width: 28; height: 1fr; }
        ScenePage { width: 1fr; height: 1fr; padding: 0 1; }
        .narrow { layout: vertical; EntryList { width: 1fr; } }
    }
    """
    BINDINGS = [
        Binding("left", "step(-1)", "Step", key_display="←→", tooltip="Go to the samples before these"),
        Binding("right", "step(1)", "Go to the samples after these", show=False),
        Binding("left_square_bracket,shift+left", "leap(-1)", "Go back by a tenth of the run", show=False),
        Binding("right_square_bracket,shift+right", "leap(1)", "Go on by a tenth of the run", show=False),
        Binding("0", "latest", "Latest", tooltip="Go to the latest samples, and stay there"),
        Binding("b", "beside", "Beside early", tooltip="Show early completions beside these"),
        Binding("f", "next_topic", "Next set", tooltip="Show the next set of texts, images or histograms"),
        Binding("slash", "search", "Search", tooltip="Show only the prompts that have this, or whose completions do"),
        Binding("n", "find(1)", "Next", key_display="n N", tooltip="Go to the next step with a match"),
        Binding("N", "find(-1)", "Go to the last step with a match before this", show=False),
    ]
    HELP_SECTIONS = {"Samples": BINDINGS}

    def __init__(self) -> None:
        super().__init__()
        self._box, self._chart = FilterBox("search"), Chart()
        self._chart.can_focus = False
        self._list, self._page = EntryList(classes="framed"), ScenePage(classes="framed")
        self._body = Horizontal(self._list, self._page)
        self._scenes, self._library = Scenes(), SampleLibrary()
        self._topic, self._is_beside_early = 0, False
        self._chosen: tuple[int, float | None] | None = None  # a step, and the cursor that stands for it
        self._asked: SceneRequest | None = None
        self._is_loading = False

    @property
    def _scene(self) -> Scene:
        return self._page.scene

    def compose(self) -> ComposeResult:
        yield from (self._chart, self._box, self._body)

    def on_mount(self) -> None:
        self.set_interval(_LOOK_SECONDS, lambda: self._ask(looks_again=True) if self.display else None)

    def take_focus(self) -> None:
        self._list.focus()

    def on_resize(self) -> None:
        self.draw_all(restyled=False)

    def update(self) -> None:
        run = self.state.run
        charts = [reward_parts_chart(run), *default_charts(run)] if run else []
        metrics = next(filter(None, charts), None)
        self._chart.display = metrics is not None and self.size.height >= _TALL
        if metrics and self._chart.display:
            self._chart.metrics, self._chart.curves = metrics, curves_of(self.state, metrics)
        is_narrow = self.size.width < _WIDE
        self._body.set_class(is_narrow, "narrow")
        self._list.styles.height = 2 + max(1, min(3, len(self._scene.entries))) if is_narrow else "1fr"
        self.refresh_bindings()
        self.call_after_refresh(self._ask)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        is_text = self._scene.of is not None and self._scene.of.kind == "text"
        needs = {
            "beside": is_text,
            "search": is_text,
            "find": is_text and bool(self._box.value),
            "next_topic": self._scene.topics > 1,
        }
        return needs.get(action, True)

    def _step_wanted(self, run: RunView) -> int | None:
        """Samples may lie where no metric does, so a step that was chosen here holds until the cursor moves."""
        cursor, of = self.state.view.cursor, self._scene.of
        if self._chosen and self._chosen[1] == cursor:
            return self._chosen[0]
        is_placed = cursor is not None and not (of and of.counts_epochs)
        return step_at(run, self.state.ruler(run), cursor or 0) if is_placed else None

    def _ask(self, looks_again: bool = False) -> None:
        """One scene is made at a time. What was asked for meanwhile is asked for again when it comes."""
        run, (width, height) = self.state.run, self._page.size
        if run is None or self._is_loading or not width:
            return
        if run.samples is not self._library:
            self._scenes, self._library, self._asked = Scenes(), run.samples, None
        has_few_colours = self._page.inks.has_few_colours
        request = SceneRequest(
            topic=self._topic,
            step=self._step_wanted(run),
            entry=self._list.selected,
            query=self._box.value,
            is_beside_early=self._is_beside_early,
            width=width,
            height=height,
            has_few_colours=has_few_colours,
            has_graphics=self.state.has_graphics and not has_few_colours,
        )
        if looks_again or request != self._asked:
            self._page.top = self._page.top if request == self._asked else 0
            self._asked, self._is_loading = request, True
            self._load(self._scenes, run, request, looks_again)

    @work(thread=True, group="samples")
    def _load(self, scenes: Scenes, run: RunView, request: SceneRequest, looks_again: bool) -> None:
        self.post_message(SceneMade(scenes.scene(run, request, looks_again)))

    def on_scene_made(self, message: SceneMade) -> None:
        scene, driver = message.scene, self.app._driver
        for upload in scene.uploads:
            if driver and upload not in self._scene.uploads:
                driver.write(upload)
        self._list.scene = self._page.scene = scene
        self._is_loading = False
        self.draw_all(restyled=False)

    def _go_to(self, step: int) -> None:
        """The charts' cursor goes there too."""
        state, of = self.state, self._scene.of
        if state.run and not (of and of.counts_epochs):
            state.view = state.view.pointing_at(state.ruler(state.run).place_of_step(step), state.extent)
        self._chosen = step, state.view.cursor
        self._ask()
        self.draw_all(restyled=False)

    def action_step(self, places: int) -> None:
        if (of := self._scene.of) and (run := self.state.run):
            place = of.place_nearest(self._step_wanted(run)) + places
            self._go_to(of.steps[min(max(place, 0), len(of.steps) - 1)])

    def action_leap(self, direction: int) -> None:
        self.action_step(direction * max(1, len(self._scene.of.steps) // _LEAPS if self._scene.of else 1))

    def action_latest(self) -> None:
        self.state.view, self._chosen = self.state.view.whole(), None
        self.draw_all(restyled=False)

    def action_beside(self) -> None:
        self._is_beside_early = not self._is_beside_early
        self._ask()

    def action_next_topic(self) -> None:
        self._topic, self._list.selected, self._box.value = self._topic + 1, 0, ""
        self._ask()

    def show_completions(self, step: int) -> None:
        self._topic, self._list.selected, self._box.value = 0, 0, ""
        self._go_to(step)

    def action_search(self) -> None:
        self._box.begin()

    def action_find(self, direction: int) -> None:
        if (run := self.state.run) and (of := self._scene.of):
            place = of.place_nearest(self._step_wanted(run))
            in_order = (*of.steps[place + 1 :], *of.steps[: place + 1])  # it wraps around
            self._find(run, of, in_order if direction > 0 else (*in_order[-2::-1], in_order[-1]), self._box.value)

    @work(thread=True, exclusive=True, group="sample search")
    def _find(self, run: RunView, of: SampleSet, steps: tuple[int, ...], query: str) -> None:
        worker = get_current_worker()
        found = step_that_mentions(run, of, takewhile(lambda _: not worker.is_cancelled, steps), query)
        if found is not None:
            self.app.call_from_thread(self._go_to, found)
        elif not worker.is_cancelled:
            self.notify(f"No sample has {printable(query)}.", markup=False)
