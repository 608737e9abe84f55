"""What a run's samples add to its opening, and how soon those of a step are on screen."""

import os
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary

from loading import SIZE, command, dashboard, median_in_turn
from measure import PRODUCT, Result, within
from pseudo_terminal import Terminal
from sample_logs import record

STEPS, IMAGES, IMAGE_SIDE = 5_000, 1_300, 512  # noise of that size takes 0.79 MB
_PROMPTS, _GROUP, _WORDS = 8, 8, 200
_PRESSES = 20


def write_metrics(folder: Path) -> Path:
    folder.mkdir()
    rows = (f'{{"step": {step}, "loss": 0.01, "reward": {step / STEPS}}}\n' for step in range(1, STEPS + 1))
    (folder / "run.jsonl").write_text("".join(rows))
    return folder


def with_completions(folder: Path) -> Path:
    random, count = np.random.default_rng(0), _PROMPTS * _GROUP
    words = ["".join(random.choice(list("etaoinshrdlu"), 5)) for _ in range(2_000)]
    table = {
        "prompt": [f"question {number // _GROUP}" for number in range(count)],
        "completion": [" ".join(random.choice(words, _WORDS)) for _ in range(count)],
        "correct": random.random(count),
    }
    (folder / "completions").mkdir()
    pq.write_table(pa.table(table), first := folder / "completions" / "completions_00001.parquet")
    for step in range(2, STEPS + 1):
        os.link(first, first.with_name(f"completions_{step:05d}.parquet"))
    return folder


def with_images(folder: Path, image: Path) -> Path:
    (folder / "sample").mkdir()
    for step in np.linspace(1, STEPS, IMAGES, dtype=int):
        os.link(image, folder / "sample" / f"lora_{step:06d}_00_20260101120000.png")
    return folder


def write_events(folder: Path, image: Path | None) -> Path:
    folder.mkdir()
    drawn = Summary.Image(encoded_image_string=image.read_bytes()) if image else None
    drawn_at = set(np.linspace(1, STEPS, IMAGES, dtype=int).tolist()) if image else ()
    with (folder / "events.out.tfevents.1").open("wb") as file:
        for step in range(1, STEPS + 1):
            values = [Summary.Value(tag="loss", simple_value=1 + 1 / step)]
            for value in values + ([Summary.Value(tag="drawn", image=drawn)] if step in drawn_at else []):
                event = Event(wall_time=1e9 + step, step=step, summary=Summary(value=[value]))
                file.write(record(event.SerializeToString()))
    return folder


def browse(folder: Path, has_samples: bool) -> tuple[float, float]:
    """The median time from a key to the samples of the step before, and the peak memory."""
    with Terminal(PRODUCT, "--follow", folder, size=SIZE) as terminal:
        terminal.time_of(f"step {STEPS:,}")
        terminal.drain(3)
        seconds = [0.0]
        if has_samples:
            count = STEPS if (folder / "completions").exists() else IMAGES
            terminal.type("8")
            terminal.time_of(f"{count:,} of {count:,} steps")
            seconds = [_press(terminal, f"{count - back:,} of {count:,} steps") for back in range(1, _PRESSES + 1)]
        return statistics.median(seconds), psutil.Process(terminal.process.pid).memory_info().rss / 1e6


def _press(terminal: Terminal, awaited: str) -> float:
    terminal.drain(0.3)
    written, began = len(terminal.output), time.perf_counter()
    terminal.type("\x1b[D")
    return terminal.time_of(awaited, written) - began


def results(folder: Path) -> list[Result]:
    image = folder / "noise.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (IMAGE_SIDE, IMAGE_SIDE, 3), np.uint8)).save(image)
    plain = write_metrics(folder / "plain")
    runs = {
        f"{STEPS:,} files of completions": (with_completions(write_metrics(folder / "text")), plain),
        "1 GB of images in a folder": (with_images(write_metrics(folder / "images"), image), plain),
        "1 GB of images in its event file": (
            write_events(folder / "drawn", image),
            write_events(folder / "events", None),
        ),
    }
    found = []
    for what, pair in runs.items():
        (_, ours), (_, alone) = median_in_turn(*(partial(dashboard, own, STEPS) for own in pair))
        found.append(within(f"Open a run with {what}", ours, "its metrics alone", alone, 1.3))
        (ours,), (alone,) = median_in_turn(*(partial(command, PRODUCT, "check", own) for own in pair))
        found.append(within("`check` it", ours, "its metrics alone", alone, 1.3))
        (seconds, megabytes), (_, least) = browse(pair[0], True), browse(pair[1], False)
        found.append(Result("Show another step's samples", f"{seconds:.3f} s", "", "0.1 s", seconds <= 0.1))
        beside, is_flat = f"its metrics alone {least:.0f} MB", megabytes - least <= 100
        found.append(Result(f"Memory after {_PRESSES} steps", f"{megabytes:.0f} MB", beside, "+100 MB", is_flat))
    return found
