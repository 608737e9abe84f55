"""One sample of each kind, and a set of them over the steps of a run."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from trainwatch_core.common.arrays import Floats
from trainwatch_core.inspection.training_text.turns import Turn

SampleKind = Literal["text", "images", "histogram"]


@dataclass(frozen=True)
class TextSample:
    """Its texts are as they were logged. Whatever shows them must mask secrets."""

    prompt_turns: tuple[Turn, ...]
    completion_turns: tuple[Turn, ...]
    reward: float | None = None
    rewards: Mapping[str, float] = field(default_factory=dict)  # the parts
    is_cut: bool | None = None  # at the length limit; None where nothing tells
    details: Mapping[str, str] = field(default_factory=dict)  # the other columns, such as the expected answer

    @property
    def prompt(self) -> str:
        return _as_text(self.prompt_turns)

    @property
    def completion(self) -> str:
        return _as_text(self.completion_turns)

    def mentions(self, query: str) -> bool:
        return not query or any(query.casefold() in text.casefold() for text in (self.prompt, self.completion))


@dataclass(frozen=True)
class ImageSample:
    slot: int  # the same for one prompt at every step
    caption: str
    load: Callable[[], bytes]  # still encoded; raises TrainwatchError


@dataclass(frozen=True, eq=False)
class Histogram:
    edges: Floats  # one more than the counts
    counts: Floats


Sample = TextSample | ImageSample | Histogram


@dataclass(frozen=True)
class SampleSet:
    """All that was logged under one name."""

    kind: SampleKind
    name: str
    steps: tuple[int, ...]  # ascending, and never empty
    counts_epochs: bool = False

    def place_nearest(self, step: float | None) -> int:
        """The index of the nearest step, or of the latest for None."""
        if step is None:
            return len(self.steps) - 1
        after = min(bisect_left(self.steps, step), len(self.steps) - 1)
        return min((max(0, after - 1), after), key=lambda place: abs(self.steps[place] - step))


def grouped(samples: Iterable[TextSample]) -> list[list[TextSample]]:
    """By prompt, as some trainers shuffle their rows. In a group the best comes first, and the worst second."""
    groups: dict[str, list[TextSample]] = {}
    for sample in samples:
        groups.setdefault(sample.prompt, []).append(sample)
    return [_best_and_worst_first(group) for group in groups.values()]


def _best_and_worst_first(group: list[TextSample]) -> list[TextSample]:
    scored = sorted((sample for sample in group if sample.reward is not None), key=lambda sample: -(sample.reward or 0))
    unscored = [sample for sample in group if sample.reward is None]
    return [*scored[:1], *scored[1:][-1:], *scored[1:-1], *unscored]


def _as_text(turns: tuple[Turn, ...]) -> str:
    """A single turn needs no role."""
    texts = ["\n".join(filter(None, (turn.reasoning, turn.text, turn.extras))) for turn in turns]
    if len(turns) == 1:
        return texts[0]
    return "\n\n".join(f"{turn.role}: {text}" for turn, text in zip(turns, texts, strict=True))
