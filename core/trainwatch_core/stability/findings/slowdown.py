"""Steps that take much longer than they used to, going by the times in the log."""

from collections.abc import Iterator

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import FEWEST_SAMPLES
from trainwatch_core.stability.describe.samples import Episode
from trainwatch_core.stability.describe.windows import centre
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_SPAN_SECONDS = 5  # the pace is taken over such spans, so that coarse timestamps and single slow steps even out
_SUSTAINED = 6

_SLOWER = Wording("Steps take {factor:rough}× as long since {began} ({usual} s → {now} s).")


def find(attempt: Attempt) -> Iterator[Finding]:
    clock, factor = attempt.samples_of(attempt.run.clock), attempt.thresholds.slowdown_factor

    def opens_a_span(samples: Ints) -> Mask:
        is_later: Mask = clock.values[samples] // _SPAN_SECONDS != clock.values[samples - 1] // _SPAN_SECONDS
        is_later[samples == 0] = True
        return is_later

    def is_slow(samples: Ints) -> Mask:
        return (samples >= _SUSTAINED) & (pace.values[samples] > factor * pace.level_before(samples // 2))

    def is_calm(episode: Episode, seconds: Floats) -> Mask:
        return seconds <= pace.usual_at(episode.first // 2) * (1 + factor) / 2

    pace = attempt.pace(clock.where("spans", opens_a_span))
    for episode in pace.until_calm(pace.episodes(pace.where("slow", is_slow), _SUSTAINED), is_calm, FEWEST_SAMPLES):
        latest = episode.raised + 1 if episode.is_over else len(pace)
        usual, now = pace.usual_at(episode.first // 2), centre(pace.values[latest - _SUSTAINED : latest])
        yield Finding("slowdown", None, pace.span_of(episode), _SLOWER.of(factor=now / usual, usual=usual, now=now))
