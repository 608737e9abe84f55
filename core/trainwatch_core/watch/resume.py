"""A run's checkpoints, and the newest clean one from before an incident."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trainwatch_core import names
from trainwatch_core.inspection.checkpoints.finding import Checkpoint, find_checkpoints
from trainwatch_core.inspection.checkpoints.soundness import Soundness, examine
from trainwatch_core.runs.keys import attempt_of, step_of
from trainwatch_core.runs.run import Run
from trainwatch_core.runs.series import SeriesView

if TYPE_CHECKING:  # views hold resume points, and must not bring every rule with them
    from trainwatch_core.stability.judge import Judgement

_LOOK_SECONDS, _IDLE_LOOK_SECONDS = 2, 20
_INCIDENTS_SERVED = 3
_RETRY_SECONDS = 10
_LAST_SAVE_SECONDS = 600  # how long after its last row a run may still be saving
_PASSED_OVER_NAMED = 2
_IN_WORDS = {"bad": "is damaged", "writing": "is not ready", "unknown": "was not checked"}


@dataclass(frozen=True)
class _LoggedTimeline:
    clock: SeriesView | None
    epochs: SeriesView | None
    last_step: int | None

    def includes(self, time: float | None) -> bool:
        if time is None or not self.clock:
            return False
        return self.clock.low <= time <= self.clock.high + _LAST_SAVE_SECONDS

    def step_at(self, time: float | None) -> int | None:
        if time is None or not self.clock or not self.clock.values[0] <= time < self.clock.last:
            return None
        return step_of(int(self.clock.keys[np.searchsorted(self.clock.values, time, "right") - 1]))

    def end_of_epoch(self, epoch: int) -> int | None:
        if not self.epochs or epoch > self.epochs.last + 1:  # a name may count from 1 where the log counts from 0
            return None
        start = self.epochs.stretches[-1].start
        within = int(np.searchsorted(self.epochs.values[start:], epoch, "right"))
        if within:
            return step_of(int(self.epochs.keys[start + within - 1]))
        earlier = np.flatnonzero(self.epochs.values[:start] <= epoch)
        return step_of(int(self.epochs.keys[earlier[-1]])) if len(earlier) else None


def checkpoints_of(
    checkpoint_folders: Sequence[Path], clock: SeriesView | None, epochs: SeriesView | None, last_step: int | None
) -> tuple[Checkpoint, ...]:
    """`clock` holds Unix times. It and `epochs` place the checkpoints that do not say their step."""
    return tuple(find_checkpoints(*checkpoint_folders, timeline=_LoggedTimeline(clock, epochs, last_step)))


@dataclass(frozen=True)
class ResumePoint:
    """The newest clean checkpoint from before an incident, and why any newer ones will not do."""

    checkpoint: Checkpoint | None = None
    passed_over: tuple[tuple[Checkpoint, Soundness], ...] = ()  # newest first
    checking: Checkpoint | None = None  # the answer waits for this one's scan

    @property
    def summary(self) -> str:
        if self.checking:
            return f"Checking {self.checking.path.name}…"
        if self.checkpoint:
            return f"Last clean checkpoint: {with_step(self.checkpoint)}."
        return "No checkpoint from before it is known to be clean."

    @property
    def objections(self) -> list[str]:
        return [
            f"{checkpoint.path.name} {_IN_WORDS[soundness.state]}: {soundness.reason}."
            for checkpoint, soundness in self.passed_over[:_PASSED_OVER_NAMED]
        ]

    @property
    def note(self) -> str:
        return " ".join([self.summary, *self.objections])


class CheckpointChecker:
    """Scans one checkpoint at a time on a thread of its own, and remembers the results."""

    def __init__(self, waits: bool) -> None:
        self.waits = waits
        self._cancel = threading.Event()
        self._pool = ThreadPoolExecutor(1, "checkpoints")
        self._scans: dict[tuple[Checkpoint, int], tuple[Future[Soundness], float]] = {}

    def last_clean(self, checkpoints: Sequence[Checkpoint], before_step: int, attempt: int) -> ResumePoint:
        """Each attempt gets its own scans, since a later one may have written the same checkpoint anew."""
        passed_over: list[tuple[Checkpoint, Soundness]] = []
        for checkpoint in reversed([checkpoint for checkpoint in checkpoints if checkpoint.step < before_step]):
            soundness = self._soundness(checkpoint, attempt)
            if soundness is None:
                return ResumePoint(None, tuple(passed_over), checking=checkpoint)
            if soundness.state == "clean":
                return ResumePoint(checkpoint, tuple(passed_over))
            passed_over.append((checkpoint, soundness))
        return ResumePoint(None, tuple(passed_over))

    def _soundness(self, checkpoint: Checkpoint, attempt: int) -> Soundness | None:
        scan, started = self._scans.get((checkpoint, attempt), (None, 0.0))
        was_unfinished = scan and scan.done() and scan.result().state == "writing"
        if scan is None or (was_unfinished and time.monotonic() - started > _RETRY_SECONDS):
            scan = self._pool.submit(examine, checkpoint, self._cancel)
            self._scans[checkpoint, attempt] = scan, time.monotonic()
        return scan.result() if self.waits or scan.done() else None

    def close(self) -> None:
        self._cancel.set()
        self._pool.shutdown(wait=False, cancel_futures=True)


class ResumePoints:
    """One run's checkpoints, and which to resume from after each of its latest critical incidents."""

    def __init__(self, run: Run, checker: CheckpointChecker) -> None:
        self.checkpoints: tuple[Checkpoint, ...] = ()
        self.by_incident: dict[int, ResumePoint] = {}
        self._run = run
        self._checker = checker
        self._looked: tuple[float, int | None] = -np.inf, None

    def look(self, checkpoint_folders: Sequence[Path], judgement: "Judgement", step: int | None, now: float) -> None:
        looked_at, step_then = self._looked
        pause = _LOOK_SECONDS if step != step_then or judgement.trouble_since else _IDLE_LOOK_SECONDS
        if checkpoint_folders and (now - looked_at > pause or self._checker.waits):
            epochs = self._run.series.get(names.find("epoch", self._run.series) or "")
            self.checkpoints = checkpoints_of(
                checkpoint_folders, self._run.clock.view(), epochs.view() if epochs else None, step
            )
            self._looked = now, step
        self.by_incident = {}
        for number, since in judgement.trouble_since[-_INCIDENTS_SERVED:] if self.checkpoints else ():
            if all(alert.kind == "crash" for alert in judgement.alerts if alert.incident == number):
                since += 1  # the last step before a crash was sound
            self.by_incident[number] = self._checker.last_clean(self.checkpoints, step_of(since), attempt_of(since))


def with_step(checkpoint: Checkpoint) -> str:
    name = checkpoint.path.name
    if checkpoint.is_estimated:
        return f"{name}, from about step {checkpoint.step:,}"
    return name if str(checkpoint.step) in name else f"{name}, from step {checkpoint.step:,}"
