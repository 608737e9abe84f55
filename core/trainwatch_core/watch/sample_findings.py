"""Reads a few of an RL run's completions for the judge, and points its alerts to an example."""

import math
import time
from bisect import bisect_right
from dataclasses import replace
from functools import cache

from trainwatch_core import names
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.runs.keys import ATTEMPT, attempt_of, step_of
from trainwatch_core.runs.run import Run
from trainwatch_core.runs.series import Series
from trainwatch_core.samples.items import SampleSet, TextSample
from trainwatch_core.samples.quality import TextQuality, quality_of
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding
from trainwatch_core.stability.findings.degenerate_text import FLAWS, FlawReview
from trainwatch_core.stability.kinds import KINDS
from trainwatch_core.stability.settings import Settings
from trainwatch_core.watch.job_info import JobInfo

_SECONDS_AT_ONCE = 0.05  # while following, so that new rows are not held up
_PAUSE_SECONDS = 2
_EXAMPLE = Wording("For an example, see samples --step {step}.")


class SampleFindings:
    def __init__(self, run: Run, info: JobInfo, settings: Settings) -> None:
        self._is_adaptive = settings.rules == "adaptive"
        self._run = run
        self._info = info
        self._completions: SampleSet | None = None
        self._reviews: list[FlawReview] = []
        self._rests_until = -math.inf

    @property
    def findings(self) -> list[Finding]:
        return [finding for review in self._reviews for finding in review.findings]

    def look(self, now: float, is_live: bool, may_wait: bool) -> None:
        """Unless it `may_wait`, it reads for a moment and goes on at the next call."""
        is_judged = self._is_adaptive and self._run.roles.kind == "rl"
        if not self._info.samples.library.stores or (now < self._rests_until and not may_wait):
            return
        deadline = math.inf if may_wait else time.monotonic() + _SECONDS_AT_ONCE
        while (is_judged or not may_wait) and self._info.samples.probe(now):
            if time.monotonic() > deadline:
                return
        if is_judged and self._info.has_samples and self._review(deadline, is_live):
            self._rests_until = now + _PAUSE_SECONDS

    def _review(self, deadline: float, is_live: bool) -> bool:
        """Returns whether it has caught up."""
        library = self._info.samples.library
        while library.scan():
            if time.monotonic() > deadline:
                return False
        trained_on = (own for own in library.sets() if own.kind == "text" and not names.is_validation(own.name))
        before, self._completions = self._completions, next(trained_on, None)
        if self._completions is None:
            return True
        if before is None or before.name != self._completions.name:
            quality_at = cache(self._quality_at)
            self._reviews = [FlawReview(flaw, quality_at, self._key_of) for flaw in FLAWS]
        steps = self._completions.steps[:-1] if is_live else self._completions.steps  # the last may be half written
        steps = steps[: bisect_right(steps, step_of(self._run.last_key or 0))]  # an earlier run left any beyond
        for review in self._reviews:
            while review.review_next(steps):
                if time.monotonic() > deadline:
                    return False
        return True

    def _quality_at(self, step: int) -> TextQuality | None:
        try:
            samples = self._info.samples.library.read(self._completions, step) if self._completions else []
        except TrainwatchError:
            return None
        return quality_of([sample for sample in samples if isinstance(sample, TextSample)])

    def _key_of(self, step: int) -> int:
        """In the latest attempt that trained the step, as that one wrote its samples last."""
        series = self._run.series.get(self._run.roles.reward or self._run.roles.loss or "")
        keys = (series or Series()).keys.items
        earlier = keys[step_of(keys) <= step]
        return attempt_of(int(earlier[-1])) * ATTEMPT + step if len(earlier) else step

    def with_example(self, alert: Alert) -> Alert:
        """Only the step is told. Samples are private, and an alert may be sent anywhere."""
        if self._completions is None or not KINDS[alert.kind].shows_in_samples:
            return alert
        nearest = self._completions.steps[self._completions.place_nearest(step_of(alert.raised))]
        example = _EXAMPLE.of(step=str(nearest))
        return replace(alert, causes=(*alert.causes, example))
