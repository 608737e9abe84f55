"""Finds the newest clean checkpoint from before an incident."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from trainwatch_core.inspection.checkpoints import Checkpoint, Soundness, examine

_RETRY_SECONDS = 10


@dataclass(frozen=True)
class Rescue:
    checkpoint: Checkpoint | None
    note: str


class Examiner:
    """Scans one checkpoint at a time on a thread of its own, and remembers the results."""

    def __init__(self, waits: bool) -> None:
        self.waits = waits
        self._cancel = threading.Event()
        self._pool = ThreadPoolExecutor(1, "checkpoints")
        self._scans: dict[tuple[Checkpoint, int], tuple[Future[Soundness], float]] = {}

    def rescue(self, checkpoints: tuple[Checkpoint, ...], before_step: int, trouble: int) -> Rescue:
        """`trouble` tells incidents apart, since a later attempt may have written the same checkpoint anew."""
        passed: list[str] = []
        for checkpoint in reversed([checkpoint for checkpoint in checkpoints if checkpoint.step < before_step]):
            name, soundness = checkpoint.path.name, self._soundness(checkpoint, trouble)
            if soundness is None:
                return Rescue(None, f"Checking {name}…")
            if soundness.state == "clean":
                return Rescue(checkpoint, " ".join([f"Last clean checkpoint: {name}.", *passed[:2]]))
            judged = {"bad": "is damaged", "writing": "is not ready", "unknown": "was not checked"}[soundness.state]
            passed.append(f"{name} {judged}: {soundness.reason}.")
        return Rescue(None, " ".join(["No checkpoint from before it is known to be clean.", *passed[:2]]))

    def _soundness(self, checkpoint: Checkpoint, trouble: int) -> Soundness | None:
        scan, started = self._scans.get((checkpoint, trouble), (None, 0.0))
        unfinished = scan and scan.done() and scan.result().state == "writing"
        if scan is None or (unfinished and time.monotonic() - started > _RETRY_SECONDS):
            scan = self._pool.submit(examine, checkpoint, self._cancel)
            self._scans[checkpoint, trouble] = scan, time.monotonic()
        return scan.result() if self.waits or scan.done() else None

    def close(self) -> None:
        self._cancel.set()
        self._pool.shutdown(wait=False, cancel_futures=True)
