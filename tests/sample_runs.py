"""Runs with samples, laid out as their trainers do."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from trainwatch_core.samples.pictures import picture_within
from watching import lines

RED, BLUE = (255, 0, 0), (0, 0, 255)


def plain_image(colour, side=16):
    return Image.new("RGB", (side, side), colour)


def noise(seed, side=96):
    return np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8)


def colour_of(sample):
    return picture_within(sample, 4, 4).image.getpixel((1, 1))


def sets_of(run):
    return {(own.kind, own.name): own for own in run.samples.refreshed_sets()}


def trl_run(folder, steps=(1, 5, 9), completion="answer {step}.{number}", **config):
    """As GRPOTrainer.log writes them: conversations, a column for each reward and extra, and no total."""
    (folder / "completions").mkdir(parents=True, exist_ok=True)
    metrics = {"loss": 0.0, "rewards/correct/mean": 0.5, "rewards/format/mean": 1.0, "reward": 1.5}
    rows = [{"step": step, **metrics, "completions/clipped_ratio": float(step == 9)} for step in range(1, 10)]
    (folder / "run.jsonl").write_text(lines([{"event": "start", "trainwatch": 1, "config": config}, *rows]))
    for step in steps:
        table = {
            "step": [step] * 6,
            "prompt": [[{"role": "user", "content": f"question {number // 3}"}] for number in range(6)],
            "completion": [
                [{"role": "assistant", "content": completion.format(step=step, number=number)}] for number in range(6)
            ],
            "correct": [0.5, 0.0, 1.0] * 2,
            "format": [1.0] * 5 + [float("nan")],
            "difficulty": [7] * 6,
            "advantage": [0.0, -1.0, 1.0] * 2,
        }
        pq.write_table(pa.table(table), folder / "completions" / f"completions_{step:05d}.parquet")
    return folder


def verl_dump(folder, step, output="output"):
    folder.mkdir(parents=True, exist_ok=True)
    rows = [
        {
            "input": f"input {number % 2}",
            "output": f"{output} {number}",
            "gts": 7,
            "score": number,
            "step": step,
            "acc": 1,
        }
        for number in range(4)
    ]
    (folder / f"{step}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
