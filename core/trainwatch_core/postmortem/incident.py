"""One incident as a post-mortem. The Alerts tab and the HTML report both show this."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from trainwatch_core import names
from trainwatch_core.charts.viewport import Span
from trainwatch_core.common.secrets import masked_text
from trainwatch_core.common.text import number, plural
from trainwatch_core.runs.keys import step_of
from trainwatch_core.stability.alerts import Alert, Severity
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.kinds import KINDS
from trainwatch_core.stability.verdict.departures import Departure, departure, rate_rise
from trainwatch_core.stability.verdict.incidents import Incident, headline
from trainwatch_core.watch.views import RunView

_SAMPLES_BEFORE, _SAMPLES_AFTER = 60, 20
_LAYERS_NAMED = 2
_LINES_BEFORE, _LINES_AFTER = 4, 3
_MOST_CHARTS = 3


class Move(NamedTuple):
    key: int
    what: str
    how: str
    severity: Severity | None = None  # of an alert; the rest only led up to one

    @property
    def step(self) -> int:
        return step_of(self.key)


class ConsoleLine(NamedTuple):
    number: int  # from 1
    text: str
    is_the_one: bool


@dataclass(frozen=True)
class Postmortem:
    lead: Alert
    story: list[str]
    span: Span  # in steps
    metrics: list[str]
    moves: list[Move]
    batch: tuple[str, ...]
    batch_step: int
    console: list[ConsoleLine]
    checkpoint_note: str


def story(incident: Incident) -> list[str]:
    """The messages of an incident, each without the causes that an earlier one has named."""
    said: set[Wording] = set()
    messages = []
    for alert in incident.alerts:
        message = alert.message_with(cause for cause in alert.causes if cause.wording not in said)
        messages.append(message.removesuffix(".") + ".")
        said.update(cause.wording for cause in alert.causes)
    return messages


def outcome(alert: Alert, run: RunView) -> str:
    if alert.kind in ("restart", "odd_batch", "no_ending") or (
        alert.kind == "crash" and alert.is_open and run.has_ended
    ):
        return ""
    # A job's last words end its silence, but are no recovery.
    has_died_in_it = alert.kind in ("stall", "hang") and run.state in ("crashed", "stopped") and alert.step == run.step
    if alert.ended is None or has_died_in_it:
        return "never recovered" if run.has_ended else "ongoing"
    is_later_attempt = alert.ended - alert.began != step_of(alert.ended) - alert.step
    is_restarted = is_later_attempt or (alert.kind == "crash" and alert.severity != "info")
    return "ended by a restart" if is_restarted else f"recovered at step {alert.ended_step:,}"


def postmortem(run: RunView, incident: Incident) -> Postmortem:
    lead, roles = headline(incident.alerts), run.roles
    moves = sorted([*_first_signs(run, incident), *map(_move_of, incident.alerts)], key=lambda move: move.key)
    own = lead.metric if lead.metric != roles.overflow else None
    others = [alert.metric for alert in incident.alerts if alert.metric != roles.overflow]
    with_batch = next((alert for alert in incident.alerts if alert.batch), lead)
    return Postmortem(
        lead=lead,
        story=story(incident),
        span=_span(run, moves[0].key, max(alert.raised for alert in incident.alerts)),
        metrics=_charted(run, [*dict.fromkeys(run.present(own, roles.loss, roles.grad_norm, roles.lr, *others))]),
        moves=moves,
        batch=tuple(masked_text(str(item)) for item in with_batch.batch or ()),
        batch_step=with_batch.step,
        console=_console(run, lead),
        checkpoint_note=run.checkpoint_notes.get(incident.number, ""),
    )


def _charted(run: RunView, telling_first: list[str]) -> list[str]:
    return sorted(telling_first[:_MOST_CHARTS], key=run.metric_names.index)


def _span(run: RunView, first: int, last: int) -> Span:
    series = run.loss or next(iter(run.metrics.values()), None)
    if series is None:
        return step_of(first) - 1, step_of(last) + 1
    start, stop = np.searchsorted(series.keys, (first, last)).tolist()
    before, after = max(_SAMPLES_BEFORE, stop - start), max(_SAMPLES_AFTER, (stop - start) // 3)
    steps = step_of(series.keys[max(0, start - before) : stop + after + 1])
    low, high = int(steps.min(initial=step_of(first))), int(steps.max(initial=step_of(last)))
    return low, max(high, low + 1)


def _move_of(alert: Alert) -> Move:
    about = names.short_layer(alert.layer) if alert.metric is None and alert.layer else alert.metric or ""
    meaning = names.classify(about)
    return Move(alert.began, KINDS[alert.kind].label, names.short_layer(meaning.layer or about), alert.severity)


def _first_signs(run: RunView, incident: Incident) -> list[Move]:
    traced = next((alert for alert in incident.alerts if KINDS[alert.kind].traced), None)
    if traced is None:
        return []
    moves = []
    if (rates := run.metrics.get(run.roles.lr or "")) and (rise := rate_rise(rates, traced)):
        moves.append(Move(rise.key, "learning rate", _change(rise)))
    for family in run.families:
        moves += _layer_moves(run, family, replace(traced, causes=(), batch=None))
    norms = run.metrics.get(run.roles.grad_norm or "")
    has_own_alert = any(alert.metric == run.roles.grad_norm for alert in incident.alerts)
    if norms and not has_own_alert and (move := departure(norms, traced)):
        moves.append(Move(move.key, "gradient norm", _change(move)))
    return moves


@lru_cache(maxsize=32)  # the page is drawn again with each key
def _layer_moves(run: RunView, family: str, alert: Alert) -> tuple[Move, ...]:
    falling = family == "attention_entropy" or (family == "grad_norm" and alert.kind == "vanishing_gradients")
    found = ((layer, departure(series, alert, falling)) for layer, series in run.families[family].items())
    moved = sorted(((layer, move) for layer, move in found if move), key=lambda pair: pair[1].key)
    label = names.FAMILY_LABELS[family]
    # Layers that went in the same step as many others say nothing by being named.
    unnamed_from = moved[_LAYERS_NAMED][1].key if len(moved) > _LAYERS_NAMED else np.inf
    named = [(layer, move) for layer, move in moved if move.key < unnamed_from]
    moves = [Move(move.key, names.short_layer(layer), f"{label} {_change(move)}") for layer, move in named]
    if rest := moved[len(named) :]:
        moves.append(Move(rest[0][1].key, plural(len(rest), "more layer" if named else "layer"), label))
    return tuple(moves)


def _change(move: Departure) -> str:
    return f"{number(move.before, 2)} → {number(move.after, 2)}"


def _console(run: RunView, alert: Alert) -> list[ConsoleLine]:
    if (found := run.console_line(alert)) is None:
        return []
    transcript, line = found[0].transcript, found[1]
    numbers = range(max(0, line - _LINES_BEFORE), min(transcript.line_count, line + _LINES_AFTER + 1))
    return [ConsoleLine(number + 1, transcript.line(number), number == line) for number in numbers]
