"""Many ranks and many runs, beside one file of as many rows, with few file descriptors to spare."""

import json
import resource
import socket
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

import sample_logs
from live import SIZE, share_of_a_core
from measure import PRODUCT, Result, cost_of, with_open_files, within
from pseudo_terminal import Terminal

RANKS, RANK_STEPS, BAD_RANK = 1024, 500, 777
RUNS, RUN_STEPS = 600, 1000
OPEN_FILES = 256
LIVE_SECONDS = 20


def _rank_file(folder: Path, rank: int) -> Path:
    return folder / (f"run.rank{rank}.jsonl" if rank else "run.jsonl")


def _beside_one_file(work: str, folder: Path, rows: int, wanted: float) -> Result:
    ours = cost_of(PRODUCT, "check", folder, open_files=OPEN_FILES)
    one = cost_of(PRODUCT, "check", sample_logs.write_jsonl(folder.with_suffix(".jsonl"), rows))
    return within(f"`check` on {work}", ours.seconds, "one file of as many rows", one.seconds, wanted)


def _rank_files(folder: Path) -> Result:
    folder.mkdir()
    piece = next(sample_logs.pieces(RANK_STEPS))
    for rank in range(RANKS):
        *lines, last = sample_logs.as_json_lines(piece.with_columns(rank=rank)).splitlines(keepends=True)
        if rank == BAD_RANK:
            last = json.dumps(json.loads(last) | {"loss": "nan"}).encode() + b"\n"
        _rank_file(folder, rank).write_bytes(b"".join([*lines, last]))
    report = subprocess.run(with_open_files(OPEN_FILES, PRODUCT, "check", folder, "--json"), stdout=subprocess.PIPE)
    (run,) = json.loads(report.stdout)["runs"]
    assert (len(run["ranks"]), run["alerts"][-1]["rank"]) == (RANKS, BAD_RANK)
    return _beside_one_file(f"{RANKS:,} rank files", folder, RANKS * RANK_STEPS, 4)


def _small_runs(folder: Path) -> list[Result]:
    sample_logs.write_sweep(folder, RUNS, RUN_STEPS)
    firsts = []
    for _ in range(3):
        with Terminal(*with_open_files(OPEN_FILES, PRODUCT, "--follow", folder), size=SIZE) as terminal:
            firsts.append(terminal.time_of(f"step {RUN_STEPS:,}") - terminal.started)
    first = statistics.median(firsts)
    return [
        _beside_one_file(f"{RUNS} small runs", folder, RUNS * RUN_STEPS, 6),
        Result("the first of them on screen", f"{first:.2f} s", "", "within 1 s", first <= 1),
    ]


def _live(work: str, terminal: Terminal, writers: list[Callable[[bytes], object]]) -> Result:
    """Each rank logs a step a second, and they all do so within the same tenth of it."""
    tenths, random = count(), np.random.default_rng(0)
    step = 0

    def train() -> None:
        nonlocal step
        if next(tenths) % 10 == 0:
            step += 1
            for rank, write in enumerate(writers):
                values = dict(zip(sample_logs.METRICS, random.lognormal(0, 0.1, 8).tolist(), strict=True))
                write(json.dumps({"step": step, "time": time.time(), "rank": rank, **values}).encode() + b"\n")

    share_of_a_core(terminal, 8, train)
    share = share_of_a_core(terminal, LIVE_SECONDS, train)
    terminal.wait_for(f"step {step}")
    terminal.wait_for(f"{RANKS:,} ranks")
    return Result(f"{RANKS:,} ranks live, by {work}", f"{share:.0%} of a core", "", "under 50%", share < 0.5)


def _append(path: Path, line: bytes) -> None:
    with path.open("ab") as file:
        file.write(line)


def _live_by_files(folder: Path) -> Result:
    folder.mkdir()
    with Terminal(*with_open_files(OPEN_FILES, PRODUCT, "--follow", folder), size=SIZE) as terminal:
        return _live("files", terminal, [partial(_append, _rank_file(folder, rank)) for rank in range(RANKS)])


def _live_by_socket(path: Path) -> Result:
    with Terminal(PRODUCT, "--listen", f"unix:{path}", size=SIZE) as terminal, ExitStack() as stack:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        terminal.time_of("Dashboard")
        while not path.exists():
            terminal.drain(0.1)
        connections = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(RANKS)]
        for connection in connections:
            connection.connect(str(path))
        return _live("socket", terminal, [connection.sendall for connection in connections])


def results(scratch: Path) -> list[Result]:
    return [
        _rank_files(scratch / "ranks"),
        _live_by_files(scratch / "live"),
        _live_by_socket(scratch / "socket"),
        *_small_runs(scratch / "runs"),
    ]
