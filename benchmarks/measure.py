"""What every benchmark shares: a result row, and the time and memory of a command."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PRODUCT = Path(sys.executable).parent / "trainwatch-tui"
PEERS = ROOT / ".peers" / "bin"


@dataclass(frozen=True)
class Result:
    work: str
    ours: str
    peer: str
    wanted: str
    met: bool

    def __str__(self) -> str:
        return f"| {self.work} | {self.ours} | {self.peer} | {self.wanted} | {'met' if self.met else '**missed**'} |"


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def cost_of(*command: object, repeats: int = 3) -> Cost:
    """Wall time and peak resident memory of the quickest of a few runs."""
    costs = []
    for _ in range(repeats):
        started = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in ((0, 1) if command[0] == PRODUCT else (0,)):  # our 1 is a finding
            raise RuntimeError(f"{command} ended with status {process.returncode}")
        costs.append(Cost(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6))
    return min(costs, key=lambda cost: cost.seconds)
