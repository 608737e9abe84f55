"""`check --follow`: when to stop watching, and with what verdict."""

from collections.abc import Iterator
from typing import Literal

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.watch.alarms import Alarms
from trainwatch_core.watch.follow import Update, fire, follow
from trainwatch_core.watch.hooks import Hooks
from trainwatch_core.watch.session import Session
from trainwatch_core.watch.views import RunView, Snapshot

Ending = Literal["incident", "end", "limit"]


class UnattendedWatch:
    def __init__(
        self, session: Session, hooks: Hooks, fail_on: str, keeps_going: bool, seconds: float | None = None
    ) -> None:
        self.has_failed = False
        self.failed_before: list[str] = []  # the runs whose trouble was all written before the watching began
        self._session = session
        self._hooks = hooks
        self._alarms = Alarms(fail_on)
        self._keeps_going = keeps_going
        self._began = session.clock()
        self._seconds = seconds
        self._is_out_of_time = False
        process = session.process
        self._process = process if process and process.started is not None else None
        self._came_too_late = process is not None and self._process is None

    @property
    def ending(self) -> Ending:
        """Why the updates have stopped."""
        if self.has_failed or self.failed_before:
            return "incident"
        return "limit" if self._is_out_of_time else "end"

    def updates(self) -> Iterator[Update]:
        session = self._session
        for update in follow(session, self._alarms, self._hooks):
            if session.failure and not (self._keeps_going or self._process):
                raise TrainwatchError(session.failure)
            yield update
            self.has_failed |= bool(update.alarms)
            if self._is_over(update.snapshot):
                break
            if self._seconds is not None and session.clock() - self._began >= self._seconds:
                self._is_out_of_time = True
                break
        session.checker.waits = True
        session.schedule.search_soon()
        snapshot = session.read_to_end() if not self.has_failed or self._process else session.judge_now()
        alarms = fire(snapshot, self._alarms, self._hooks)
        self.has_failed |= bool(alarms) or any(map(self._was_left_in_trouble, snapshot.runs))
        if not (self.has_failed or self._process):
            self.failed_before = [run.name for run in snapshot.runs if self._has_old_trouble(run)]
        yield Update(snapshot, True, alarms, [])

    def _is_over(self, snapshot: Snapshot) -> bool:
        now = self._session.clock()
        if self._keeps_going or snapshot.loaded is not None:
            return False
        if self._process:
            return self._process.has_gone(now) or (self.has_failed and self._seconds is not None)
        if self.has_failed or self._came_too_late or self._session.has_ended:
            return True
        if any(self._has_old_trouble(run) and not self._may_be_confirmed(run, now) for run in snapshot.runs):
            return True
        have_ended = all(run.has_ended and not run.has_pending_alert for run in snapshot.runs)
        return bool(snapshot.runs) and have_ended and not snapshot.notices and not self._session.sources.pipes

    def _was_left_in_trouble(self, run: RunView) -> bool:
        """By the watched process. Trouble from before the watching began fires no hook, but is still this job's."""
        started = self._process.started if self._process else None
        is_its_run = started is not None and (run.last_write or 0) > started
        return is_its_run and any(alert.is_open and self._alarms.is_grave(alert) for alert in run.alerts)

    def _has_old_trouble(self, run: RunView) -> bool:
        return not run.loading and any(a.is_old and a.is_open and self._alarms.is_grave(a) for a in run.alerts)

    def _may_be_confirmed(self, run: RunView, now: float) -> bool:
        """A job that is still writing will soon show whether it is the sick one, or its successor."""
        if self._session.sources.pipes:
            return True
        is_awaited = run.state == "live" and self._hooks.are_set and now - self._began < run.grace
        return is_awaited or (run.has_grown and run.state == "live")
