"""When a job last made progress: it logged a step, or printed something new. Saying "retrying" is neither."""

import re
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from trainwatch_core.common.arrays import Floats
from trainwatch_core.runs.keys import attempt_of

if TYPE_CHECKING:
    from trainwatch_core.formats.transcript import Transcript
    from trainwatch_core.watch.job_reader import JobReader

_RETRYING = re.compile(
    r"\bretr(?:y|ies|ying)|reconnect|try(?:ing)? again|\bwaiting\b|timed out|\battempt\W{1,2}\d", re.IGNORECASE
)
_TIMES_AND_ADDRESSES = re.compile(r"\d{4}[-/]\d\d[-/]\d\d|\d{1,3}:\d\d(?::\d\d)?(?:[.,]\d+)?|0x[0-9a-f]+")
_OUR_OWN = "trainwatch-tui: "
_LINES_AT_A_LOOK = 20
_LINES_REMEMBERED = 500
_LONGEST_LONE_GAP = 600  # one long wait, as for a requeued job, does not make long waits normal


class ProgressSigns:
    def __init__(self, now: float) -> None:
        self.last_at = self.stepped_at = now
        self.is_retrying = False  # since then
        self.has_seen_steps = False
        self._steps: object = None
        self._step_at: float | None = None
        self._gaps: list[float] = []  # the two longest between steps that we saw
        self._seen: dict[Transcript, tuple[int, int]] = {}  # its size, and its whole lines
        self._lines: deque[str] = deque(maxlen=_LINES_REMEMBERED)

    def look(self, jobs: Sequence["JobReader"], now: float) -> None:
        readers = [reader for job in jobs for reader in job.readers]
        runs = [watched for job in jobs for watched in job.runs.values()]
        logged = sum(reader.bytes_read for reader in readers if reader.reading.transcript is None)
        steps = [watched.run.last_key for watched in runs if watched.run.last_key is not None], logged
        has_news = [self._has_news(text) for reader in readers if (text := reader.reading.transcript)]
        has_stepped, self._steps = any(steps) and steps != self._steps, steps
        if has_stepped and any(watched.run.last_key != watched.ages.last_key for watched in runs):
            self._note_step(now)
        if has_stepped:
            self.stepped_at = now
        if has_stepped or any(has_news):
            self.last_at, self.is_retrying = now, False

    def _note_step(self, now: float) -> None:
        if self._step_at is not None:
            self._gaps = sorted([*self._gaps, now - self._step_at])[-2:]
        self._step_at, self.has_seen_steps = now, True

    def _has_news(self, transcript: "Transcript") -> bool:
        size, whole_lines = self._seen.get(transcript, (0, 0))
        if transcript.size == size:
            return False
        self._seen[transcript] = transcript.size, transcript.newlines
        has_news = False
        for number in range(max(whole_lines, transcript.line_count - _LINES_AT_A_LOOK), transcript.line_count):
            line = _TIMES_AND_ADDRESSES.sub("", transcript.line(number))
            if _OUR_OWN in line:  # as in Slurm's copy of the output
                continue
            if _RETRYING.search(line):
                self.is_retrying = True
            elif line not in self._lines:
                self._lines.append(line)
                has_news = True
        return has_news

    def longest_normal_gap(self, jobs: Sequence["JobReader"]) -> float:
        """Between two steps, as we saw them come or as the log's own times have it."""
        clocks = [watched.run.clock for job in jobs for watched in job.runs.values()]
        logged = [np.diff(clock.values.items)[np.diff(attempt_of(clock.keys.items)) == 0] for clock in clocks]
        return max(_normal(gaps) for gaps in (np.array(self._gaps), *logged))


def _normal(gaps: Floats) -> float:
    second, longest = np.sort(np.append(gaps, [0.0, 0.0]))[-2:]
    return float(max(second, min(longest, _LONGEST_LONE_GAP)))
