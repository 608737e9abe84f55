"""Generated runs for the benchmarks: 8 float metrics a step, in each format that a peer reads."""

import json
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from google_crc32c import value as crc32c

METRICS = ("loss", "grad_norm", "lr", "accuracy", "tokens_per_s", "memory_gb", "weight_norm", "entropy")
START = 1_790_000_000.0
PIECE = 100_000


def pieces(steps: int, metrics: tuple[str, ...] = METRICS, piece: int = PIECE) -> Iterator[pl.DataFrame]:
    """A healthy run: a loss that falls under lognormal noise, and other metrics that wander."""
    random = np.random.default_rng(0)
    for first in range(1, steps + 1, piece):
        step = np.arange(first, min(first + piece, steps + 1))
        columns = {name: (1 + place % 7) * random.lognormal(0, 0.1, len(step)) for place, name in enumerate(metrics)}
        columns["loss"] = (2 + 8 / (1 + step / 500)) * random.lognormal(0, 0.05, len(step))
        yield pl.DataFrame({"step": step, "time": START + step * 0.1} | columns)


def as_json_lines(piece: pl.DataFrame) -> bytes:
    """Spaced as `json.dumps` spaces it."""
    return piece.write_ndjson().replace('":', '": ').replace(',"', ', "').encode()


def write_jsonl(path: Path, steps: int, metrics: tuple[str, ...] = METRICS) -> Path:
    with path.open("wb") as file:
        for piece in pieces(steps, metrics, max(1, PIECE * len(METRICS) // len(metrics))):
            file.write(as_json_lines(piece))
    return path


def write_sweep(folder: Path, runs: int, steps: int) -> Path:
    """A folder for each run, with its settings beside its log."""
    piece = next(pieces(steps))
    for number in range(runs):
        settings = {"lr": 1e-4 * 2 ** (number % 7), "batch_size": 8 * 2 ** (number % 4), "seed": number // 28}
        (own := folder / f"run{number}").mkdir(parents=True)
        (own / "config.json").write_text(json.dumps(settings))
        (own / "metrics.jsonl").write_bytes(as_json_lines(piece.with_columns(loss=piece["loss"] * (1 + number / runs))))
    return folder


def write_messy_jsonl(path: Path, steps: int) -> Path:
    """In each thousand lines: a NaN, an evaluation row and a line of junk. The last line is torn."""
    with path.open("wb") as file:
        for piece in pieces(steps):
            lines = as_json_lines(piece).splitlines(keepends=True)
            for place in range(500, len(lines), 1000):
                row = json.loads(lines[place]) | {"grad_norm": float("nan")}
                evaluation = {"step": row["step"], "val_loss": row["loss"]}
                lines[place] = f"{json.dumps(row)}\n{json.dumps(evaluation)}\nwarning: slow worker\n".encode()
            file.writelines(lines)
        file.write(b'{"step": 1000001, "lo')
    return path


def write_console(path: Path, megabytes: int) -> Path:
    with path.open("w") as file:
        for piece in pieces(10**9, piece=10_000):
            for step, _, loss, norm, rate, *_ in piece.iter_rows():
                file.write(
                    f"[rank0]: INFO step {step} | loss {loss:.4f} | grad_norm {norm:.4f} | lr {rate * 1e-4:.3e}\n"
                )
                file.write(f"[rank0]: INFO data loader queue holds {step % 7} shards\n" * (step % 3 == 0))
            if file.tell() >= megabytes * 1e6:
                return path
    return path


def write_progress_bars(path: Path, megabytes: int) -> Path:
    """As tqdm draws them: twice a step, once for the count and once for the postfix."""
    total, postfix = 10**6, ""
    with path.open("w", encoding="utf-8", newline="") as file:
        for piece in pieces(total, piece=10_000):
            for step, _, loss, norm, speed, *_ in piece.iter_rows():
                times = "<".join(f"{n // 3600}:{n // 60 % 60:02}:{n % 60:02}" for n in (step // 3, (total - step) // 3))
                bar = f"\rTraining: {step / total:4.0%}|{'█' * (10 * step // total):10}| {step}/{total} [{times}"
                file.write(f"{bar}, {speed:5.2f}it/s{postfix}]")
                postfix = f", loss={loss:.4g}, grad_norm={norm:.3g}"
                file.write(f"{bar}, {speed:5.2f}it/s{postfix}]")
            if file.tell() >= megabytes * 1e6:
                break
    return path


def checksum(data: bytes) -> bytes:
    crc = crc32c(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def record(event: bytes) -> bytes:
    length = struct.pack("<Q", len(event))
    return length + checksum(length) + event + checksum(event)


def write_events(folder: Path, steps: int) -> Path:
    """Byte for byte what `SummaryWriter.add_scalar` writes, many times faster."""

    def varint(value: int) -> bytes:
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)

    openings = [
        bytes([0x2A, len(tag) + 9, 0x0A, len(tag) + 7, 0x0A, len(tag)]) + tag.encode() + b"\x15" for tag in METRICS
    ]
    folder.mkdir(parents=True)
    with (folder / "events.out.tfevents.1790000000.bench").open("wb") as file:
        file.write(record(b"\x09" + struct.pack("<d", START) + b"\x1a\x0dbrain.Event:2"))
        for piece in pieces(steps):
            for step, seconds, *values in piece.iter_rows():
                head = b"\x09" + struct.pack("<d", seconds) + b"\x10" + varint(step)
                file.writelines(
                    record(head + opening + struct.pack("<f", value))
                    for opening, value in zip(openings, values, strict=True)
                )
    return folder
