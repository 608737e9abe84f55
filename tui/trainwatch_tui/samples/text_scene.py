"""A prompt with its completions, alone or beside early ones."""

from collections.abc import Sequence
from contextlib import suppress

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.secrets import Masker
from trainwatch_core.common.text import number
from trainwatch_core.samples.items import SampleSet, TextSample
from trainwatch_core.watch.run_samples import StepTexts, texts_at
from trainwatch_core.watch.views import RunView
from trainwatch_tui.drawing.completions import GroupDrawer, summary_of
from trainwatch_tui.drawing.text import block_width, literal, side_by_side, wrap
from trainwatch_tui.drawing.turns import MOST_ON_SCREEN
from trainwatch_tui.samples.scene import Scene, SceneRequest

Group = Sequence[TextSample]

_EARLY_STEPS = 8  # in which the same prompt is looked for
_WIDEST_TEXT = 120
_LONGEST_LABEL = 2_000


class TextScenes:
    def __init__(self) -> None:
        self._shown: StepTexts | None = None
        self._early: list[StepTexts] = []

    def scene(self, run: RunView, of: SampleSet, place: int, request: SceneRequest) -> Scene:
        step, texts = of.steps[place], self._shown
        may_have_grown = run.state == "live" and step == of.steps[-1]
        if texts is None or (texts.of.name, texts.step) != (of.name, step) or may_have_grown:
            texts = self._shown = texts_at(run, of, step)
        groups = [group for group in texts.groups if any(sample.mentions(request.query) for sample in group)]
        title = literal(of.name, "strong") + literal(f"  {summary_of(texts)}", "quiet")
        if not groups:
            words = "Nothing at this step matches. n finds the next step that does." if request.query else "No rows."
            return Scene(list_title="Prompts", title=title, lines=wrap(literal(words, "quiet"), request.width))
        group = groups[min(request.entry, len(groups) - 1)]
        if request.is_beside_early:
            lines = self._beside_early(run, texts, group, request)
        else:
            lines = GroupDrawer(step, min(request.width, _WIDEST_TEXT), MOST_ON_SCREEN, request.query).lines(group)
        return Scene(list_title="Prompts", entries=_PromptEntries(groups), title=title, lines=lines)

    def _beside_early(self, run: RunView, late: StepTexts, group: Group, request: SceneRequest) -> list[Cells]:
        """Most RL runs see a prompt once, and then another has to stand in."""
        early = [texts for texts in self._early_texts(run, late.of) if texts.groups] or [late]
        same = ((texts.step, own) for texts in early for own in texts.groups if own[0].prompt == group[0].prompt)
        stand_in = early[0].step, early[0].groups[request.entry % len(early[0].groups)]
        early_step, early_group = next((found for found in same if found[0] < late.step), stand_in)
        note = "" if early_group[0].prompt == group[0].prompt else "  another prompt"
        width = block_width(request.width, 2)

        def side(step: int, own: Group, note: str) -> list[Cells]:
            heading = literal(f" step {step:,} ", "accent-badge") + literal(note, "quiet")
            return [heading, *GroupDrawer(step, width, MOST_ON_SCREEN // 2, request.query).lines(own)]

        return side_by_side([side(early_step, early_group, note), side(late.step, group, "")], width)

    def _early_texts(self, run: RunView, of: SampleSet) -> list[StepTexts]:
        known = {texts.step: texts for texts in self._early if texts.of.name == of.name}
        self._early = []
        for step in of.steps[:_EARLY_STEPS]:
            with suppress(TrainwatchError):
                self._early.append(known.get(step) or texts_at(run, of, step))
        return self._early


class _PromptEntries(Sequence[tuple[str, Cells]]):
    """A step may have thousands of prompts, so only those on screen are masked."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self._groups = groups
        self._masker = Masker()

    def __len__(self) -> int:
        return len(self._groups)

    def __getitem__(self, index: int) -> tuple[str, Cells]:  # type: ignore[override]
        group = self._groups[index]
        turns = group[0].prompt_turns or group[0].completion_turns
        label = self._masker.text(turns[-1].text[:_LONGEST_LABEL]) if turns else ""
        rewards = [sample.reward for sample in group if sample.reward is not None]
        return " ".join(label.split()), literal(number(sum(rewards) / len(rewards)), "accent") if rewards else []
