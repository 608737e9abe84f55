"""A metric that only the second of a trainer's logs holds."""

import json

from watching import append, lines, points, read, read_text, steps


def first_log(at):
    return lines({"current_steps": step, "loss": 9 / step, "lr": 0.1} for step in at)


def history(at, scale=9):
    return [{"step": step, "loss": scale / step, "learning_rate": 0.1, "grad_norm": step / 10} for step in at]


def save_state(folder, at, scale=9):
    folder.mkdir(exist_ok=True)
    (folder / "trainer_state.json").write_text(json.dumps({"log_history": history(at, scale)}))


def test_it_is_added_and_what_both_hold_is_not(tmp_path):
    append(tmp_path / "trainer_log.jsonl", first_log(range(1, 21)))
    save_state(tmp_path, range(1, 21))
    run = read(tmp_path)
    assert (sorted(run.metrics), run.roles.grad_norm, len(run.inputs)) == (["grad_norm", "loss", "lr"], "grad_norm", 2)
    assert points(run, "grad_norm") == [(step, step / 10) for step in range(1, 21)]


def test_the_log_of_another_run_adds_nothing(tmp_path):
    append(tmp_path / "trainer_log.jsonl", first_log(range(1, 21)))
    save_state(tmp_path, range(1, 21), scale=8)
    assert sorted(read(tmp_path).metrics) == ["loss", "lr"]


def test_it_follows_the_checkpoints_through_a_resume(tmp_path, follow):
    append(tmp_path / "trainer_log.jsonl", first_log(range(1, 16)))
    save_state(tmp_path / "checkpoint-10", range(1, 11))
    watcher = follow(tmp_path)
    assert steps(watcher.run(after=20), "grad_norm") == list(range(1, 11))
    append(tmp_path / "trainer_log.jsonl", first_log(range(11, 23)))
    save_state(tmp_path / "checkpoint-20", range(1, 21))
    run = watcher.run(after=20)
    assert steps(run, "grad_norm") == list(range(1, 21))
    assert [stretch.attempt for stretch in run.metrics["grad_norm"].stretches] == [0, 1]


def test_a_console_adds_only_what_has_a_known_meaning(tmp_path):
    append(tmp_path / "trainer_log.jsonl", first_log(range(1, 21)))
    printed = (f"step {step} | loss {9 / step:.4f} | gnorm 1.{step} | queue 0.{step}\n" for step in range(1, 21))
    append(tmp_path / "slurm-7.out", "".join(printed))
    run = read(tmp_path)
    assert (sorted(run.metrics), len(run.metrics["gnorm"])) == (["gnorm", "loss", "lr"], 20)


def test_a_runtime_beside_each_loss_is_no_finish():
    rows = [row | {"train_runtime": 1.5} for row in history(range(1, 9))]
    assert read_text(lines(rows)).state == "unknown"
    assert read_text(lines([*rows, {"step": 8, "train_runtime": 2.0, "train_loss": 1.0}])).state == "finished"
