"""A rank that has fallen silent while the others go on."""

import numpy as np

from trainwatch_core.runs.keys import attempt_of
from trainwatch_core.runs.run import Run
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_SILENT_FOR = 20  # rows that the others have logged since
_MOST_SILENT_NAMED = 8

_SILENT = Wording(
    "Rank {rank} fell silent after {began}, while the others went on.",
    "Look at rank {rank}: whether its process lives, and whether it can still write its log.",
)


def find(run: Run, quiet: set[int]) -> list[Finding]:
    """Those of the `quiet` ranks that stopped while the others went on."""
    losses = run.series.get(run.roles.loss or "")
    findings = []
    for rank in (run.ranks[number] for number in sorted(quiet) if number not in run.endings.current):
        latest = run.metrics.latest(run.roles.loss, rank.slot)
        if not losses or not latest or attempt_of(last := latest[0]) != run.attempt:
            continue
        usual_gap = last - rank.key_before if rank.key_before is not None and rank.key_before < last else 0
        since = int(np.searchsorted(losses.keys.items, last + 2 * usual_gap, "right"))
        if len(losses) - since >= _SILENT_FOR:
            raised = int(losses.keys.items[since + _SILENT_FOR - 1])
            number = -1 - rank.number  # apart from the stalls of the whole run
            findings.append(Finding("stall", None, Span(last, raised), _SILENT.of(), rank=rank.number, number=number))
    return findings[:_MOST_SILENT_NAMED]
