import math
import os
import sys
from fractions import Fraction
from socket import gethostname

import numpy as np
import pytest
from recorded import complaints, lines_of, rows_of, run_script, wait_until

from trainwatch_core import Recorder


def without_time(lines):
    return [{name: value for name, value in line.items() if name != "time"} for line in lines]


def test_a_run_is_a_start_event_rows_and_a_finish_event(tmp_path):
    path = tmp_path / "new" / "run.jsonl"
    with Recorder(path, total_steps=2) as recorder:
        recorder.log(1, loss=2.5, lr=1e-3)
        recorder.log(step=1, metrics={"val/loss": 3.0}, tokens=7)
    assert without_time(lines_of(path)) == [
        {"event": "start", "trainwatch": 1, "total_steps": 2, "rank": 0, "host": gethostname(), "pid": os.getpid()},
        {"step": 1, "loss": 2.5, "lr": 1e-3},
        {"step": 1, "val/loss": 3.0, "tokens": 7},
        {"event": "finish"},
    ]
    assert all(line["time"] > 1e9 for line in lines_of(path))


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ({"a": math.nan, "b": math.inf, "c": -math.inf}, {"a": "nan", "b": "inf", "c": "-inf"}),
        ({"a": np.float32(0.5), "b": np.int64(3), "c": np.array([2.0])}, {"a": 0.5, "b": 3, "c": 2.0}),
        ({"val": {"top": {1: 0.5}}}, {"val/top/1": 0.5}),
        ({"lr": [0.1], "done": True, "half": Fraction(1, 2), "none": None}, {"lr": 0.1, "done": 1, "half": 0.5}),
        ({"time": 0.3, "rank": 16, "event": 2, "step": 9}, {"time_value": 0.3, "rank_value": 16, "event_value": 2}),
        ({"flops": 10**24, "é:null": 1e-300}, {"flops": 10**24, "é:null": 1e-300}),
        ({"a}\n\ud800": 1}, {"a}\n\ud800": 1}),
    ],
)
def test_values_are_stored_as_flat_strict_json(tmp_path, caplog, given, stored):
    with Recorder(tmp_path / "run.jsonl") as recorder:
        recorder.log(np.int32(1), given)
    assert without_time(rows_of(tmp_path / "run.jsonl")) == [{"step": 1, **stored}]
    assert not complaints(caplog)


def test_what_is_not_a_number_is_left_out_with_one_warning(tmp_path, caplog):
    with Recorder(tmp_path / "run.jsonl") as recorder:
        for step in range(3):
            recorder.log(step, note="text", loss=1.0, picture=np.zeros((2, 2)), thing=object())
    assert without_time(rows_of(tmp_path / "run.jsonl")) == [{"step": step, "loss": 1.0} for step in range(3)]
    assert len(complaints(caplog)) == 1
    assert "'note'" in complaints(caplog)[0]


def test_a_row_reaches_the_file_while_the_trainer_does_nothing(tmp_path):
    with Recorder(tmp_path / "run.jsonl") as recorder:
        recorder.log(1, loss=1.0)
        wait_until(lambda: rows_of(tmp_path / "run.jsonl"))
        assert [line.get("event") for line in lines_of(tmp_path / "run.jsonl")] == ["start", None]


@pytest.mark.parametrize(("before", "added"), [(b'{"step": 1}\n', b""), (b'{"step": 1}\n{"ste', b"\n")])
def test_a_resume_appends_on_a_line_of_its_own(tmp_path, before, added):
    (tmp_path / "run.jsonl").write_bytes(before)
    Recorder(tmp_path / "run.jsonl").close()
    assert (tmp_path / "run.jsonl").read_bytes().startswith(before + added + b'{"event":"start"')


def test_the_file_stays_put_when_the_trainer_changes_folder(tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path)
    with Recorder() as recorder:
        monkeypatch.chdir("other")
        recorder.log(1, loss=1.0)
    assert len(rows_of(tmp_path / "run.jsonl")) == 1


@pytest.mark.parametrize(
    ("error", "ending"),
    [
        (RuntimeError("out of memory"), {"event": "crash", "message": "RuntimeError: out of memory"}),
        (SystemExit(3), {"event": "crash", "message": "SystemExit: 3"}),
        (SystemExit(0), {"event": "finish", "message": "interrupted", "stopped": True}),
        (KeyboardInterrupt(), {"event": "finish", "message": "interrupted", "stopped": True}),
    ],
)
def test_an_exception_is_logged_and_passed_on(tmp_path, error, ending):
    with pytest.raises(type(error)), Recorder(tmp_path / "run.jsonl") as recorder:
        raise error
    recorder.close()
    recorder.log(1, loss=1.0)
    assert without_time(lines_of(tmp_path / "run.jsonl"))[1:] == [ending]


@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.parametrize(("last_line", "event"), [("pass", "finish"), ("1 / 0", "crash")])
def test_without_a_with_block_the_end_of_the_process_closes_the_log(tmp_path, last_line, event, in_child):
    start = "multiprocessing.get_context('fork').Process(target=train).start()" if in_child else "train()"
    source = f"""
        import multiprocessing
        def train():
            Recorder().log(1, loss=1.0)
            {last_line}
        {start}
    """
    run_script(source, tmp_path)
    assert [line.get("event") for line in lines_of(tmp_path / "run.jsonl")] == ["start", None, event]


def test_recording_floats_loads_no_heavy_library(tmp_path):
    source = """
        import sys
        with Recorder() as recorder:
            recorder.log(1, loss=1.0)
        print(*{"torch", "numpy", "polars", "pyarrow", "textual", "rich"} & set(sys.modules))
    """
    assert run_script(source, tmp_path).stdout == "\n"
    assert len(rows_of(tmp_path / "run.jsonl")) == 1


@pytest.mark.parametrize(("given", "rank", "written"), [("a", 0, "a"), ("a", 3, "a.rank3"), ("a.rank3", 3, "a.rank3")])
def test_before_the_process_group_exists_the_environment_gives_the_rank(tmp_path, monkeypatch, given, rank, written):
    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("WORLD_SIZE", "4")
    with Recorder(tmp_path / f"{given}.jsonl") as recorder:
        recorder.log(1, loss=1.0)
    lines = lines_of(tmp_path / f"{written}.jsonl")
    assert [line["rank"] for line in lines] == [rank] * 3
    assert lines[0]["world_size"] == 4


def test_the_package_has_no_other_attribute():
    with pytest.raises(AttributeError):
        sys.modules["trainwatch_core"].Missing  # noqa: B018
