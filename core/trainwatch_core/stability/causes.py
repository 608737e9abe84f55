"""What moved first: the learning rate, a layer or a rank. Only what was logged up to the alert is consulted."""

from dataclasses import replace

import numpy as np

from trainwatch_core import names
from trainwatch_core.arrays import Floats, Ints
from trainwatch_core.runs.keys import attempt_of, first_key
from trainwatch_core.runs.run import Run
from trainwatch_core.runs.series import Series
from trainwatch_core.stability.alerts import Alert, at_step
from trainwatch_core.text import number

BLOW_UPS = frozenset({"nonfinite", "loss_spike", "divergence", "exploding_gradients", "vanishing_gradients"})
_LOOK_BACK = 256
_LEAD_UP = 32
_LAYER_RATIO = 3.0


def _between(series: Series, alert: Alert, back: int) -> tuple[Ints, Floats, int]:
    """Samples from `back` before the alert began until it was raised, and the place at which it began."""
    keys = series.keys.items
    opening, began, stop = np.searchsorted(keys, [first_key(attempt_of(alert.began)), alert.began, alert.raised + 1])
    start = max(opening, began - back)
    return keys[start:stop], series.values.items[start:stop], int(began - start)


def explain(alert: Alert, run: Run) -> tuple[Alert, int]:
    """The alert with its likely origin, and the earliest key at which anything is known to have been wrong."""
    if alert.kind not in BLOW_UPS:
        return alert, alert.began
    sentences, since = [alert.message], alert.began
    with np.errstate(all="ignore"):
        if run.roles.lr in run.series and (rise := _learning_rate_rise(run.series[run.roles.lr], alert)):
            sentences.append(rise)
        if departures := _layer_departures(run, alert):
            since = min(since, *departures.values())
            layer, words = _first_layer(departures, sum(name.startswith(names.LAYER_PREFIX) for name in run.series))
            alert = replace(alert, layer=layer)
            sentences.append(words)
    if alert.kind == "nonfinite" and len(run.measuring) > 1:
        rank, words = _first_rank(run, alert)
        alert = replace(alert, rank=rank)
        sentences.append(words)
    return replace(alert, message=" ".join(filter(None, sentences))), since


def _learning_rate_rise(rates: Series, alert: Alert) -> str | None:
    _, values, began = _between(rates, alert, 2 * _LEAD_UP)
    if len(values) < 2 or not 0 < 1.5 * values[0] < values[: began + 1].max():
        return None
    return f"The learning rate had risen from {number(values[0])} to {number(values[: began + 1].max())}."


def _layer_departures(run: Run, alert: Alert) -> dict[str, int]:
    """The key since which each layer has been outside its own normal range, for those that are."""
    departures = {}
    for name, series in run.series.items():
        if not name.startswith(names.LAYER_PREFIX):
            continue
        keys, values, began = _between(series, alert, _LOOK_BACK)
        logs = np.log(values)
        calm = logs[: max(began - _LEAD_UP, began // 2)][-96:]
        calm = calm[np.isfinite(calm)]
        strange = ~np.isfinite(values)
        if len(calm) >= 4:
            centre = np.median(calm)
            allowed = max(np.log(_LAYER_RATIO), 6 * 1.48 * np.median(np.abs(calm - centre)))
            strange |= (centre - logs if alert.kind == "vanishing_gradients" else logs - centre) > allowed
        # The stretch that leads up to the alert and is mostly strange, so that one odd step long before is ignored.
        tally = np.cumsum(np.where(strange, 2, -1)[::-1])
        if len(tally) and tally.max() > 0:
            departures[name.removeprefix(names.LAYER_PREFIX)] = int(keys[len(keys) - 1 - int(np.argmax(tally))])
    return departures


def _first_layer(departures: dict[str, int], layer_count: int) -> tuple[str | None, str]:
    first = min(departures.values())
    leaders = [layer for layer, key in departures.items() if key == first]
    if len(leaders) == 1:
        return leaders[0], f"Gradients went first in {leaders[0]}, at {at_step(first)}."
    if len(leaders) == layer_count:
        return None, "All layers went in the same step."
    listed = ", ".join(leaders) if len(leaders) <= 3 else f"{len(leaders)} of {layer_count} layers"
    return None, f"Gradients went first in {listed}, all at {at_step(first)}."


def _first_rank(run: Run, alert: Alert) -> tuple[int | None, str]:
    def went_bad(metric: str | None) -> dict[int, int]:
        found = {}
        for rank, track in run.measuring.items():
            if metric in track.series:
                keys, values, _ = _between(track.series[metric], alert, 2)
                if not (finite := np.isfinite(values)).all():
                    found[rank] = int(keys[np.argmin(finite)])
        return found

    # Gradients are averaged over ranks, so it is the loss that tells which one began.
    bad = went_bad(run.roles.loss) or went_bad(alert.metric)
    leaders = [rank for rank, key in bad.items() if key == min(bad.values())]
    if len(leaders) == 1:
        return leaders[0], f"It began on rank {leaders[0]}."
    return None, "All ranks went in the same step." if len(leaders) == len(run.measuring) else ""
