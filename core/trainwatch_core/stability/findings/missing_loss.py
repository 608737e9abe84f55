"""A loss that is no longer in the rows, though they go on. pandas writes NaN as an empty cell, and orjson as null."""

import numpy as np

from trainwatch_core.runs.keys import attempt_of
from trainwatch_core.runs.run import Run
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_MISSING_ROWS = 5
_ROWS_COMPARED = 64
_MISSING = Wording("{metric} has no value from {began} on, which is how some writers save NaN.")


def find(run: Run) -> list[Finding]:
    loss = run.series.get(run.roles.loss or "")
    if not loss or len(loss) < _MISSING_ROWS:
        return []
    by_rank = run.metrics.by_rank.get(run.roles.loss or "")
    if by_rank and by_rank.last_keys.max() > loss.last_key:  # the merged loss only waits for a rank
        return []
    # Its companions are the metrics that have always been logged with it, or else the bare steps.
    recent = slice(max(0, len(loss) - _ROWS_COMPARED), len(loss))
    longer = (series.keys.items for series in run.series.values() if len(series) >= len(loss) + _MISSING_ROWS)
    companions = (keys[len(loss) :] for keys in longer if np.array_equal(keys[recent], loss.keys.items[recent]))
    went_on = next(companions, run.empty_steps.keys.items)
    went_on = went_on[np.searchsorted(went_on, loss.last_key, "right") :]
    if len(went_on) < _MISSING_ROWS or attempt_of(int(went_on[-1])) != attempt_of(loss.last_key):
        return []
    began, raised = int(went_on[0]), int(went_on[_MISSING_ROWS - 1])
    return [Finding("nonfinite", run.roles.loss, Span(began, raised), _MISSING.of())]
