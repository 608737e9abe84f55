"""Steps that are mostly spent waiting for data, going by the log's own timings."""

from collections.abc import Iterator

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.names.timings import data_time_among, step_time_beside
from trainwatch_core.runs.keys import step_of
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.samples import Samples
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_WINDOW = 24  # samples; a loader with N workers starves once in N steps, so single steps say little
_WINDOWS_OF_A_PAST_EPISODE = 3
_CALM = 4 * _WINDOW
_MOST = 0.5
_IMPOSSIBLE = 1.1  # the two timings do not have the same unit, or the same meaning
_WINDOWS_SUMMED = 40

_WAITS = Wording("{share} of the time goes on waiting for data since {began} ({metric} is {data} of {whole} a step).")


def find(attempt: Attempt) -> Iterator[Finding]:
    metric = data_time_among(attempt.run.series)
    waits = attempt.logged(metric)
    if metric is None or len(waits) < _WINDOW:
        return
    step_times = attempt.logged(step_time_beside(metric, attempt.run.series))
    clock = attempt.samples_of(attempt.run.clock)

    def timings(first: int, last: int) -> tuple[float, float]:
        keys = waits.keys[first : last + 1]
        whole = _at(step_times, keys) if len(step_times) else _paces(clock, keys)
        return _typical(waits.values[first : last + 1], whole, is_each_step=np.median(np.diff(keys)) <= 1)

    def ends_a_starved_window(samples: Ints) -> Mask:
        found: Mask = (samples + 1) % _WINDOW == 0
        pairs = [timings(last + 1 - _WINDOW, last) for last in samples[found].tolist()]
        found[found] = [_MOST * whole < data <= _IMPOSSIBLE * whole for data, whole in pairs]
        return found

    for episode in waits.episodes(waits.where("starved", ends_a_starved_window), calm=_CALM):
        first = episode.first + 1 - _WINDOW
        if not episode.is_over or episode.stop - first >= _WINDOWS_OF_A_PAST_EPISODE * _WINDOW:
            data, whole = timings(max(first, episode.stop - _WINDOWS_SUMMED * _WINDOW), episode.stop - 1)
            evidence = _WAITS.of(share=f"{min(1, data / whole):.0%}", data=data, whole=whole)
            yield Finding("data_wait", metric, waits.span_of(episode._replace(first=first)), evidence)


def _at(samples: Samples, keys: Ints) -> Floats:
    latest: Ints = (samples.keys.searchsorted(keys, "right") - 1).clip(min=0)
    return samples.values[latest]


def _paces(clock: Samples, keys: Ints) -> Floats:
    """The mean time of a step, for each of them."""
    if not len(clock) or keys[-1] == keys[0]:
        return np.zeros(len(keys))
    began, ended = _at(clock, keys[[0, -1]])
    return np.full(len(keys), (ended - began) / (step_of(int(keys[-1])) - step_of(int(keys[0]))))


def _typical(waits: Floats, whole: Floats, is_each_step: bool) -> tuple[float, float]:
    """The wait for the first batch, while workers start, is normal. A log of only some steps overstates such waits."""
    if not is_each_step:
        return float(np.median(waits)), float(np.median(whole))
    others = np.arange(len(waits)) != np.argmax(waits)
    return float(waits[others].mean()), float(whole[others].mean())
