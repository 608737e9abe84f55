import statistics
from pathlib import Path

import numpy as np
import pytest
from recorded import Dashboard, layer_norms, lines_of, rows_of, torchrun

from watching import read

STEPS, DELAY = 6, 0.2


def test_two_ranks_under_ddp_and_fsdp(tmp_path):
    """One test, since each worker of a parallel test run would launch a shared fixture again."""
    with Dashboard() as dashboard:
        job = torchrun(Path(__file__).with_name("two_ranks.py"), dashboard.address, folder=tmp_path)
        assert job.returncode == 0, job.stderr
        dashboard.wait_for_finish(count=2)

    files = [tmp_path / "ddp.jsonl", tmp_path / "ddp.rank1.jsonl"]
    for rank, path in enumerate(files):
        lines, rows = lines_of(path), rows_of(path)
        assert lines[0]["world_size"] == 2
        assert [line["rank"] for line in lines] == [rank] * (STEPS + 2)
        assert [line for line in dashboard.lines if line["rank"] == rank] == [{**line, "run": "ddp"} for line in lines]
        assert [row["grad_norm"] for row in rows] == pytest.approx([rows[0]["expected"]] * STEPS, rel=1e-5)
        assert list(layer_norms(rows[0])) == ["0", "2"]
    assert rows_of(files[0])[0]["loss"] != rows_of(files[1])[0]["loss"]

    quick, slow = (statistics.median(row["compute_time"] for row in rows_of(path, "compute_time")) for path in files)
    assert slow >= DELAY
    assert quick < slow / 2  # though it waited for the slow rank in every step

    for name in ("fsdp.jsonl", "fsdp.rank1.jsonl"):
        rows = rows_of(tmp_path / name, "grad_norm")
        assert [row["step"] for row in rows] == [1, 3, 5]
        assert [row["grad_norm"] for row in rows] == pytest.approx([rows[0]["expected"]] * 3, rel=1e-5)
    for name in ("fsdp.jsonl", "callback.jsonl", "checked.jsonl"):
        first, second = read(tmp_path / name).layers.values()  # added up from the ranks' shares
        assert np.hypot(first.last, second.last) == pytest.approx(rows[0]["expected"], rel=1e-5)
    assert job.stderr.count("how far sharded gradients were clipped") == 2  # once by each rank
    assert job.stderr.count("the gradients are sharded") == 4
    assert job.stderr.count("'partial' is left out") == 1
