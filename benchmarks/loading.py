"""How quickly a long run reaches the screen, beside TensorBoard, `wandb leet` and a plain loop."""

import json
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil

import sample_logs
from measure import PEERS, PRODUCT, Result, cost_of, faster, within
from pseudo_terminal import Terminal

SIZE = (160, 48)
ROUNDS = 5
OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
_LOOP = """
import json, sys
from collections import defaultdict
columns = defaultdict(list)
for line in open(sys.argv[1]):
    try:
        for key, value in json.loads(line).items():
            columns[key].append(value)
    except ValueError:
        pass
"""
_WANDB_RUN = """
import json, sys, wandb
run = wandb.init(dir=sys.argv[2], settings=wandb.Settings(x_disable_stats=True, silent=True))
for row in map(json.loads, open(sys.argv[1])):
    del row["time"]
    run.log(row, step=row.pop("step"))
run.finish()
"""


def median_in_turn(*timers: Callable[[], tuple[float, ...]]) -> list[tuple[float, ...]]:
    """The median of each figure. A shared machine's speed drifts, so the timers take turns."""
    rounds = [[timer() for timer in timers] for _ in range(ROUNDS)]
    return [tuple(map(statistics.median, zip(*own, strict=True))) for own in zip(*rounds, strict=True)]


def dashboard(log: Path, steps: int) -> tuple[float, ...]:
    """From starting the process: its first frame with tabs, and the one that shows the last step."""
    with Terminal(PRODUCT, "--follow", log, size=SIZE) as terminal:
        return tuple(terminal.time_of(words) - terminal.started for words in ("Dashboard", f"step {steps:,}"))


def command(*words: object) -> tuple[float]:
    return (cost_of(*words, repeats=1).seconds,)


def peak_megabytes(log: Path, steps: int) -> float:
    with Terminal(PRODUCT, "--follow", log, size=SIZE) as terminal:
        process, peak = psutil.Process(terminal.process.pid), 0
        while f"step {steps:,}".encode() not in terminal.output:
            terminal.drain(0.005)
            peak = max(peak, process.memory_info().rss)
        return peak / 1e6


def tensorboard(folder: Path, steps: int) -> tuple[float]:
    """From starting the process until its API serves the last step."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        PEERS / "tensorboard",
        "--logdir",
        folder,
        "--load_fast",
        "true",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    address = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?run=.&tag={sample_logs.METRICS[-1]}"
    opener, started = build_opener(ProxyHandler({})), time.perf_counter()
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    try:
        while time.perf_counter() - started < 300:
            try:
                if json.load(opener.open(address))[-1][1] == steps:
                    return (time.perf_counter() - started,)
            except (OSError, IndexError):
                pass
            time.sleep(0.05)
        raise TimeoutError("TensorBoard never served the last step")
    finally:
        for child in psutil.Process(process.pid).children(recursive=True):
            child.kill()
        process.kill()
        process.wait()


def write_wandb_run(log: Path, scratch: Path) -> Path:
    environment = OFFLINE | {"WANDB_CONFIG_DIR": str(scratch), "WANDB_CACHE_DIR": str(scratch), "HOME": str(scratch)}
    subprocess.run([PEERS / "python", "-c", _WANDB_RUN, log, scratch], env=environment, check=True)
    return next(scratch.glob("wandb/offline-*"))


def leet(run: Path, steps: int, scratch: Path) -> tuple[float, ...]:
    """From starting the process: its first frame, and the frame that shows the last step."""
    environment = OFFLINE | {"WANDB_CONFIG_DIR": str(scratch), "WANDB_CACHE_DIR": str(scratch)}
    last_step = f"m{steps}\x1b"  # a whole value between colour codes: the bare digits may be part of any number
    with Terminal(PEERS / "wandb", "leet", "run", run, size=SIZE, env=environment) as terminal:
        return tuple(terminal.time_of(words) - terminal.started for words in ("h: help", last_step))


def _a_million_steps(scratch: Path) -> list[Result]:
    steps = 10**6
    clean = sample_logs.write_jsonl(scratch / "1m.jsonl", steps)
    messy = sample_logs.write_messy_jsonl(scratch / "messy.jsonl", steps)
    events = sample_logs.write_events(scratch / "1m", steps)
    (_, ours), (_, ours_messy), (board,) = median_in_turn(
        partial(dashboard, clean, steps), partial(dashboard, messy, steps), partial(tensorboard, events, steps)
    )
    megabytes = peak_megabytes(clean, steps)
    (check,), (loop,) = median_in_turn(
        partial(command, PRODUCT, "check", clean), partial(command, sys.executable, "-c", _LOOP, clean)
    )
    floor = cost_of(sys.executable, "-c", "import polars, sys; polars.read_ndjson(sys.argv[1])", clean).seconds
    return [
        faster("1M steps of JSONL to charts and verdict", ours, "TensorBoard", board, 1.8),
        Result(
            "the same, peak memory",
            f"{megabytes:.0f} MB",
            f"(`polars.read_ndjson` alone: {floor:.2f} s)",
            "under 400 MB",
            megabytes < 400,
        ),
        within("the same with NaN, sparse rows and junk", ours_messy, "the clean log", ours, 1.2),
        faster("`check` on the clean log", check, "`json.loads` loop", loop, 2),
    ]


def _shorter_runs(scratch: Path) -> list[Result]:
    steps = 10**5
    log = sample_logs.write_jsonl(scratch / "100k.jsonl", steps)
    events, tracked = sample_logs.write_events(scratch / "100k", steps), write_wandb_run(log, scratch)
    (first, ours_tracked), (leet_first, leet_last), (_, ours_events), (board,) = median_in_turn(
        partial(dashboard, tracked, steps),
        partial(leet, tracked, steps, scratch),
        partial(dashboard, events, steps),
        partial(tensorboard, events, steps),
    )
    return [
        within("100k steps of event files", ours_events, "TensorBoard", board, 1),
        faster("100k steps of a `.wandb` file", ours_tracked, "`wandb leet`", leet_last, 10),
        within("the first frame that has tabs and takes keys", first, "`wandb leet`", leet_first, 1),
    ]


def _ten_times(scratch: Path) -> list[Result]:
    def many(count: int) -> tuple[str, ...]:
        return (*sample_logs.METRICS, *(f"metric_{number}" for number in range(count - len(sample_logs.METRICS))))

    writers = {
        "10M steps against 1M": lambda path, scale: sample_logs.write_jsonl(path, scale * 10**6),
        "2,000 metrics against 200, for 2,000 steps": lambda path, scale: sample_logs.write_jsonl(
            path, 2000, many(scale * 200)
        ),
    }
    results = []
    for work, write in writers.items():
        small, large = (cost_of(PRODUCT, "check", write(scratch / "scaled.log", scale)) for scale in (1, 10))
        time_ratio, memory_ratio = large.seconds / small.seconds, large.megabytes / small.megabytes
        ours = f"{large.seconds:.1f} s, {large.megabytes:.0f} MB"
        ratios = f"{time_ratio:.1f}× the time, {memory_ratio:.1f}× the memory"
        results.append(Result(f"`check`: {work}", ours, ratios, "10× at most", max(time_ratio, memory_ratio) <= 10))
    (scratch / "scaled.log").unlink()
    return results


def results(scratch: Path) -> list[Result]:
    return [*_a_million_steps(scratch), *_shorter_runs(scratch), *_ten_times(scratch)]
