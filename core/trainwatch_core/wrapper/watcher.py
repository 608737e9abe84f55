"""The watcher's work: it follows the log and the other sources, prints alerts, fires hooks and asks for a cancel."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.processes.record import JobExit
from trainwatch_core.watch.alarms import Alarm, Alarms
from trainwatch_core.watch.hooks import Hooks
from trainwatch_core.watch.session import Session
from trainwatch_core.watch.views import RunView, Snapshot
from trainwatch_core.wrapper.messages import Cancel, OutputLost, Ready, say

_PAUSE_SECONDS = 1.0  # nobody is looking at a screen, and the job needs the cores


@dataclass(frozen=True)
class WatchPlan:
    sources: Sequence[str]
    new_session: Callable[[int], Session]  # given the process to watch
    print_news: Callable[[Snapshot], None]
    fail_on: str = "critical"
    on_alert: str | None = None
    webhook: str | None = None
    cancels: bool = False

    @property
    def has_hooks(self) -> bool:
        return bool(self.on_alert or self.webhook)


class Watcher:
    def __init__(self, plan: WatchPlan, log: Path, link: Connection, not_of_the_job: list[psutil.Process]) -> None:
        self._plan = plan
        self._log = log
        self._link = link
        self._not_of_the_job = not_of_the_job
        self._alarms = Alarms(plan.fail_on)

    def run(self) -> None:
        try:
            self._open()
        except TrainwatchError as error:
            self._link.send(Ready(str(error)))
            return
        self._link.send(Ready())
        session, is_behind = self._session, False
        while (ending := self._listen(0 if is_behind else _PAUSE_SECONDS)) is None:
            is_behind = session.advance()
            self._tell(session.view())
            if self._plan.cancels and not self._process.is_being_cancelled:
                self._cancel_if_lost(session.view())
        self._process.end(ending, session.clock())
        session.checker.waits = False
        session.schedule.search_soon()
        self._tell(session.read_to_end())
        self._hooks.wait()
        self._tell(Snapshot())

    def _open(self) -> None:
        plan = self._plan
        self._hooks = Hooks(plan.on_alert, plan.webhook)
        self._session = plan.new_session(os.getppid())
        assert self._session.process
        self._process = self._session.process
        self._process.not_of_the_job = self._not_of_the_job
        self._session.open([*plan.sources, str(self._log)])
        self._process.keep_record(self._log, plan.sources)
        self._session.sources.on_disk.look()  # what is there before the job starts is history

    def _listen(self, seconds: float) -> JobExit | None:
        message = self._link.recv() if self._link.poll(seconds) else None
        if isinstance(message, OutputLost):
            self._process.is_output_lost = True
        return message if isinstance(message, JobExit) else None

    def _own_runs(self, snapshot: Snapshot) -> tuple[RunView, ...]:
        """A folder among the sources may hold the runs of other jobs."""
        return tuple(run for run in snapshot.runs if self._process.writes_one_of(run.files))

    def _tell(self, snapshot: Snapshot) -> None:
        own = Snapshot(self._own_runs(snapshot))
        self._plan.print_news(own)
        for alarm in self._alarms.new_in(own):
            if self._is_ours_to_tell(alarm):
                self._hooks.fire(alarm)
        for failure in self._hooks.failures():
            say(failure)

    def _is_ours_to_tell(self, alarm: Alarm) -> bool:
        """All the nodes of a job may see one incident, and one message is enough."""
        kind, peers = alarm.alert.kind, self._process.peers.read()
        if kind == "hardware":
            return True
        if kind == "hang":
            return self._process.found_the_hang
        if kind == "crash":
            has_failed_first = (peer.exit and peer.exit.status and peer.exit.time < self._ended for peer in peers)
            return not any(has_failed_first) and not any(peer.stall and peer.stall.is_hang for peer in peers)
        is_first_node = all(self._process.record.ranks < peer.ranks for peer in peers)
        return is_first_node or (kind != "stall" and self._prints_the_metrics(alarm.run))

    @property
    def _ended(self) -> float:
        ending = self._process.record.exit
        return ending.time if ending else self._session.clock()

    def _prints_the_metrics(self, name: str) -> bool:
        return any(run.name == name and Path(run.source) == self._log for run in self._session.view().runs)

    def _cancel_if_lost(self, snapshot: Snapshot) -> None:
        # A job that has really crashed ends by itself, or is restarted by its launcher, or is found to hang.
        lost = [
            alert.kind
            for run in self._own_runs(snapshot)
            for alert in run.alerts
            if alert.severity == "critical" and alert.is_open and alert.kind != "crash"
            if not (alert.is_old or alert.is_pending or run.loading)
        ]
        elsewhere = (peer.exit.cancelled_for for peer in self._process.peers.records if peer.exit)
        if kind := next(filter(None, (*lost, *elsewhere)), None):
            say(f"cancelling the job ({kind.replace('_', ' ')})")
            self._link.send(Cancel(kind))
            self._process.is_being_cancelled = True
