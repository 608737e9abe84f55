import json
import os
import struct
import subprocess
import sys

import numpy as np
import pytest
from weight_files import layered_weights, write_gguf, write_lora, write_safetensors

from trainwatch_tui.cli import main

ODD = "[bold]模型[/]\x1b[31m"
ODD_AS_SHOWN = r"[bold]模型[/]\x1b[31m"


@pytest.fixture
def run(capsys):
    return lambda *words: (main([str(word) for word in words]), *capsys.readouterr())


def test_verbosity_lists_twenty_tensors_then_all(tmp_path, run):
    path = write_safetensors(tmp_path / "m.safetensors", layered_weights(layers=10))
    assert [run("inspect", path, *flag)[1].count(".weight") for flag in ([], ["-v"], ["-vv"])] == [0, 20, 32]
    assert "and 12 more tensors" in run("inspect", path, "-v")[1]


def test_a_problem_of_severity_error_exits_1_with_strict_json(tmp_path, run):
    path = write_safetensors(tmp_path / "m.safetensors", {"w": np.array([np.nan], "f4")})
    assert run("inspect", path)[0] == 0
    status, out, _ = run("inspect", path, "--stats", "--json")
    report = json.loads(out, parse_constant=pytest.fail)
    assert (status, report["schema"], report["kind"], report["tensors"][0]["stats"]["nan"]) == (1, 1, "safetensors", 1)


def test_an_adapter_prints_its_settings_and_heat_map(tmp_path, run):
    out = run("inspect", write_lora(tmp_path), "--stats")[1]
    assert out.startswith("LoRA adapter (PEFT) · 768 trainable parameters")
    assert "Rank 4   Alpha 8   Scale 2" in out
    assert "q_proj ░░░" in out


def test_diff_exits_1_on_a_difference(tmp_path, run):
    before = write_safetensors(tmp_path / "a.safetensors")
    after = write_safetensors(tmp_path / "b.safetensors", layered_weights() | {"norm.weight": np.full(32, 1.5, "f4")})
    assert (run("diff", before, before)[0], run("diff", before, after)[0]) == (0, 1)
    assert json.loads(run("diff", before, after, "--json")[1])["changed"] == [
        {"name": "norm.weight", "relative_change": 0.5}
    ]


def test_outliers_narrowed_to_a_column(tmp_path, run):
    (tmp_path / "t.csv").write_text("a,b\n" + "1,1\n" * 17 + "50,1\n")
    out = run("inspect", tmp_path / "t.csv", "--mode", "outliers", "--columns", "a", "--z-threshold", "2", "--json")[1]
    assert [(c["name"], c["outliers"]) for c in json.loads(out)["columns"]] == [("a", {"count": 1, "rows": [17]})]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent.gguf", "no such file"),
        ("notes.xyz", ".safetensors .gguf"),
        ("folder", "adapter_config.json"),
        ("pipe.csv", "not a regular file"),
        *((f"junk.{suffix}", "junk.") for suffix in ("safetensors", "gguf", "parquet", "arrow", "jsonl", "pt")),
    ],
)
def test_what_cannot_be_read_is_one_line_and_exit_2(tmp_path, run, name, cause):
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe.csv")
    if name.startswith(("junk", "notes")):
        (tmp_path / name).write_text("not what its name says")
    status, out, err = run("inspect", tmp_path / name)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert name in err
    assert cause in err


def test_odd_names_are_printed_literally(tmp_path, run):
    model = write_safetensors(tmp_path / "m.safetensors", {ODD: np.array([np.nan], "f4")}, {ODD: ODD})
    table = tmp_path / "t.csv"
    table.write_text(f"{ODD},n{ODD}\n{ODD},1\n")
    commands = [["inspect", model, "--stats", "-v"], ["diff", model, write_safetensors(tmp_path / "b.safetensors")]]
    commands += [["inspect", table, "-v", "--mode", mode] for mode in ("summary", "schema", "distribution", "outliers")]
    for command in commands:
        out = run(*command)[1]
        assert ODD_AS_SHOWN in out
        assert "\x1b" not in out


def in_python(code, *words):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", code, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, env=environment)


def gguf_with(value):
    return b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 1) + b"k" + value


PAST_A_LIMIT = {
    "header.safetensors": struct.pack("<Q", 2_000_000_000) + b"{",
    "tensors.gguf": b"GGUF" + struct.pack("<IQQ", 3, 2**40, 0),
    "keys.gguf": b"GGUF" + struct.pack("<IQQ", 3, 0, 2**40),
    "string.gguf": gguf_with(struct.pack("<IQ", 8, 2_000_000_000)),
    "strings.gguf": gguf_with(struct.pack("<IIQ", 9, 8, 200_000_000)),
    "numbers.gguf": gguf_with(struct.pack("<IIQ", 9, 6, 200_000_000)),
    "nesting.gguf": gguf_with(struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 5000),
    "model.safetensors.index.json": b"{",
}
CAPPED = """
import resource, sys
from trainwatch_tui.cli import main
resource.setrlimit(resource.RLIMIT_DATA, (400_000_000,) * 2)
print([main(["inspect", path]) for path in sys.argv[1:]])
"""


def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path):
    for name, start in PAST_A_LIMIT.items():
        (tmp_path / name).write_bytes(start)
        os.truncate(tmp_path / name, 3_000_000_000)  # sparse: every claim in the header could be true
    done = in_python(CAPPED, *(tmp_path / name for name in PAST_A_LIMIT))
    assert done.stdout.strip() == str([2] * len(PAST_A_LIMIT)), done.stderr
    assert ["limit" in line.rpartition(": ")[2] for line in done.stderr.splitlines()] == [True] * len(PAST_A_LIMIT)


def test_tables_past_a_limit_are_refused(tmp_path, run):
    (tmp_path / "wide.csv").write_text(",".join(f"c{index}" for index in range(20_001)))
    (tmp_path / "huge.jsonl").touch()
    os.truncate(tmp_path / "huge.jsonl", 3_000_000_000)
    (tmp_path / "deep.jsonl").write_text('{"a":' * 100_000)
    for name, cause in (
        ("wide.csv", "limit is 20,000"),
        ("huge.jsonl", "over the limit of 64,000,000 bytes"),
        ("deep.jsonl", "too deeply"),
    ):
        assert cause in run("inspect", tmp_path / name)[2]


def test_the_pane_and_a_model_report_load_no_heavy_library(tmp_path):
    code = """
import sys, trainwatch_core.inspection.checkpoints
print("numpy" in sys.modules, file=sys.stderr)
import trainwatch_tui.files.pane, trainwatch_tui.cli
trainwatch_tui.cli.main(["inspect", sys.argv[1]])
print({"polars", "pyarrow", "gguf", "torch", "ml_dtypes"} & set(sys.modules), file=sys.stderr)
"""
    assert in_python(code, write_gguf(tmp_path / "m.gguf")).stderr == "False\nset()\n"
