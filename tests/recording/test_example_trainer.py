import math
from pathlib import Path

from recorded import layer_norms, lines_of, rows_of, run_python, torchrun
from safetensors.torch import load_file

EXAMPLE = Path(__file__).parents[2] / "examples" / "train.py"


def test_the_planted_layer_goes_first_then_the_loss_and_then_the_checkpoints(tmp_path):
    job = run_python(EXAMPLE, "--blow-up", 80, "--steps", 150, "--save-every", 75, folder=tmp_path)
    assert job.returncode == 0, job.stderr
    assert "blocks.2.mlp" in job.stdout
    rows = rows_of(tmp_path / "run.jsonl", "loss")
    healthy, faulty = rows[50:79], rows[79:]

    def leaves_its_range(layer):
        highest = max(layer_norms(row)[layer] for row in healthy)
        return next(row["step"] for row in faulty if not float(layer_norms(row)[layer]) < 3 * highest)

    first, second, *_ = sorted(layer_norms(rows[0]), key=leaves_its_range)
    assert first == "blocks.2.mlp"
    assert leaves_its_range(first) + 5 <= leaves_its_range(second)
    assert healthy[-1]["loss"] < 0.75 * rows[0]["loss"]
    assert sum(rows[0]["loss"] < float(row["loss"]) < math.inf for row in faulty) >= 5
    assert rows[-1]["loss"] == "nan"
    checkpoints = [load_file(tmp_path / f"checkpoint-{step}" / "model.safetensors") for step in (75, 150)]
    assert [all(tensor.isfinite().all() for tensor in each.values()) for each in checkpoints] == [True, False]


def test_the_example_runs_under_torchrun(tmp_path):
    job = torchrun(EXAMPLE, "--steps", 5, "--save-every", 5, "--output", "out/run.jsonl", folder=tmp_path)
    assert job.returncode == 0, job.stderr
    first, second = (lines_of(tmp_path / "out" / name) for name in ("run.jsonl", "run.rank1.jsonl"))
    assert first[-1]["event"] == second[-1]["event"] == "finish"
    assert first[5]["grad_norm"] == second[5]["grad_norm"]
    assert first[5]["loss"] != second[5]["loss"]
    assert (tmp_path / "out" / "checkpoint-5" / "model.safetensors").exists()
