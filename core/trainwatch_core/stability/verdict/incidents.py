"""Groups the alerts that tell one story."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trainwatch_core import names
from trainwatch_core.common.arrays import Ints
from trainwatch_core.runs.keys import attempt_of
from trainwatch_core.stability.alerts import RANK_OF, Alert, Severity
from trainwatch_core.stability.kinds import KINDS

_NEARBY_SAMPLES = 20
_MAY_ECHO = ("odd_batch", "overflow_skip", "divergence")
_PLACE_OF = {kind: place for place, kind in enumerate(KINDS)}


@dataclass(frozen=True)
class Incident:
    number: int
    alerts: tuple[Alert, ...]

    @property
    def is_open(self) -> bool:
        return any(alert.is_open for alert in self.alerts)

    @property
    def severity(self) -> Severity:
        return headline(self.alerts).severity


def headline(alerts: Sequence[Alert]) -> Alert:
    """The alert that says most about how things stand."""

    def weight(alert: Alert) -> tuple[int, int, bool]:
        return RANK_OF[alert.severity], -_PLACE_OF[alert.kind], names.is_loss(alert.metric or "")

    return max(alerts, key=weight)


def without_echoes(alerts: list[Alert]) -> list[Alert]:
    """Leaves out what only repeats a graver alert, or one that says more."""
    troubles = [alert for alert in alerts if alert.severity != "info" and alert.metric]

    def is_echo(alert: Alert) -> bool:
        around = [other for other in troubles if other is not alert and _was_going_on(other, alert.raised)]
        if alert.kind == "odd_batch":  # while the loss is in trouble, every batch looks odd
            return bool(around)
        if alert.kind == "overflow_skip":
            return any(other.kind == "nonfinite" for other in around)
        # One rise of one metric may be found by two rules.
        rises = (other for other in around if other.kind in ("divergence", "overfitting"))
        return any(other.metric == alert.metric and _says_more(other, alert) for other in rises)

    return [alert for alert in alerts if alert.kind not in _MAY_ECHO or not is_echo(alert)]


def _was_going_on(alert: Alert, key: int) -> bool:
    return alert.began <= key and (alert.ended is None or key <= alert.ended)


def _says_more(alert: Alert, other: Alert) -> bool:
    is_first = alert.kind == "overfitting" or (alert.raised, alert.number) < (other.raised, other.number)
    return is_first and other.severity != "critical"


def number_incidents(alerts: list[Alert], loss_keys: Ints) -> list[Alert]:
    """In the order raised. A blow-up joins the one before it if that was still going on, or had only just ended."""
    numbered: list[Alert] = []
    story: list[Alert] = []
    count = 0
    for alert in sorted(alerts, key=_order):
        related = KINDS[alert.kind].chains and alert.severity != "info"
        if related and any(_leads_to(earlier, alert, loss_keys) for earlier in reversed(story)):
            alert = replace(alert, incident=story[0].incident)
            story.append(alert)
        else:
            count += 1
            alert = replace(alert, incident=count)
            story = [alert] if related else story
        numbered.append(alert)
    return numbered


def _order(alert: Alert) -> tuple[int, bool, int, str]:
    """Within one step, what went wrong comes before the crash that it led to."""
    return alert.raised, alert.kind == "crash", _PLACE_OF[alert.kind], alert.metric or ""


def _leads_to(earlier: Alert, later: Alert, loss_keys: Ints) -> bool:
    if attempt_of(earlier.began) != attempt_of(later.began):
        return False
    if earlier.ended is None:
        return True
    ended, began = np.searchsorted(loss_keys, [earlier.ended, later.began])
    return bool(began - ended <= _NEARBY_SAMPLES)


def incidents_of(alerts: Sequence[Alert]) -> list[Incident]:
    grouped: dict[int, list[Alert]] = {}
    for alert in alerts:
        grouped.setdefault(alert.incident, []).append(alert)
    return [Incident(number, tuple(members)) for number, members in grouped.items()]
