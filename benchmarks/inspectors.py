"""The inspectors beside gguf-dump and sft, and their memory on ten times the data."""

import json
import math
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import PEERS, PRODUCT, Cost, Result, cost_of

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 262_144
ROWS = 2_000_000
FLAT = 1.25  # the most that memory may grow on ten times the data


def results(scratch: Path) -> list[Result]:
    # A child's peak memory starts at its parent's, so this process stays small and another one writes the files.
    subprocess.run([sys.executable, __file__, "--write", scratch], check=True)
    vocabulary, model = scratch / "vocabulary.gguf", scratch / "model.safetensors"
    opened, dumped = cost_of(PRODUCT, "inspect", vocabulary), cost_of(PEERS / "gguf-dump", vocabulary, repeats=1)
    scanned, peer = cost_of(PRODUCT, "inspect", model, "--stats"), cost_of(PEERS / "sft", "stat", model)
    larger = cost_of(PRODUCT, "inspect", scratch / "larger.safetensors", "--stats", repeats=1)
    table, longer = (
        cost_of(PRODUCT, "inspect", scratch / name, "--mode", "outliers", repeats=1)
        for name in ("table.parquet", "longer.parquet")
    )
    small, huge = (cost_of(PRODUCT, "inspect", path) for path in (model, scratch / "huge.safetensors"))
    checked = cost_of(PRODUCT, "inspect", scratch / "chat-model")
    for name in ("larger.safetensors", "huge.safetensors", "longer.parquet"):
        (scratch / name).unlink()
    gguf_gain, scan_gain = dumped.seconds / opened.seconds, peer.seconds / scanned.seconds
    return [
        Result(
            "Open a GGUF with 262k tokens",
            f"{_shown(opened)} ({gguf_gain:.0f}×)",
            f"`gguf-dump`: {_shown(dumped)}",
            "30× faster",
            gguf_gain >= 30,
        ),
        Result(
            "`--stats` on SmolLM2-135M",
            f"{_shown(scanned)} ({scan_gain:.1f}×)",
            f"`sft stat`: {_shown(peer)}",
            "4× faster, under 250 MB",
            scan_gain >= 4 and scanned.megabytes < 250,
        ),
        _flat("`--stats` on ten times that model", larger, scanned),
        _flat(f"Outliers in {10 * ROWS // 10**6}M rows of Parquet", longer, table),
        Result(
            "Open a 100 GB model (a sparse file)",
            _shown(huge),
            f"269 MB: {_shown(small)}",
            "as fast",
            huge.seconds < 1.5 * small.seconds,
        ),
        Result(
            "Check SmolLM2's weights, config, tokenizer and template",
            _shown(checked),
            f"its weights alone: {_shown(small)}",
            "under 1 s",
            checked.seconds < 1,
        ),
    ]


def _shown(cost: Cost) -> str:
    return f"{cost.seconds:.2f} s, {cost.megabytes:,.0f} MB"


def _flat(work: str, large: Cost, small: Cost) -> Result:
    return Result(
        work, _shown(large), f"a tenth: {_shown(small)}", "flat memory", large.megabytes < FLAT * small.megabytes
    )


def _write_files(scratch: Path) -> None:
    from huggingface_hub import hf_hub_download, snapshot_download

    model = scratch / "model.safetensors"
    shutil.copyfile(hf_hub_download(MODEL, "model.safetensors"), model)  # sft refuses the cache's links
    _write_enlarged(model, scratch / "larger.safetensors", 10, sparse=False)
    _write_enlarged(model, scratch / "huge.safetensors", math.ceil(100e9 / model.stat().st_size), sparse=True)
    (scratch / "chat-model").symlink_to(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    _write_vocabulary(scratch / "vocabulary.gguf")
    _write_table(scratch / "table.parquet", ROWS)
    _write_table(scratch / "longer.parquet", 10 * ROWS)


def _write_enlarged(model: Path, path: Path, times: int, sparse: bool) -> None:
    """The same tensors, each `times` as long."""
    content = model.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    entries = {name: entry for name, entry in json.loads(content[8:start]).items() if name != "__metadata__"}
    spans = sorted(entry["data_offsets"] for entry in entries.values())
    for entry in entries.values():
        entry["shape"][0] *= times
        entry["data_offsets"] = [offset * times for offset in entry["data_offsets"]]
    header = json.dumps(entries).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for first, last in () if sparse else spans:
            file.write(content[start + first : start + last] * times)
        file.truncate(8 + len(header) + spans[-1][1] * times)


def _write_vocabulary(path: Path) -> None:
    """As a Gemma tokenizer is stored: tokens, scores, types, and about two merges a token."""
    import gguf

    writer = gguf.GGUFWriter(path, "gemma3")
    writer.add_token_list([f"▁{index:x}" for index in range(TOKENS)])
    writer.add_token_scores([-float(index) for index in range(TOKENS)])
    writer.add_token_types([1] * TOKENS)
    writer.add_token_merges([f"▁{index // 16:x} {index % 16:x}" for index in range(2 * TOKENS)])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def _write_table(path: Path, rows: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    random, group = np.random.default_rng(0), 1_000_000
    columns = {f"feature_{index}": random.normal(size=group) for index in range(4)}
    table = pa.table(
        {**columns, "tokens": random.poisson(300, group), "split": random.choice(["train", "test"], group)}
    )
    with pq.ParquetWriter(path, table.schema) as writer:
        for _ in range(rows // group):
            writer.write_table(table)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        _write_files(Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            print(*results(Path(folder)), sep="\n")
