"""What every benchmark shares: a result row, and the time and memory of a command."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PRODUCT = Path(sys.executable).parent / "trainwatch-tui"
PEERS = ROOT / ".peers" / "bin"
# A child starts with its parent's peak memory, so a small process launches the one that is measured.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(os.waitstatus_to_exitcode(status), time.perf_counter() - started, usage.ru_maxrss)
"""


@dataclass(frozen=True)
class Result:
    work: str
    ours: str
    peer: str
    wanted: str
    met: bool

    def __str__(self) -> str:
        return f"| {self.work} | {self.ours} | {self.peer} | {self.wanted} | {'met' if self.met else '**missed**'} |"


def faster(work: str, ours: float, peer: str, theirs: float, wanted: float) -> Result:
    beside = f"{peer} {theirs:.2f} s: {theirs / ours:.1f}× as fast"
    return Result(work, f"{ours:.2f} s", beside, f"{wanted:g}×", theirs / ours >= wanted)


def within(work: str, ours: float, peer: str, theirs: float, wanted: float) -> Result:
    beside = f"{peer} {theirs:.2f} s: {ours / theirs:.2f}× its time"
    return Result(work, f"{ours:.2f} s", beside, f"within {wanted:g}×", ours / theirs <= wanted)


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def with_open_files(most: int, *command: object) -> list[str]:
    """The command under `ulimit -n`."""
    return ["sh", "-c", f'ulimit -n {most} && exec "$@"', "sh", *map(str, command)]


def cost_of(*command: object, repeats: int = 3, open_files: int | None = None) -> Cost:
    """Wall time and peak resident memory of the median run. Of two, that is the slower."""
    costs = []
    for _ in range(repeats):
        launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
        report = subprocess.check_output(with_open_files(open_files, *launch) if open_files else launch, text=True)
        status, seconds, kilobytes = map(float, report.split())
        if status not in ((0, 1) if command[0] == PRODUCT else (0,)):  # our 1 is a finding
            raise RuntimeError(f"{command} ended with status {status}")
        costs.append(Cost(seconds, kilobytes * 1024 / 1e6))
    return sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2]
