"""How a run stands against an earlier one at the same step, or at the same count of tokens or samples.

The run is cut into blocks at fixed sample indices, so what was said of a block stays true as the run grows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trainwatch_core import names
from trainwatch_core.common.arrays import Floats, Ints
from trainwatch_core.common.text import count, number
from trainwatch_core.runs.keys import step_of
from trainwatch_core.runs.series import SeriesView
from trainwatch_core.runs.surviving import surviving
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import at_step
from trainwatch_core.stability.finding import Finding

_SMALLEST_TRAINING_BLOCK = 8  # a validation loss is already a mean of many batches, so its blocks start at one point
_BLOCKS_OF_EACH_SIZE = 16  # then the size doubles
_SAMPLES_IN_A_BLOCK = 32
_BLOCKS_FOR_NOISE = 7
_BLOCKS_TO_WARN = 3
_BLOCKS_TO_RECOVER = 2
_FEWEST_EVALUATIONS = 5

_STANDARD_ERRORS = 2.5  # two, of a median
_SHARE_OF_JITTER = 0.5
# One pair of runs cannot show how much seeds differ. These shares of the baseline's level and range stand in for that.
_SHARE_OF_LEVEL = 0.02
_SHARE_OF_LOSS_RANGE = 0.005
_SHARE_OF_REWARD_RANGE = 0.1
# Where a curve is steep a short delay is a large gap, so the run must also trail the baseline at this share of its x.
_HEAD_START = 0.8
_BLOCKS_OF_A_SHORT_DELAY = 8  # a gap that outlasts them counts, however steep the curve
_MEDIAN_STEP_IN_SIGMAS = 0.954  # of the difference between two normal samples


class Measured(Protocol):
    @property
    def metrics(self) -> Mapping[str, SeriesView]: ...

    @property
    def roles(self) -> names.Roles: ...


@dataclass(frozen=True)
class BaselineGap:
    """As of the last whole block that both runs have reached."""

    metric: str
    gap: float  # above 0 is behind, whichever way the metric improves
    noise: float
    place: str  # "step 400", or "9.83M tokens"
    findings: tuple[Finding, ...]

    @property
    def verdict(self) -> Literal["ahead", "level", "behind"]:
        if abs(self.gap) <= self.noise:
            return "level"
        return "behind" if self.gap > 0 else "ahead"

    @property
    def words(self) -> str:
        amount = number(abs(self.gap), 2)
        relation = {"behind": f"{amount} behind", "ahead": f"{amount} ahead of", "level": "level with"}[self.verdict]
        return f"{self.metric} is {relation} the baseline at {self.place}"


class _Blocks(NamedTuple):
    first_keys: Ints
    last_keys: Ints
    x: Floats  # at the last key
    gap: Floats
    gap_with_head_start: Floats
    noise: Floats


def gap_to_baseline(run: Measured, baseline: Measured, x_key: str | None = None) -> BaselineGap | None:
    """Judged on the reward in RL, and else on the validation loss, or on the training loss until there is enough of it.

    None while the runs have too little in common to compare.
    """
    x_names = [names.find(x_key, side.metrics) if x_key else None for side in (run, baseline)]
    if x_key and not all(x_names):
        return None
    x, baseline_x = run.metrics.get(x_names[0] or ""), baseline.metrics.get(x_names[1] or "")
    for role in ("reward",) if run.roles.kind == "rl" else ("val_loss", "loss"):
        metric = getattr(run.roles, role)
        ours, theirs = run.metrics.get(metric), baseline.metrics.get(getattr(baseline.roles, role))
        if ours is None or theirs is None:
            continue
        blocks = _compare(ours, x, _curve(theirs, baseline_x), role)
        is_last_choice = role != "val_loss" or not (run.roles.loss and baseline.roles.loss)
        if blocks and (is_last_choice or len(blocks.gap) >= _FEWEST_EVALUATIONS):
            return _gap(metric, blocks, x_names[0])
    return None


def _x_at(keys: Ints, x: SeriesView | None) -> Floats:
    if x is None:
        return step_of(keys).astype(np.float64)
    x_keys, values = surviving(x)
    after = np.searchsorted(x_keys, keys).clip(max=len(x_keys) - 1)
    before = np.maximum(after - 1, 0)
    start, stop = step_of(x_keys[before]), step_of(x_keys[after])
    share = ((step_of(keys) - start) / np.maximum(stop - start, 1)).clip(0, 1)
    return np.asarray(values[before] + share * (values[after] - values[before]))


@lru_cache(maxsize=4)  # the baseline is the same from one call to the next
def _curve(series: SeriesView, x: SeriesView | None) -> tuple[Floats, Floats]:
    keys, values = surviving(series)
    with np.errstate(all="ignore"):
        places = _x_at(keys, x)
    known = np.isfinite(values) & np.isfinite(places)
    return np.maximum.accumulate(places[known]), values[known]


def _block_samples(length: int, smallest: int) -> tuple[Ints, Ints]:
    """A row of evenly spread indices for each whole block, and how many different indices each row has."""
    doublings = np.arange(length.bit_length() + 1).repeat(_BLOCKS_OF_EACH_SIZE)
    sizes = smallest * 2**doublings
    sizes = sizes[np.cumsum(sizes) <= length]
    starts = np.cumsum(sizes) - sizes
    offsets = (np.arange(1, _SAMPLES_IN_A_BLOCK + 1) * sizes[:, None] - 1) // _SAMPLES_IN_A_BLOCK
    return starts[:, None] + offsets, np.minimum(sizes, _SAMPLES_IN_A_BLOCK)


@np.errstate(all="ignore")
def _compare(series: SeriesView, x: SeriesView | None, baseline: tuple[Floats, Floats], role: str) -> _Blocks | None:
    keys, values = surviving(series)
    if series.nonfinite:
        keys, values = keys[np.isfinite(values)], values[np.isfinite(values)]
    baseline_x, baseline_values = baseline
    if len(baseline_x) < 2:
        return None
    samples, sample_counts = _block_samples(len(values), 1 if role == "val_loss" else _SMALLEST_TRAINING_BLOCK)
    places = _x_at(keys[samples], x)
    shared = ((places >= baseline_x[0]) & (places <= baseline_x[-1])).mean(axis=1) > 0.5
    samples, sample_counts, places = samples[shared], sample_counts[shared], places[shared]
    if not len(samples):
        return None

    sign = -1 if role == "reward" else 1
    theirs = np.interp(places, baseline_x, baseline_values)
    gaps = values[samples] - theirs
    previous = np.maximum(samples - 1, 0)
    previous_gaps = values[previous] - np.interp(_x_at(keys[previous], x), baseline_x, baseline_values)
    jitter = _trailing_median(np.median(np.abs(gaps - previous_gaps), axis=1)) / _MEDIAN_STEP_IN_SIGMAS

    level = np.median(theirs, axis=1)
    travelled = np.maximum.accumulate(level) - np.minimum.accumulate(level)
    floors = (
        jitter * np.maximum(_STANDARD_ERRORS / np.sqrt(sample_counts), _SHARE_OF_JITTER),
        np.abs(level) * _SHARE_OF_LEVEL,
        travelled * (_SHARE_OF_REWARD_RANGE if role == "reward" else _SHARE_OF_LOSS_RANGE),
    )
    earlier = np.interp(places * _HEAD_START, baseline_x, baseline_values)
    return _Blocks(
        first_keys=keys[samples[:, 0]],
        last_keys=keys[samples[:, -1]],
        x=places[:, -1],
        gap=sign * np.median(gaps, axis=1),
        gap_with_head_start=sign * np.median(values[samples] - earlier, axis=1),
        noise=np.maximum.reduce(floors),
    )


def _trailing_median(values: Floats) -> Floats:
    padded = np.concatenate((np.full(_BLOCKS_FOR_NOISE - 1, np.nan), values))
    return np.asarray(np.nanmedian(sliding_window_view(padded, _BLOCKS_FOR_NOISE), axis=1))


def _gap(metric: str, blocks: _Blocks, x_name: str | None) -> BaselineGap:
    def at(block: int) -> BaselineGap:
        place = f"{_amount(blocks.x[block])} {x_name}" if x_name else at_step(int(blocks.last_keys[block]))
        recent = slice(max(0, block + 1 - _BLOCKS_TO_WARN), block + 1)
        return BaselineGap(
            metric, float(np.median(blocks.gap[recent])), float(np.median(blocks.noise[recent])), place, ()
        )

    findings = []
    last = len(blocks.gap) - 1
    for first, recovered in _spells_behind(blocks):
        raised = first + _BLOCKS_TO_WARN - 1
        began, raised_key = int(blocks.first_keys[first]), int(blocks.last_keys[raised])
        shown = at(last) if recovered is None and at(last).verdict == "behind" else at(raised)
        summary = f"{shown.words}, and fell behind at {at_step(began)}. Noise explains {number(shown.noise, 2)}."
        finding = Finding("behind_baseline", metric, Span(began, raised_key), summary)
        if recovered is not None:  # a run that caught up did not stay behind, so it leaves only a note
            finding = replace(
                finding, effect="harmless", span=Span(began, raised_key, int(blocks.last_keys[recovered]))
            )
        findings.append(finding)
    return replace(at(last), findings=tuple(findings))


def _amount(x: float) -> str:
    return count(x) if x >= 100 else number(x)


def _spells_behind(blocks: _Blocks) -> list[tuple[int, int | None]]:
    """The block at which each began, and that at which the run had caught up, if it did."""
    trails = blocks.gap > blocks.noise
    has_long_trailed = np.convolve(trails, np.ones(_BLOCKS_OF_A_SHORT_DELAY))[: len(trails)] == _BLOCKS_OF_A_SHORT_DELAY
    is_behind = has_long_trailed | (trails & (blocks.gap_with_head_start > 0))
    has_caught_up = blocks.gap <= blocks.noise / 2
    spells: list[tuple[int, int | None]] = []
    first, streak = None, 0
    for block in range(len(is_behind)):
        is_turning = is_behind[block] if first is None else has_caught_up[block]
        streak = streak + 1 if is_turning else 0
        if first is None and streak == _BLOCKS_TO_WARN:
            first, streak = block + 1 - _BLOCKS_TO_WARN, 0
        elif first is not None and streak == _BLOCKS_TO_RECOVER:
            spells.append((first, block))
            first, streak = None, 0
    return spells if first is None else [*spells, (first, None)]
