"""Picks the incidents that deserve an alarm: they reach the severity, and new evidence bears them out."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from trainwatch_core.stability.alerts import RANK_OF, Alert, Identity
from trainwatch_core.stability.verdict.incidents import headline
from trainwatch_core.watch.views import RunView, Snapshot

_SHIFT = 50  # by this many steps an alert may move as a late rank is merged in


@dataclass(frozen=True)
class Alarm:
    run: str
    alert: Alert

    def to_json(self) -> dict[str, object]:
        return self.alert.to_json() | {"run": self.run}


class Alarms:
    def __init__(self, fail_on: str) -> None:
        self._least = RANK_OF[fail_on]
        self._seen: dict[str, RunView] = {}
        self._told: dict[str, set[Identity]] = defaultdict(set)

    def is_grave(self, alert: Alert) -> bool:
        return RANK_OF[alert.severity] >= self._least and not alert.is_pending

    def new_in(self, snapshot: Snapshot) -> list[Alarm]:
        alarms: list[Alarm] = []
        for run in snapshot.runs:
            if run is not self._seen.get(run.name) and not run.loading:
                alarms += self._new_in_run(run)
                self._seen[run.name] = run
        return alarms

    def _new_in_run(self, run: RunView) -> Iterator[Alarm]:
        told, at_first_sight = self._told[run.name], run.name not in self._seen
        if at_first_sight:  # a run may come back under another name, when a better log of it appears
            told.update(*(self._told[name] for name, before in self._seen.items() if before.files & run.files))
        vanished = told - {alert.identity for alert in run.alerts}
        for incident in run.incidents:
            alerts = [alert for alert in incident.alerts if not alert.is_old]
            grave = list(filter(self.is_grave, alerts))
            is_known = any(alert.identity in told or _has_moved(alert, vanished) for alert in alerts)
            # Trouble that came and went before the run was first seen is most likely the history of an undated log.
            is_current = any(alert.is_open or not at_first_sight for alert in grave)
            if is_current and not is_known:
                yield Alarm(run.name, headline(grave))
            if grave or is_known:
                told.update(alert.identity for alert in alerts)


def _has_moved(alert: Alert, vanished: set[Identity]) -> bool:
    return any(kind == alert.kind and abs(began - alert.began) <= _SHIFT for kind, _, began, _ in vanished)
