"""What moved first: the learning rate, a layer or a rank. Only what was logged up to the alert is consulted."""

from dataclasses import dataclass, replace

import numpy as np

from trainwatch_core import names
from trainwatch_core.runs.events import Note
from trainwatch_core.runs.keys import attempt_of, first_key
from trainwatch_core.runs.run import Run
from trainwatch_core.runs.series import Series
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.stability.evidence import Evidence, Wording
from trainwatch_core.stability.kinds import KINDS
from trainwatch_core.stability.verdict.departures import departure, lead_up, rate_rise

_MOST_LISTED = 3
_MOST_BATCH_ITEMS = 256
_LEAP, _LEAPS_AMONG = 100, 1024  # times the usual norm; samples
_AGAIN_AND_AGAIN = 3

_RATE_ROSE = Wording(
    "The learning rate had risen from {before} to {after}.",
    "Resume from before it with a lower peak learning rate, or a longer warm-up.",
)
_LEAPT = Wording("Before that the gradient norm had leapt a hundredfold {count:count} times, first at {key:step}.")
_ONE_LAYER = Wording("Gradients went first in {layer}.")
_ONE_LAYER_BEFORE = Wording("Gradients went first in {layer}, at {key:step}.")
_SOME_LAYERS = Wording("Gradients went first in {layers}, all at {key:step}.")
_OUTPUT = Wording(
    "It came out of {layer}.",
    "Resume from before it, and find what let {layer} grow: its learning rate, its weight decay or a missing norm.",
)
_SUDDEN_OUTPUT = Wording(
    "It came out of {layer}.",
    "Look at what {layer} was given: the batch of that step, its weights, and whether it overflows in fp16.",
)
_ALL_LAYERS = Wording("All layers went in the same step.")
_ONE_RANK = Wording("It began on rank {rank}.")
_ALL_RANKS = Wording("All ranks went in the same step.")


@dataclass(frozen=True)
class Cause:
    since: int  # the earliest key at which anything is known to have been wrong
    rate: Evidence | None = None
    leaps: Evidence | None = None
    layer: str | None = None
    layers: Evidence | None = None
    rank: int | None = None
    ranks: Evidence | None = None
    is_observed: bool = False  # a probe saw that layer fail, so nothing that is inferred overrules it
    batch: tuple[object, ...] | None = None

    def told_in(self, alert: Alert) -> Alert:
        return replace(
            alert,
            causes=(*alert.causes, *filter(None, (self.rate, self.layers, self.ranks, self.leaps))),
            layer=alert.layer or self.layer,
            batch=self.batch,
            rank=alert.rank if self.rank is None else self.rank,
        )


def trace_cause(alert: Alert, run: Run) -> Cause:
    cause = Cause(alert.began)
    if not KINDS[alert.kind].traced:
        return cause
    with np.errstate(all="ignore"):
        if run.roles.lr in run.series:
            cause = replace(cause, rate=_learning_rate_rise(run.series[run.roles.lr], alert))
        layers = _gradient_norms(run)
        if departures := _layer_departures(layers, alert):
            layer, evidence = _first_layer(departures, len(layers), alert.began)
            cause = replace(cause, since=min(alert.began, *departures.values()), layer=layer, layers=evidence)
    if alert.kind == "nonfinite" and len(leaps := _leaps_before(run, alert)) >= _AGAIN_AND_AGAIN:
        cause = replace(cause, since=min(cause.since, leaps[0]), leaps=_LEAPT.of(count=len(leaps), key=leaps[0]))
    if alert.kind == "nonfinite" and (layer := _first_nonfinite_output(run, alert)):
        # After a build-up, the batch is not at fault.
        finding = _OUTPUT if cause.since < alert.began else _SUDDEN_OUTPUT
        cause = replace(cause, layer=layer, layers=finding.of(layer=names.short_layer(layer)), is_observed=True)
    if alert.kind == "nonfinite" and run.rank_count > 1:
        rank, ranks = _first_rank(run, alert)
        cause = replace(cause, rank=rank, ranks=ranks)
    return replace(cause, batch=_batch(run, alert, cause.rank))


def _leaps_before(run: Run, alert: Alert) -> list[int]:
    """The keys at which the gradient norm leapt, and came down again."""
    norms = run.series.get(run.roles.grad_norm or "")
    if not norms:
        return []
    keys, values, began = lead_up(norms.view(), alert, _LEAPS_AMONG)
    keys, values = keys[:began][np.isfinite(values[:began])], values[:began][np.isfinite(values[:began])]
    is_high = values > _LEAP * np.quantile(values, 0.25) if len(values) else np.empty(0, bool)
    return [int(key) for key in keys[1:][is_high[1:] & ~is_high[:-1]]]


def _first_nonfinite_output(run: Run, alert: Alert) -> str | None:
    """Gradient norms cannot tell this, as a NaN loss reaches every layer's gradient."""
    return next((str(note.fields["layer"]) for note in _notes_of(run, alert, "nonfinite_output")), None)


def _notes_of(run: Run, alert: Alert, kind: str) -> list[Note]:
    """Those of the row at which the alert began, in order. A trainer's row may stand for all steps since the last."""
    keys = run.series.get(alert.metric or "", Series()).keys.items
    place = int(np.searchsorted(keys, alert.began))
    after = max(int(keys[place - 1]) if place else -1, first_key(attempt_of(alert.began)) - 1)
    notes = (note for note in run.notes if note.kind == kind and after < note.key <= alert.began)
    return sorted(notes, key=lambda note: note.key)


def _batch(run: Run, alert: Alert, rank: int | None) -> tuple[object, ...] | None:
    """What the Recorder was told of the step at which the alert began. Only ranks that saw trouble have written it."""
    notes = _notes_of(run, alert, "batch")
    worst = max(notes, key=_oddness, default=None)
    notes = [note for note in notes if worst and note.key == worst.key]
    notes = [note for note in notes if note.rank == rank] or notes
    items = [item for note in notes if isinstance(told := note.fields["items"], list) for item in told]
    return tuple(items[:_MOST_BATCH_ITEMS]) if notes else None


def _oddness(batch: Note) -> tuple[bool, float]:
    loss = batch.fields.get("value")
    return batch.fields.get("unusual") is True, loss if isinstance(loss, float) and np.isfinite(loss) else np.inf


def _learning_rate_rise(rates: Series, alert: Alert) -> Evidence | None:
    rise = rate_rise(rates.view(), alert)
    return _RATE_ROSE.of(before=rise.before, after=rise.after) if rise else None


def _gradient_norms(run: Run) -> dict[str, Series]:
    meanings = ((names.classify(name), series) for name, series in run.series.items())
    return {meaning.layer or "": series for meaning, series in meanings if meaning.family == "grad_norm"}


def _layer_departures(layers: dict[str, Series], alert: Alert) -> dict[str, int]:
    """The key since which each layer has been outside its own normal range, for those that are."""
    is_falling = alert.kind == "vanishing_gradients"
    found = {layer: departure(series.view(), alert, is_falling) for layer, series in layers.items()}
    return {layer: move.key for layer, move in found.items() if move}


def _first_layer(departures: dict[str, int], layer_count: int, began: int) -> tuple[str | None, Evidence]:
    first = min(departures.values())
    leaders = [layer for layer, key in departures.items() if key == first]
    short = [names.short_layer(layer) for layer in leaders]
    if len(leaders) == 1:
        return leaders[0], (_ONE_LAYER_BEFORE if first <= began else _ONE_LAYER).of(layer=short[0], key=first)
    if len(leaders) == layer_count:
        return None, _ALL_LAYERS.of()
    listed = ", ".join(short) if len(leaders) <= _MOST_LISTED else f"{len(leaders)} of {layer_count} layers"
    return None, _SOME_LAYERS.of(layers=listed, key=first)


def _first_rank(run: Run, alert: Alert) -> tuple[int | None, Evidence | None]:
    def went_bad(metric: str | None) -> dict[int, int]:
        keys, _, _ = lead_up(run.series.get(metric or "", Series()).view(), alert, 2)
        return run.first_nonfinite(metric, int(keys[0]), alert.raised) if len(keys) else {}

    # Gradients are averaged over ranks, so it is the loss that tells which one began.
    bad = went_bad(run.roles.loss) or went_bad(alert.metric)
    earliest = min(bad.values(), default=0)
    leaders = [rank for rank, key in bad.items() if key == earliest]
    if len(leaders) == 1:
        return leaders[0], _ONE_RANK.of()
    return None, _ALL_RANKS.of() if len(leaders) == run.rank_count else None
