"""What a log seems to say is not always what was logged: cut numbers, stray bytes, summaries and our own outputs."""

import json
import os

import pytest
from test_job_folders import OUT_OF_MEMORY, printed, write
from torch.utils.tensorboard import SummaryWriter

from trainwatch_core.common import limits
from trainwatch_core.formats import jsonl
from trainwatch_core.runs.events import Note, Notes
from trainwatch_core.runs.keys import attempt_of
from trainwatch_tui.cli import main
from watching import append, lines, numbered, points, read, read_all, read_pieces, read_text, steps

WRITERS = {"console": ("", "step {} loss {}"), "csv": ("step,loss\n", "{},{}")}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(
    ("above", "last", "is_read"),
    [
        ("2.0906e-04", "2.0312", False),
        ("2.0906e-04", "2.0312e-", False),
        ("2.0906e-04", "2.0312e-0", False),
        ("2.0906e-04", "2.0312e-04", True),
        ("0.000101234567", "9.8712", False),
        ("12.9312", "1", False),
        ("2.9312", "2.9", False),
        ("2.9312", "2.9100", True),
        ("2.9312", "29.1234", True),
        ("2.9312", "nan", True),
    ],
)
def test_a_last_number_without_a_line_ending_is_read_only_if_it_is_whole(kind, above, last, is_read):
    header, row = WRITERS[kind]
    whole = header + "".join(row.format(step, above) + "\n" for step in range(1, 30))
    for pieces in ([whole + row.format(30, last)], [whole, row.format(30, last)]):
        (run,) = read_pieces(pieces).runs
        assert (steps(run)[-1], run.skipped_lines) == ((30, 0) if is_read else (29, 1))


@pytest.mark.parametrize("bulk_bytes", [100, jsonl.BULK_BYTES])
def test_true_and_false_are_one_and_zero(monkeypatch, bulk_bytes):
    import polars  # noqa: F401 - once it is loaded, it reads every large piece

    monkeypatch.setattr(jsonl, "BULK_BYTES", bulk_bytes)
    rows = [{"step": step, "loss": 2.0, "overflow": step > 20} for step in range(1, 41)]
    as_numbers = read_text(lines(row | {"overflow": int(row["overflow"])} for row in rows))
    table = "step,loss,overflow\n" + "".join("{step},{loss},{overflow}\n".format(**row) for row in rows)
    for run in (read_text(lines(rows)), read_text(table), read_text(table.upper().replace("OVERFLOW", "overflow"))):
        assert points(run, "overflow") == points(as_numbers, "overflow")
    assert read_text(lines(rows)).verdict == as_numbers.verdict != "ok"


@pytest.mark.parametrize("place", [0, 5])
def test_a_stray_byte_changes_no_other_line(log, place):
    rows = [json.dumps({"step": step, "loss": 1, "σ": 2}, ensure_ascii=False).encode() for step in range(10)]
    log.write_bytes(b"\n".join([*rows[:place], b"caf\xe9", *rows[place:]]))
    run = read(log)
    assert ({name: len(series) for name, series in run.metrics.items()}, run.skipped_lines) == (
        {"loss": 10, "σ": 10},
        1,
    )


def test_utf16_is_read_however_it_arrives():
    data = numbered(range(1, 9), σ=1).encode("utf-16")
    (run,) = read_pieces(data[start : start + 7] for start in range(0, len(data), 7)).runs
    assert steps(run, "σ") == list(range(1, 9))


def attempts(run, metric="loss"):
    return sorted(set(attempt_of(run.metrics[metric].keys).tolist()))


def train(writer, numbers):
    for step in numbers:
        writer.add_scalar("loss", 8 / (step + 8), step)
        writer.add_scalar("accuracy", step / 64, step)
    writer.flush()


def test_a_lone_point_at_step_0_is_a_summary(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        train(writer, range(30))
        writer.add_scalar("loss", 0.01)
        train(writer, range(30, 40))
        writer.add_scalar("test_score", 0.5)
        writer.add_hparams({"lr": 0.1}, {"loss": 0.01, "accuracy": 0.9}, run_name=".")
    run = read(tmp_path)
    assert (steps(run), steps(run, "accuracy"), run.step) == (list(range(40)), list(range(40)), 39)
    assert (attempts(run), points(run, "test_score"), run.config["lr"]) == ([0], [(0, 0.5)], 0.1)


def test_a_point_at_step_0_that_others_follow_begins_a_restart(tmp_path, follow):
    with SummaryWriter(tmp_path) as writer:
        train(writer, [*range(30), 0])
        watcher = follow(tmp_path)
        assert steps(watcher.run()) == list(range(30))
        train(writer, range(1, 5))
    for run in (watcher.run(), read(tmp_path)):
        for metric in ("loss", "accuracy"):
            assert (steps(run, metric), attempts(run, metric)) == ([*range(30), *range(5)], [0, 1])


def crashed_job(folder):
    write(folder, {"metrics.jsonl": numbered(range(1, 31)), "slurm-42.out": printed(range(1, 31)) + OUT_OF_MEMORY})
    return folder


@pytest.mark.parametrize("has_metrics_file", [True, False])
def test_an_export_in_the_jobs_folder_hides_no_crash(tmp_path, has_metrics_file):
    crashed_job(tmp_path)
    if not has_metrics_file:
        (tmp_path / "metrics.jsonl").unlink()
    before = read_all(tmp_path).to_json()
    for _ in range(2):
        assert main(["export", str(tmp_path), "-o", str(tmp_path / "runs.csv")]) == 0
        os.utime(tmp_path / "runs.csv", (1.8e9, 1.8e9))
        assert read_all(tmp_path).to_json() == before
    assert read_all(*tmp_path.iterdir()).verdict == before["verdict"] == "critical"
    assert points(read(tmp_path / "runs.csv")) == points(read(tmp_path))


@pytest.mark.parametrize("job_count", [1, 2])
@pytest.mark.parametrize("words", ["check", "check --json", "check --follow", "compare", "compare --json"])
def test_a_printed_report_is_no_console(tmp_path, capsys, words, job_count):
    main([*words.split(), *(str(crashed_job(tmp_path / f"job{number}")) for number in range(job_count))])
    write(tmp_path / "healthy", {"metrics.jsonl": numbered(range(1, 31)), "check.out": capsys.readouterr().out})
    run = read(tmp_path / "healthy")
    assert (run.verdict, len(run.inputs)) == ("ok", 1)


def test_only_the_console_of_a_later_launch_puts_a_crash_in_the_past(tmp_path):
    append(crashed_job(tmp_path) / "upload.out", "uploading\n")
    os.utime(tmp_path / "upload.out", (1.8e9, 1.8e9))
    assert read(tmp_path).state == "crashed"


def test_of_very_many_notes_the_first_and_the_latest_are_kept():
    notes, half = Notes(), limits.NOTES // 2
    notes.add(Note(0, 0, "start", {}))
    for key in range(3 * limits.NOTES):
        notes.add(Note(key, 0, "batch", {}))
    assert [note.key for note in notes] == [0, *range(half), *range(3 * limits.NOTES - half, 3 * limits.NOTES)]


def test_a_pipe_gives_all_that_the_same_file_does(tmp_path):
    text = "".join(f"{{'loss': {4 / step:.4f}, 'learning_rate': 0.001, 'epoch': 0.{step}}}\n" for step in range(1, 4))
    (path := tmp_path / "job.out").write_text(text := "  0%|          | 0/30 [00:00<?, ?it/s]\n" + text)
    assert points(read_text(text)) == points(read(path))
