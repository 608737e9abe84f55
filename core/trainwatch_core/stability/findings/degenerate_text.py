"""Completions that repeat themselves, or are all the same. Only their text shows that.

Reading is costly, so each of the first steps is reviewed, and later ones ever more seldom. A review that finds a change
reads the steps after it to confirm that. Which steps are read depends on those before them alone.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from trainwatch_core.samples.quality import TextQuality
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Evidence, Wording
from trainwatch_core.stability.finding import Finding

_REVIEWS_TO_A_DOUBLING = 8
_TO_CONFIRM, _MOST_TO_CONFIRM = 3, 24  # steps
_MOST_REPEAT, _FEW_REPEAT = 0.6, 0.25
_NEARLY_ALL, _SOME = 0.9, 0.5
_PROMPTS_FOR_A_LONG_TEXT, _PROMPTS_FOR_A_SHORT_ONE = 2, 20

_REPEAT = Wording("{share:.0%} of the completions repeat themselves, since about {began}.")
_ONE_ANSWER = Wording("Different prompts all get the same completion, since about {began}.")
_NO_VARIETY = Wording("All completions of a prompt are the same text, since about {began}.")

Window = Sequence[TextQuality]


@dataclass(frozen=True)
class Flaw:
    kind: str
    shown_in: Callable[[Window], Evidence | None]  # whether it holds of all these steps
    is_certain: Callable[[Window], bool]
    is_absent: Callable[[TextQuality], bool]


def _repetition(window: Window) -> Evidence | None:
    share = min(step.repeating_share for step in window)
    return _REPEAT.of(share=window[-1].repeating_share) if share >= _MOST_REPEAT else None


def _sameness(window: Window) -> Evidence | None:
    is_one_text = all(step.commonest == window[0].commonest and step.commonest_share >= _NEARLY_ALL for step in window)
    if is_one_text and len(_prompts_in(window)) > 1:
        return _ONE_ANSWER.of()
    if all(step.identical_share >= _NEARLY_ALL for step in window):
        return _NO_VARIETY.of()
    return _ONE_ANSWER.of() if is_one_text else None  # not yet certain


def _is_sameness_certain(window: Window) -> bool:
    """A few prompts may well share a short answer, such as "yes"."""
    needed = _PROMPTS_FOR_A_LONG_TEXT if window[0].is_commonest_long else _PROMPTS_FOR_A_SHORT_ONE
    return len(_prompts_in(window)) >= needed or all(step.identical_share >= _NEARLY_ALL for step in window)


def _prompts_in(window: Window) -> frozenset[int]:
    return frozenset().union(*(step.prompts for step in window))


FLAWS = (
    Flaw("repetition", _repetition, lambda _: True, lambda step: step.repeating_share < _FEW_REPEAT),
    Flaw(
        "identical_completions",
        _sameness,
        _is_sameness_certain,
        lambda step: step.identical_share < _SOME and step.commonest_share < _NEARLY_ALL,
    ),
)


class FlawReview:
    def __init__(self, flaw: Flaw, quality_at: Callable[[int], TextQuality | None], key_of: Callable[[int], int]):
        self.findings: list[Finding] = []
        self._flaw = flaw
        self._quality_at = quality_at
        self._key_of = key_of
        self._reviewed_step: int | None = None

    def review_next(self, steps: Sequence[int]) -> bool:
        """`steps` are all that have samples. Returns False if the next review needs more of them."""
        first = 0 if self._reviewed_step is None else _next_review(bisect_left(steps, self._reviewed_step))
        is_open = bool(self.findings) and self.findings[-1].span.ended is None
        window: list[TextQuality] = []
        for step, quality in self._from(steps, first):
            window += [quality] if quality else []
            if quality is None or not (self._flaw.is_absent(quality) if is_open else self._flaw.shown_in(window)):
                break
            if len(window) >= _TO_CONFIRM and (is_open or self._flaw.is_certain(window)):
                self._end(steps[first]) if is_open else self._begin(window, steps[first], step, first == 0)
                break
            if len(window) == _MOST_TO_CONFIRM:
                break
        else:
            return False
        self._reviewed_step = steps[first]
        return True

    def _from(self, steps: Sequence[int], first: int) -> Iterator[tuple[int, TextQuality | None]]:
        return ((step, self._quality_at(step)) for step in steps[first : first + _MOST_TO_CONFIRM])

    def _begin(self, window: Window, began: int, raised: int, is_from_the_start: bool) -> None:
        """Text that is regular from the first step may be what the task asks for, such as a grid."""
        is_the_task = is_from_the_start and self._flaw.kind == "repetition"
        span, evidence = Span(self._key_of(began), self._key_of(raised)), self._flaw.shown_in(window) or ""
        self.findings.append(Finding(self._flaw.kind, None, span, evidence, "harmless" if is_the_task else "real"))

    def _end(self, step: int) -> None:
        last = self.findings[-1]
        self.findings[-1] = replace(last, span=last.span._replace(ended=self._key_of(step)))


def _next_review(place: int) -> int:
    stride = 1 << max(0, (place // _REVIEWS_TO_A_DOUBLING).bit_length() - 1)
    return (place // stride + 1) * stride
