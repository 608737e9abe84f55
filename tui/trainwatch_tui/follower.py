"""The threads behind the dashboard. They hand it finished snapshots, so the UI thread never reads or computes."""

import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from textual.message import Message

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.compare.scores import default_objective, score_of
from trainwatch_core.watch.alarms import Alarm, Alarms
from trainwatch_core.watch.follow import follow
from trainwatch_core.watch.gpus import GpuReader, GpuReading
from trainwatch_core.watch.hooks import Hooks
from trainwatch_core.watch.session import Session
from trainwatch_core.watch.views import Snapshot

_GPU_SECONDS = 2


@dataclass
class SnapshotTaken(Message):
    snapshot: Snapshot

    def can_replace(self, message: Message) -> bool:
        return isinstance(message, SnapshotTaken)


@dataclass
class AlarmRaised(Message):
    alarm: Alarm


@dataclass
class SomethingFailed(Message):
    cause: str


@dataclass
class GpusRead(Message):
    readings: tuple[GpuReading, ...]


def _score(snapshot: Snapshot) -> None:
    """Scores are remembered, so the UI thread finds them ready."""
    for run in snapshot.runs:
        if objective := default_objective(run):
            score_of(run, objective)


class Follower:
    def __init__(self, session: Session, hooks: Hooks, fail_on: str, gpus: GpuReader | None) -> None:
        self._session = session
        self._hooks = hooks
        self._alarms = Alarms(fail_on)
        self._gpus = gpus
        self._requests: queue.SimpleQueue[Path] = queue.SimpleQueue()
        self._stopping = threading.Event()
        self._reader: threading.Thread | None = None

    def start(self, post: Callable[[Message], object]) -> None:
        self._post = post
        self._reader = threading.Thread(target=self._follow, name="reader", daemon=True)
        self._reader.start()
        if self._gpus:
            threading.Thread(target=self._watch_gpus, args=(self._gpus,), name="gpus", daemon=True).start()

    def follow(self, path: Path) -> None:
        self._requests.put(path)

    def stop(self) -> None:
        self._stopping.set()
        if self._reader:
            self._reader.join(5)

    def _follow(self) -> None:
        try:
            self._read_forever()
        except Exception as error:  # a dashboard that froze silently would look like a healthy run
            self._post(SomethingFailed(f"Stopped reading: {type(error).__name__}: {error}"))
            self._post(SnapshotTaken(Snapshot(notices=(f"stopped reading: {type(error).__name__}: {error}",))))
            raise

    def _read_forever(self) -> None:
        for update in follow(self._session, self._alarms, self._hooks, self._stopping.wait):
            if self._stopping.is_set():
                return
            if update.is_news:
                _score(update.snapshot)
                self._post(SnapshotTaken(update.snapshot))
            for alarm in update.alarms:
                self._post(AlarmRaised(alarm))
            for failure in update.hook_failures:
                self._post(SomethingFailed(failure))
            self._take_requests()

    def _take_requests(self) -> None:
        while not self._requests.empty():
            try:
                self._session.add_path(self._requests.get())
            except TrainwatchError as error:
                self._post(SomethingFailed(str(error)))

    def _watch_gpus(self, gpus: GpuReader) -> None:
        while readings := gpus.read():
            self._post(GpusRead(readings))
            if self._stopping.wait(_GPU_SECONDS):
                break
        gpus.close()
