"""One attempt of a run, as the rules see it: from a start or a resume to the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from trainwatch_core import names
from trainwatch_core.common.arrays import Floats, Growing, Ints, Repeating
from trainwatch_core.runs.keys import ATTEMPT, first_key, step_of
from trainwatch_core.runs.run import Run
from trainwatch_core.runs.series import Series
from trainwatch_core.stability.describe.curve import FEWEST_SAMPLES, OPENING, Curve, Orientation
from trainwatch_core.stability.describe.samples import Samples
from trainwatch_core.stability.describe.windows import centre
from trainwatch_core.stability.settings import Thresholds

_INHERITED = 256  # samples from before a resume
_ATTEMPTS_BACK = 16  # in which those are looked for; a job may die again and again before its next checkpoint
_SPARSE_STEPS = 5  # a sample that stands for as many steps is no single batch
_GUESSING, _ALL_WRONG = 0.12, 0.85  # an accuracy under the one, or an error rate over the other, shows no skill
_SHARE_OF_A_SHORT_RUN = 0.25
_FEWEST_STEPS_TO_LAST, _FEWEST_SAMPLES_TO_LAST = 50, 12  # where the total is unknown


@dataclass
class _Feed:
    """What a curve is fed from. As long as its samples are the series' own, it takes no memory."""

    curve: Curve
    keys: Growing[np.int64]
    values: Growing[np.float64]
    fed: int = 0


@dataclass
class Attempt:
    run: Run
    thresholds: Thresholds
    number: int = 0
    began: int | None = None  # the key of its first sample, unless it is the first attempt
    fresh_start: int = 0  # the attempt that began with an untrained model
    is_over: bool = False  # no more rows are expected
    config: Mapping[str, object] = field(default_factory=dict)
    _logged: dict[Series, Samples] = field(default_factory=dict)
    _feeds: dict[Series, _Feed] = field(default_factory=dict)
    _absent: Series = field(default_factory=Series)
    _pace: _Feed = field(default_factory=lambda: _Feed(Curve(Orientation()), Growing(np.int64), Growing(np.float64)))

    @property
    def roles(self) -> names.Roles:
        return self.run.roles

    @property
    def is_resumed(self) -> bool:
        return self.fresh_start != self.number

    def logged(self, metric: str | None) -> Samples:
        """Its values as they were logged, NaN included. There are none if the run lacks it."""
        return self.samples_of(self._series(metric))

    def samples_of(self, series: Series) -> Samples:
        samples = self._logged.get(series)
        if samples is None:
            samples = self._logged[series] = Samples()
        samples.grow_to(*_of_attempt(series, self.number))
        return samples

    def curve(self, metric: str | None) -> Curve:
        """Its description. After a resume it carries on from the samples that led up to the checkpoint."""
        series = self._series(metric)
        if series not in self._feeds:
            self._feeds[series] = self._open_feed(metric or "", series)
        feed = self._feeds[series]
        keys, values = _of_attempt(series, self.number)
        if feed.fed < len(keys):
            _extend(feed, keys[feed.fed :], values[feed.fed :])
            feed.fed = len(keys)
        return feed.curve

    def _series(self, metric: str | None) -> Series:
        return self.run.series.get(metric or "", self._absent)

    def _open_feed(self, metric: str, series: Series) -> _Feed:
        orientation = Orientation(self.roles.higher_is_better(metric), names.is_perplexity(metric))
        if not self.is_resumed or self.began is None:
            return _Feed(Curve(orientation), Repeating(series.keys), Repeating(series.values))
        opening = orientation.described(_of_attempt(series, self.fresh_start)[1][:FEWEST_SAMPLES])
        start = centre(opening) if len(opening) and np.isfinite(opening).all() else None
        keys, values = self.before_resume(metric)
        feed = _Feed(Curve(orientation, start=start), Growing(np.int64), Growing(np.float64))
        _extend(feed, keys, values)
        feed.curve.inherited = len(feed.curve)
        return feed

    def before_resume(self, metric: str | None) -> tuple[Ints, Floats]:
        """The last samples that were logged before the step at which this attempt resumed."""
        series, step = self._series(metric), step_of(self.began or 0)
        for earlier in range(self.number - 1, self.fresh_start - 1, -1)[:_ATTEMPTS_BACK]:
            keys, values = _of_attempt(series, earlier)
            if stop := int(keys.searchsorted(earlier * ATTEMPT + step)):
                return keys[max(0, stop - _INHERITED) : stop], values[max(0, stop - _INHERITED) : stop]
        return np.empty(0, np.int64), np.empty(0)

    def pace(self, samples: Ints) -> Curve:
        """Seconds a step, from each of these samples of the clock to the next."""
        clock = self.samples_of(self.run.clock)
        feed = self._pace
        if len(new := samples[feed.fed :]) > 1:
            keys, seconds = clock.keys[new], np.diff(clock.values[new])
            _extend(feed, keys[1:][seconds > 0], (seconds / np.diff(keys))[seconds > 0])
            feed.fed = len(samples) - 1
        return feed.curve

    def is_loss(self, metric: str) -> bool:
        is_score = metric == (self.roles.score or "").removeprefix("-")
        return metric in (self.roles.loss, self.roles.val_loss) or (names.measures_like_a_loss(metric) and not is_score)

    def is_reward(self, metric: str) -> bool:
        return metric == self.roles.reward or names.is_reward(metric)

    def is_held_out(self, metric: str) -> bool:
        return metric == self.roles.val_loss or (names.is_validation(metric) and metric != self.roles.loss)

    def percent_since(self, metric: str) -> int | None:
        """The key from which a share is known to be in percent: it, or its twin on other data, was above 1."""
        measure = names.measure_of(metric)
        if measure == "psnr" or not self.roles.higher_is_better(metric):
            return None
        twins = (self.curve(name) for name in self.roles.scores if names.measure_of(name) == measure)
        return min(filter(None, map(_first_above_one, twins)), default=None)

    def shows_no_skill(self, metric: str, level: float) -> bool:
        """Whether a held-out score, at this level of its curve, is what guessing or saying nothing would get."""
        measure = names.measure_of(metric)
        if not self.is_held_out(metric) or self.is_reward(metric) or measure is None:
            return False
        if measure in ("wer", "cer"):
            return any(_ALL_WRONG < level / whole <= 1 for whole in (1, 100))
        whole = 100 if self.percent_since(metric) else 1
        return self.roles.higher_is_better(metric) and 0 <= -level < _GUESSING * whole

    def may_rise(self, loss: str) -> bool:
        """Whether it is the loss of a policy, a value function or a game, which says little about the model.

        Its name tells, or its first values do, or it has been logged as the total of such parts from its first row.
        """
        if self.roles.chosen_kind:
            return self.roles.chosen_kind in ("rl", "gan")
        series = self._series(loss)
        first = series.keys.items.searchsorted(first_key(self.fresh_start))
        keys, opening = series.keys.items[first:], series.values.items[first : first + OPENING]
        changes_sign = np.count_nonzero(np.diff(np.sign(opening[np.isfinite(opening) & (opening != 0)]))) > 1
        if names.may_rise(loss) or changes_sign or not opening[:2].any():
            return True
        parts = (self._series(name) for name in self.roles.rising_losses)
        return names.is_whole_loss(loss) and any(len(part) and part.keys.items[0] <= keys[0] for part in parts)

    def is_sparse(self, samples: Samples) -> bool:
        """Whether each sample stands for an epoch or for many steps."""
        return self.is_by_epoch or (len(samples) > 2 and samples.steps_between(1, 2) >= _SPARSE_STEPS)

    def fewer_if_sparse(self, samples: Samples, count: int) -> int:
        """Such a log may have only a dozen rows."""
        return count // 2 if self.is_sparse(samples) else count

    @property
    def is_by_epoch(self) -> bool:
        """A log whose rows each hold an evaluation is one of epochs, whatever it calls them."""
        rows = self.logged(self.roles.loss).keys[:FEWEST_SAMPLES]
        held_out = [self.roles.val_loss, *filter(self.is_held_out, self.roles.scores)]
        is_evaluated = any(np.array_equal(self.logged(name).keys[:FEWEST_SAMPLES], rows) for name in held_out)
        return self.run.counts_epochs or (len(rows) == FEWEST_SAMPLES and is_evaluated)

    def has_lasted(self, samples: Samples, first: int, last: int) -> bool:
        """Whether that is long enough to give up on a run. Many fine-tunes are over before the usual wait is."""
        steps, total = samples.steps_between(first, last), self.run.total_steps
        if self.is_by_epoch and steps <= last - first:
            return steps >= max(FEWEST_SAMPLES, last // 8)
        if total:
            return steps >= min(self.thresholds.critical_steps, _SHARE_OF_A_SHORT_RUN * total)
        much_of_the_run = max(_FEWEST_STEPS_TO_LAST, _SHARE_OF_A_SHORT_RUN * step_of(samples.key(last)))
        is_much = steps >= much_of_the_run and last - first >= _FEWEST_SAMPLES_TO_LAST
        return is_much or steps >= self.thresholds.critical_steps


def _first_above_one(score: Curve) -> int | None:
    above = score.where("above one", lambda samples: score.values[samples] < -1)
    return max(1, score.key(above[0])) if len(above) else None


def _of_attempt(series: Series, number: int) -> tuple[Ints, Floats]:
    start, stop = series.keys.items.searchsorted([first_key(number), first_key(number + 1)])
    return series.keys.items[start:stop], series.values.items[start:stop]


def _extend(feed: _Feed, keys: Ints, values: Floats) -> None:
    values = feed.curve.orientation.described(values)
    if not (is_finite := np.isfinite(values)).all():
        keys, values = keys[is_finite], values[is_finite]
    feed.keys.extend(keys)
    feed.values.extend(values)
    feed.curve.grow_to(feed.keys.items, feed.values.items)
