"""Data sets beside polars' own streaming scan, and a large adapter beside the bare arithmetic."""

import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from safetensors.numpy import save_file

from measure import PRODUCT, Cost, Result, cost_of, within
from pseudo_terminal import Terminal

MEGABYTES = 100
MOST_MEGABYTES, MOST_GROWTH = 400, 1.5
SHARDS, SHARD_ROWS = 80, 2_500
RANK, WIDTH, MODULES = 256, 4096, 160
_PIECE_ROWS = 10_000
_SOURCES = ["web", "books", "code", "wiki", "forum"]
_TWO_SUMS = """
import sys, polars as pl
sums = pl.col("messages").list.len().sum(), pl.col("score").std()
pl.scan_ndjson(sys.argv[1]).select(sums).collect(engine="streaming")
"""
_PROFILE = """
import sys, polars as pl
numbers = pl.col("score", "tokens")
moments = [getattr(numbers, name)().name.suffix(name) for name in ("mean", "std", "median")]
pl.scan_csv(sys.argv[1]).select(*moments, pl.col("source").n_unique()).collect()
"""
_GRAM_MATRICES = """
import sys
from safetensors import safe_open
with safe_open(sys.argv[1], "numpy") as file:
    for name in file.keys():
        matrix = file.get_tensor(name)
        matrix @ matrix.T if "lora_A" in name else matrix.T @ matrix
"""


def _pieces(kind: str) -> Iterator[pl.DataFrame]:
    """Without end. No two rows are alike."""
    random = np.random.default_rng(0)
    words = [f"word{number}" for number in range(1000)]
    texts = [" ".join(random.choice(words, random.integers(10, 90))) for _ in range(_PIECE_ROWS)]
    for first in itertools.count(0, _PIECE_ROWS):
        piece = pl.DataFrame(
            {
                "id": np.arange(first, first + _PIECE_ROWS),
                "score": random.normal(size=_PIECE_ROWS),
                "tokens": random.integers(1, 4000, _PIECE_ROWS),
                "source": random.choice(_SOURCES, _PIECE_ROWS),
                "text": texts,
            }
        ).with_columns(text=pl.format("{} {}", "id", "text"))
        turns = [pl.struct(role=pl.lit(role), content="text") for role in ("user", "assistant")]
        columns = {
            "numbers": [pl.exclude("text")],
            "text": [pl.all()],
            "chat": [pl.concat_list(turns).alias("messages"), "score"],
        }
        yield piece.select(columns[kind])


def _write_rows(path: Path, megabytes: int) -> None:
    """Its name says which kind."""
    with path.open("wb") as file:
        for piece in _pieces(path.stem):
            if file.tell() >= megabytes * 1e6:
                return
            if path.suffix == ".csv":
                piece.write_csv(file, include_header=file.tell() == 0)
            else:
                piece.write_ndjson(file)


def _memory(tenth: Cost, whole: Cost) -> Result:
    is_met = whole.megabytes < min(MOST_MEGABYTES, MOST_GROWTH * tenth.megabytes)
    ours, beside = f"{whole.megabytes:.0f} MB", f"a tenth of it: {tenth.megabytes:.0f} MB"
    return Result("its memory", ours, beside, f"under {MOST_MEGABYTES} MB, and flat", is_met)


def _scan(path: Path, peer: str, script: str, wanted: float) -> list[Result]:
    """On 100 MB, and on a gigabyte."""
    results, costs = [], []
    for megabytes, size, repeats in ((MEGABYTES, "100 MB", 3), (10 * MEGABYTES, "1 GB", 1)):
        _write_rows(path, megabytes)
        costs.append(cost_of(PRODUCT, "inspect", path, "--stats", repeats=repeats))
        theirs = cost_of(sys.executable, "-c", script, path, repeats=repeats)
        results.append(within(f"`--stats` on {size} of `{path.name}`", costs[-1].seconds, peer, theirs.seconds, wanted))
    with Terminal(PRODUCT, "inspect", path, "-v", size=(160, 48)) as terminal:
        first = terminal.time_of("score") - terminal.started
    path.unlink()
    return [*results, _memory(*costs), Result("its first rows", f"{first:.2f} s", "", "within 1 s", first <= 1)]


def _shards(folder: Path) -> list[Result]:
    rows = pl.concat(itertools.islice(_pieces("numbers"), SHARDS * SHARD_ROWS // _PIECE_ROWS))
    costs = []
    for count in (SHARDS // 10, SHARDS):
        (shards := folder / f"{count}-shards").mkdir()
        for number in range(count):
            rows.slice(number * SHARD_ROWS, SHARD_ROWS).write_parquet(shards / f"part-{number}.parquet")
        costs.append(cost_of(PRODUCT, "inspect", shards, "--stats"))
    rows.write_parquet(folder / "whole.parquet")
    whole = cost_of(PRODUCT, "inspect", folder / "whole.parquet", "--stats")
    work = f"`--stats` on {SHARDS} small Parquet files"
    return [within(work, costs[-1].seconds, "the same rows in one file", whole.seconds, 2), _memory(*costs)]


def _adapter(folder: Path) -> Result:
    folder.mkdir()
    matrix = np.random.default_rng(0).standard_normal((RANK, WIDTH), np.float32)
    sides = {"A": matrix, "B": np.ascontiguousarray(matrix.T)}
    weights = folder / "adapter_model.safetensors"
    names = [f"base_model.model.layers.{layer}.q_proj" for layer in range(MODULES)]
    save_file({f"{name}.lora_{side}.weight": values for name in names for side, values in sides.items()}, weights)
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": ["q_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    ours = cost_of(PRODUCT, "inspect", folder, "--stats", repeats=2)
    bare = cost_of(sys.executable, "-c", _GRAM_MATRICES, weights, repeats=2)
    work = f"`--stats` on a rank-{RANK} LoRA of {weights.stat().st_size / 1e9:.1f} GB"
    return within(work, ours.seconds, "its Gram matrices in float32", bare.seconds, 2)


def results(scratch: Path) -> list[Result]:
    return [
        *_scan(scratch / "numbers.csv", "a polars profile", _PROFILE, 10),
        *_scan(scratch / "text.csv", "a polars profile", _PROFILE, 10),
        *_scan(scratch / "chat.jsonl", "polars' two sums", _TWO_SUMS, 5),
        *_shards(scratch),
        _adapter(scratch / "adapter"),
    ]
