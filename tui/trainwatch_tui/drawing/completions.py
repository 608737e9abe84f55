"""A prompt with its completions, as the Samples tab and the `samples` command show them."""

import re
from collections.abc import Sequence

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.secrets import Masker
from trainwatch_core.common.text import number, plural
from trainwatch_core.inspection.training_text.turns import Turn
from trainwatch_core.samples.items import TextSample
from trainwatch_core.watch.run_samples import StepTexts
from trainwatch_tui.drawing.text import flow, labelled, literal, plain, spans_inked, stacked
from trainwatch_tui.drawing.turns import TurnDrawer, ink_of

_GAP = literal("   ")


def summary_of(texts: StepTexts) -> str:
    """As in "2 prompts · 8 completions · 38% cut"."""
    count = sum(map(len, texts.groups))
    has_prompts = any(group[0].prompt_turns for group in texts.groups)
    said = (
        [plural(len(texts.groups), "prompt"), plural(count, "completion")] if has_prompts else [plural(count, "text")]
    )
    return " · ".join([*said, *([f"{texts.cut_share:.0%} cut"] if texts.cut_share else [])])


class GroupDrawer:
    def __init__(self, step: int, width: int, most: int | None = None, wanted: str = "") -> None:
        """`most` limits the characters, and what is `wanted` is marked."""
        self._turns = TurnDrawer(most, f"samples --step {step} --json")
        self._width = width
        self._masker = Masker()
        self._wanted = re.compile(re.escape(wanted), re.IGNORECASE) if wanted else None

    def lines(self, group: Sequence[TextSample]) -> list[Cells]:
        prompt = self._conversation(group[0].prompt_turns, has_roles=True)
        has_spread = len({sample.reward for sample in group} - {None}) > 1
        ranks: list[Cells] = [[("▲ best", "strong ok")], [("▼ worst", "strong critical")]] if has_spread else []
        completions = (
            [*self._heading(sample, ranks[place : place + 1]), *self._completion(sample)]
            for place, sample in enumerate(group)
        )
        return stacked(prompt, *completions)

    def _heading(self, sample: TextSample, rank: list[Cells]) -> list[Cells]:
        total = [] if sample.reward is None else [[("reward ", "quiet"), (number(sample.reward), "strong")]]
        parts = [
            literal(f"{name} ", "quiet") + literal(number(value), "accent") for name, value in sample.rewards.items()
        ]
        cut: list[Cells] = [[("✂ cut", "warning")]] if sample.is_cut else []
        return flow([*rank, *total, *parts, *cut], self._width, _GAP)

    def _completion(self, sample: TextSample) -> list[Cells]:
        turns = sample.completion_turns
        if sample.prompt_turns and not turns:
            turns = (Turn("assistant", "", ""),)
        details = self._masker.settings({name: value for name, value in sample.details.items() if name != "advantage"})
        return self._conversation(turns, has_roles=len(turns) > 1) + labelled(details.items(), self._width)

    def _conversation(self, turns: Sequence[Turn], has_roles: bool) -> list[Cells]:
        lines: list[Cells] = []
        for turn in turns:
            text, extras, reasoning = map(self._masker.text, (turn.text, turn.extras, turn.reasoning))
            body = self._turns.body(
                turn._replace(text=text, extras=extras, reasoning=reasoning), ink_of(turn), self._width
            )
            lines += [literal(turn.role[: self._width], f"strong {ink_of(turn)}")] if has_roles else []
            lines += map(self._marked, body)
        return lines

    def _marked(self, line: Cells) -> Cells:
        bar, *rest = line
        found = (
            [(*match.span(), "warning-badge") for match in self._wanted.finditer(plain(rest))] if self._wanted else []
        )
        return [bar, *spans_inked(plain(rest), found)] if found else line
