import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import sample_logs
from watching import alarms, append, healthy, lines, numbered, points, read, read_all, rows_of, steps


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_each_run_below_a_folder_is_found_once(tmp_path):
    state = json.dumps({"log_history": [{"step": 1, "loss": 1.0}]})
    files = {
        "factory/trainer_log.jsonl": numbered([1, 2]),
        "factory/checkpoint-1/trainer_state.json": state,
        "factory/logs/train.log": "step 1 loss 1.0\n",
        "factory/train_results.json": json.dumps({"epoch": 1, "train_loss": 1.0}, indent=0),
        "plain/checkpoint-1/trainer_state.json": state,
        "plain/checkpoint-2/trainer_state.json": state,
        "lightning_logs/version_0/metrics.csv": "step,loss\n1,2\n",
        "sweep/a.jsonl": numbered([1]),
        "sweep/b.jsonl": numbered([1]),
        "sweep/b.rank1.jsonl": numbered([1]),
        "data/train.jsonl": lines([{"text": "the loss 5", "label": 1}]),
        "train.py": "print('step 1 loss 2')\n",
    }
    for name, text in files.items():
        write(tmp_path / name, text)
    assert {run.name: run.format for run in read_all(tmp_path).runs} == {
        "factory": "jsonl",
        "plain": "trainer_state",
        "lightning_logs/version_0": "csv",
        "sweep/a": "jsonl",
        "sweep/b": "jsonl",
    }


def test_new_runs_and_better_logs_are_noticed(tmp_path, follow):
    watcher = follow(root := tmp_path / "outputs")
    watcher.look()
    root.mkdir()
    assert "no logs below this folder yet" in watcher.look(after=20).notices[0]
    write(root / "a" / "train.log", "step 1 loss 1.0\n")
    assert watcher.run(after=20).format == "console"
    write(root / "a" / "metrics.jsonl", numbered([1]))
    write(root / "b" / "metrics.jsonl", numbered([1]))
    assert [(run.name, run.format) for run in watcher.look(after=20).runs] == [("a", "jsonl"), ("b", "jsonl")]


def write_ranks(log, *per_rank):
    for rank, rows in enumerate(per_rank):
        append(log.with_name(f"run.rank{rank}.jsonl") if rank else log, lines(row | {"rank": rank} for row in rows))


def test_ranks_merge_into_a_mean_with_a_band(log):
    write_ranks(log, rows_of(loss=[1, 2]), rows_of(loss=[3, 6]))
    run = read(log)
    assert points(run) == [(1, 2), (2, 4)]
    assert [side.values.tolist() for side in run.bands["loss"]] == [[1, 2], [3, 6]]
    assert [(rank.rank, rank.loss) for rank in run.ranks] == [(0, 2), (1, 6)]


def test_a_lagging_rank_is_awaited_for_a_while(log, follow):
    write_ranks(log, rows_of(loss=[1, 2, 3]), rows_of(loss=[3]))
    watcher = follow(log)
    assert points(watcher.run()) == [(1, 2)]
    assert points(watcher.run(after=3)) == [(1, 2), (2, 2), (3, 3)]
    write_ranks(log, [], rows_of(2, loss=[4, 5]))
    assert points(watcher.run()) == [(1, 2), (2, 3), (3, 4)]


@pytest.mark.parametrize(("first_bad", "rank", "words"), [((51, 50), 1, "on rank 1"), ((50, 50), None, "same step")])
def test_the_rank_that_went_nonfinite_first_is_named(log, first_bad, rank, words):
    write_ranks(
        log, *(rows_of(loss=np.where(np.arange(1, 61) < bad, healthy(60, bad)[0], np.nan)) for bad in first_bad)
    )
    (alert,) = read(log).alerts
    assert (alert.kind, alert.step, alert.rank) == ("nonfinite", 50, rank)
    assert words in alert.message


def test_a_straggler_and_a_silent_rank_are_named(log):
    slow = np.where(np.arange(200) < 96, 0.1, 0.25)
    write_ranks(
        log,
        rows_of(loss=healthy(200, 0)[0], compute_time=[0.1] * 200),
        rows_of(loss=healthy(200, 1)[0], compute_time=slow),
        rows_of(loss=healthy(200, 2)[0], compute_time=[0.11] * 200)[:150],
    )
    assert [(alert.kind, alert.rank, alert.step) for alert in read(log).alerts] == [
        ("straggler", 1, 97),
        ("stall", 2, 150),
    ]


def blow_up(log, leads):
    loss, norm = healthy(300)
    loss[280:] = np.nan
    layers = {f"layer_grad_norm/{name}": healthy(300, seed)[1] for seed, name in enumerate(leads)}
    for values, lead in zip(layers.values(), leads.values(), strict=True):
        values[280 - lead :] *= 20
        values[280:] = np.nan
    log.write_text(lines(rows_of(loss=loss, grad_norm=norm, **layers)))
    return read(log).alerts[0]


@pytest.mark.parametrize(
    ("leads", "layer", "words"),
    [
        ({"a": 0, "b": 12, "c": 3}, "b", "first in b, at step 269"),
        ({"a": 0, "b": 0, "c": 0}, None, "All layers went in the same step"),
        ({"a": 5, "b": 5, "c": 0}, None, "a, b, all at step 276"),
    ],
)
def test_the_layer_that_went_first_is_named_but_never_guessed(log, leads, layer, words):
    alert = blow_up(log, leads)
    assert alert.layer == layer
    assert words in alert.message


def save_checkpoint(folder, step, value=1.0):
    (checkpoint := folder / f"checkpoint-{step}").mkdir()
    save_file({"w": np.full((4, 4), value, np.float32)}, checkpoint / "model.safetensors")
    return checkpoint


def test_the_checkpoint_is_the_newest_clean_one_before_the_first_sign(log):
    clean = save_checkpoint(log.parent, 100)
    save_checkpoint(log.parent, 200, np.nan)
    weights = save_checkpoint(log.parent, 250) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-8])
    save_checkpoint(log.parent, 275)  # finite, but after the layer began to go
    assert blow_up(log, {"a": 0, "b": 12}).checkpoint == str(clean)
    (note,) = read(log).checkpoint_notes.values()
    assert "checkpoint-250 is not ready" in note
    assert "checkpoint-200 is damaged" in note


def test_a_hugging_face_folder_gets_its_checkpoint_while_followed(tmp_path, follow):
    history = rows_of(loss=[*healthy(29)[0], 0, 0, 0, 0, 0])
    clean, last = save_checkpoint(tmp_path, 20), save_checkpoint(tmp_path, 34, np.nan)
    (last / "trainer_state.json").write_text(json.dumps({"log_history": history}))
    (run,) = follow(tmp_path).until(lambda snapshot: snapshot.runs[0].alerts[0].checkpoint).runs
    assert (alarms(run), run.alerts[0].checkpoint, steps(run)[-1]) == ([("loss_collapse", 30)], str(clean), 34)


def test_ranks_that_join_at_a_resume_belong_to_that_attempt(log):
    first, second = rows_of(loss=healthy(60)[0]), rows_of(51, loss=[*healthy(100)[0][50:], np.nan])
    write_ranks(log, first + second, second)
    run = read(log)
    assert (len(run.loss), run.health) == (111, "critical")


def test_event_files_become_one_run_once_checkpoints_show_whose_they_are(tmp_path, follow):
    sample_logs.write_events(tmp_path / "job" / "runs" / "Dec25_host", 5)
    watcher = follow(tmp_path)
    assert watcher.run().name == "job/runs/Dec25_host"
    save_checkpoint(tmp_path / "job", 5)
    assert (watcher.run(after=20).name, len(watcher.run().loss)) == ("job", 5)


def test_logs_named_for_their_runs_count_whatever_their_format(tmp_path):
    for name in ("baseline.jsonl", "baseline.csv", "bigger.csv"):
        write(tmp_path / name, numbered([1]) if name.endswith("jsonl") else "step,loss\n1,2\n")
    assert [(run.name, run.format) for run in read_all(tmp_path).runs] == [("baseline", "jsonl"), ("bigger", "csv")]
