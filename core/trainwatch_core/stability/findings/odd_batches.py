"""Batches that the Recorder wrote down for their loss, though no rule took that loss for trouble."""

from trainwatch_core.runs.run import Run
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_STOOD_OUT = Wording("The loss of {value} at {began} stood out, so its batch was kept.")


def find(run: Run) -> list[Finding]:
    losses = {
        note.key: loss
        for note in run.notes
        if note.kind == "batch" and note.fields.get("unusual") is True
        if isinstance(loss := note.fields.get("value"), float)
    }
    return [
        Finding("odd_batch", run.roles.loss, Span(key, key, key + 1), _STOOD_OUT.of(value=loss), "harmless")
        for key, loss in losses.items()
    ]
