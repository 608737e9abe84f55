import json
import math
import struct

import numpy as np
import pytest
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from trainwatch_core.common import limits
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.formats.base import ReadOptions
from trainwatch_core.names import Roles, assign_roles
from trainwatch_core.watch.config import Config
from watching import alarms, append, lines, numbered, points, read, read_all, read_text, steps


def test_json_values_of_every_spelling():
    run = read_text(
        '{"step": 1, "loss": "2.5", "val": {"loss": 3, "top": {"1": 0.5}}, "ok": true, "note": "x", "list": [1]}\n'
        'not json\n\n{"step": "2", "loss": NaN, "late": -Infinity}\n{"step": 3, "loss": "inf", "late": null}\n[1]\n'
    )
    assert list(run.metrics) == ["loss", "val/loss", "val/top/1", "ok", "late"]
    assert str(points(run)) == "[(1, 2.5), (2, nan), (3, inf)]"
    assert points(run, "late") == [(2, -math.inf)]
    assert (run.skipped_lines, run.roles.val_loss) == (2, "val/loss")


@pytest.mark.parametrize(
    "time", [1790000000, 1790000000000, 1790000000 * 10**9, "2026-09-21T14:13:20Z", "2026-09-21 16:13:20+02:00"]
)
def test_times(time):
    run = read_text(lines([{"step": 1, "loss": 1, "time": time}]))
    assert (run.clock.last, list(run.metrics)) == (1790000000, ["loss"])


def test_a_small_time_is_a_metric():
    run = read_text(lines([{"iteration": 19, "total_loss": 1, "time": 0.5}]))
    assert (run.clock, points(run, "time")) == (None, [(19, 0.5)])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("train_loss loss eval_loss loss_scale learning_rate grad_norm", "loss eval_loss grad_norm learning_rate"),
        ("train/train_loss train/loss val/loss test/loss lr-Adam norm", "train/loss val/loss norm lr-Adam"),
        ("loss_cls total_loss train_lr grad_norm_max grad_norm_mean", "total_loss None grad_norm_mean train_lr"),
        ("train_loss_epoch train_loss_step valLoss weight_norm", "train_loss_step valLoss None None"),
        ("layer_grad_norm/loss_head accuracy", "None None None None"),
    ],
)
def test_roles(names, expected):
    roles = assign_roles(names.split(), Roles())
    assert f"{roles.loss} {roles.val_loss} {roles.grad_norm} {roles.lr}" == expected


def test_chosen_keys_win():
    config = Config(roles=Roles(loss="objective"), reading=ReadOptions(step_key="tokens"))
    run = read_text(lines([{"step": 1, "tokens": 512, "objective": 3, "loss": 9}]), config)
    assert (run.roles.loss, points(run, "objective")) == ("objective", [(512, 3)])


def test_epochs_are_the_steps_of_a_log_without_any():
    run = read_text(lines({"train_loss": 1 / (epoch + 1), "test_loss": 2, "epoch": epoch} for epoch in (0, 1, 5)))
    assert steps(run, "train_loss") == steps(run, "test_loss") == [0, 1, 5]


def test_a_counter_that_resets_each_epoch_is_no_restart():
    rows = [{"env_info": "linux", "seed": 1}]
    for epoch in (1, 2, 3):
        rows += [{"mode": "train", "epoch": epoch, "iter": batch, "loss": 1 / epoch} for batch in (50, 100)]
        rows.append({"mode": "val", "epoch": epoch, "iter": 7, "loss": 2.0})
    run = read_text(lines(rows))
    assert (steps(run), steps(run, "val/loss"), run.alerts) == ([50, 100, 150, 200, 250, 300], [100, 200, 300], ())


def test_evaluation_that_counts_epochs_is_placed_where_training_stands():
    rows = [{"loss": 1, "epoch": 1, "iter": 900, "step": 900}, {"coco/bbox_mAP": 0.3, "step": 1}]
    assert steps(read_text(lines(rows)), "coco/bbox_mAP") == [900]


def test_a_step_written_as_a_fraction():
    run = read_text(lines([{"loss": 1, "global_step/max_steps": "5/100"}]))
    assert (run.step, run.total_steps) == (5, 100)


def test_a_resume_keeps_the_abandoned_part_apart():
    run = read_text(numbered(range(1, 16)) + numbered(range(11, 21)))
    parts = [(steps(run)[part.start], steps(run)[part.stop - 1], part.abandoned) for part in run.loss.stretches]
    assert parts == [(1, 10, False), (11, 15, True), (11, 20, False)]
    assert [alert.message for alert in run.alerts] == ["Resumed at step 11, after reaching step 15."]


def test_a_version_1_log_opens_whole():
    run = read_text(
        '{"event":"start","trainwatch":1,"time":1790000000.0,"total_steps":20,"rank":0}\n'
        '{"step":1,"time":1790000000.5,"loss":5.1,"grad_norm":"inf","layer_grad_norm/blocks.0.attn":0.4}\n'
        '{"event":"crash","time":1790000001.0,"message":"RuntimeError: boom","dropped":3}\n'
        '{"event":"start","trainwatch":1,"time":1790000009.0,"total_steps":30,"rank":0}\n'
        '{"step":2,"time":1790000010.0,"loss":4.0,"grad_norm":2.0}\n'
        '{"event":"finish","time":1790000011.0,"message":"interrupted","stopped":true}\n'
    )
    assert (list(run.metrics), list(run.layers)) == (["loss", "grad_norm"], ["blocks.0.attn"])
    assert (points(run), run.total_steps, run.state) == ([(1, 5.1), (2, 4.0)], 30, "stopped")
    assert (alarms(run), run.health) == ([("crash", 1)], "ok")


def test_a_later_format_version_is_refused(log):
    log.write_text('{"event": "start", "trainwatch": 2}\n')
    with pytest.raises(TrainwatchError, match=r"run\.jsonl: written in log format 2"):
        read_all(log)


TABLES = {
    "plain": b"step,loss\n1000,2.5\n2000,0.125\n",
    "no last newline": b"step,loss\r\n1000,2.5\r\n2000,0.125",
    "padded": b"   step,    loss\n   1000,     2.5\n   2000,   0.125\n",
    "quoted with a BOM": b'\xef\xbb\xbf"step","loss"\n"1000","2.5"\n"2000","0.125"\n',
    "decimal commas": b"step;loss\n1000;2,5\n2000;0,125\n",
    "thousands": b'step,loss\n"1,000",2.5\n"2,000",0.125\n',
    "tabs in UTF-16": "step\tloss\r\n1000\t2.5\r\n2000\t0.125\r\n".encode("utf-16"),
    "Latin-1": "step,loss,durée\n1000,2.5,1\n2000,0.125,1\n".encode("latin-1"),
    "thousands in Windows-1252": "step;loss\n1\xa0000;2,5\n2\xa0000;0,125\n".encode("cp1252"),
    "a title and empty rows": b"Training loss 2026,\n,\nstep,loss\n1000,2.5\n,\n\n2000,0.125\n",
    "full-width digits": "step,loss\n1000,2.5\n２000,０．125\n".encode(),
    "carriage returns": b"step,loss\r1000,2.5\r2000,0.125\r",
    "sparse": b"lr,step,loss\n0.1,1000,\n,1000,2.5\n,1500,NA\n,2000,0.125\n",
    "a second header": b"step,loss\n1000,2.5\nstep,lr,loss\n2000,0.1,0.125\n",
    "tidy": b"step,metric,value\n1000,loss,2.5\n1000,lr,3\n2000,loss,0.125\n",
    "a JSON list": b'[\n {"step": 1000, "loss": 2.5},\n {"step": 2000, "loss": 0.125}\n]',
}


@pytest.mark.parametrize("content", TABLES.values(), ids=TABLES)
def test_tables_as_people_save_them(tmp_path, content):
    (path := tmp_path / "log.txt").write_bytes(content)
    run = read(path)
    assert (points(run), run.skipped_lines) == ([(1000, 2.5), (2000, 0.125)], 0)


def test_a_row_longer_than_its_header_is_counted_and_not_misread():
    run = read_text("epoch,loss\n1,2.5\n2,77.1,2.4\n3,2.3\n")
    assert (points(run), run.skipped_lines) == ([(1, 2.5), (3, 2.3)], 1)


def test_ambiguous_numbers_are_refused(tmp_path):
    (path := tmp_path / "log.tsv").write_text("step\tloss\n1\t1,234\n2\t1,111\n")
    with pytest.raises(TrainwatchError, match="decimal comma or a thousands separator"):
        read_all(path)


def test_a_wandb_export_holds_several_runs(tmp_path):
    header = ",".join(f"{run} - loss{copy}" for run in ("a - 1", "b") for copy in ("", "__MIN", "__MAX"))
    (path := tmp_path / "export.csv").write_text(f"Step,{header}\n0,2,2,2,3,3,3\n1,1,1,1,,,\n")
    runs = read_all(path).runs
    assert {run.name: (list(run.metrics), points(run)) for run in runs} == {
        "a - 1": (["loss"], [(0, 2), (1, 1)]),
        "b": (["loss"], [(0, 3)]),
    }


def event_bytes(tmp_path, *events):
    with (path := tmp_path / "scratch").open("wb") as file:
        for step, *values in events:
            summary = summary_pb2.Summary(value=[summary_pb2.Summary.Value(**value) for value in values])
            RecordWriter(file).write(event_pb2.Event(wall_time=1.79e9, step=step, summary=summary).SerializeToString())
    return path.read_bytes()


def test_every_scalar_encoding_of_event_files(tmp_path):
    content = make_tensor_proto(np.float32(0))
    content.ClearField("float_val")
    content.tensor_content = struct.pack("<f", 0.25)
    run = read_text(
        event_bytes(
            tmp_path,
            (0, {"tag": "loss", "simple_value": 0.0}, {"tag": "long" * 50, "simple_value": 7}),
            (300, {"tag": "loss", "tensor": make_tensor_proto(np.float32(0.5))}),
            (
                301,
                {"tag": "text", "tensor": make_tensor_proto("four")},
                {"tag": "row", "tensor": make_tensor_proto([1.0, 2.0])},
            ),
            (302, {"tag": "picture", "image": {"encoded_image_string": bytes(5000)}}),
            (70_000, {"tag": "loss", "tensor": make_tensor_proto(np.float64(0.1))}),
            (2**40, {"tag": "loss", "tensor": content}),
        )
    )
    assert (run.format, sorted(run.metrics), run.skipped_lines) == ("tfevents", ["long" * 50, "loss"], 0)
    assert points(run) == [(0, 0), (300, 0.5), (70_000, 0.1), (2**40, 0.25)]


@pytest.mark.parametrize("offset", [2, 20], ids=["in a length", "in a record"])
def test_a_damaged_event_costs_only_itself(tmp_path, offset):
    data = bytearray(event_bytes(tmp_path, *((step, {"tag": "loss", "simple_value": 1}) for step in (1, 2, 3))))
    data[len(data) // 3 + offset] ^= 0xFF
    run = read_text(bytes(data))
    assert (steps(run), run.skipped_lines) == ([1, 3], 1)


def test_keras_folders_are_one_run_and_all_files_keep_growing(tmp_path, follow):
    def write(name, step, tag="epoch_loss"):
        (path := tmp_path / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
        append(path, event_bytes(tmp_path, (step, {"tag": tag, "simple_value": step})))

    write("train/events.out.tfevents.1", 1)
    write("validation/events.out.tfevents.2", 1)
    watcher = follow(tmp_path / "logs")
    watcher.look()
    write("train/events.out.tfevents.3", 2, "lr")
    write("train/events.out.tfevents.1", 2)
    write("validation/events.out.tfevents.2", 2)
    run = watcher.run(after=20)
    assert {name: steps(run, name) for name in run.metrics} == {
        "epoch_loss": [1, 2],
        "val/epoch_loss": [1, 2],
        "lr": [2],
    }


def save_state(folder, last, loss=1.0):
    history = [{"step": step, "loss": 1.0 if step <= 20 else loss} for step in range(10, last + 1, 10)]
    (folder / f"checkpoint-{last}").mkdir(exist_ok=True)
    state = folder / f"checkpoint-{last}" / "trainer_state.json"
    state.write_text(json.dumps({"global_step": last, "log_history": history, "max_steps": 200}, indent=2))
    return state


def test_trainer_state_moves_on_to_each_newer_copy(tmp_path, follow):
    first = save_state(tmp_path, 20)
    watcher = follow(first)
    assert (steps(watcher.run()), watcher.run().total_steps) == ([10, 20], 200)
    whole = (torn := save_state(tmp_path, 100)).read_text()
    torn.write_text(whole[:200])
    assert steps(watcher.run(after=20)) == [10, 20]
    torn.write_text(whole)
    assert steps(watcher.run(after=20)) == list(range(10, 101, 10))
    save_state(tmp_path, 40, loss=0.9)  # resumed from step 20
    assert steps(watcher.run(after=20))[-3:] == [100, 30, 40]
    assert steps(read(first)) == [10, 20]


def test_lines_past_the_limits_are_skipped_and_counted(log):
    deep = '{"a":' * 20 + "1" + "}" * 20 + "\n" + "[" * 100_000 + "\n"
    log.write_text(numbered([1]) + deep + '{"x": "' + "y" * (limits.LINE_BYTES + 99) + '"}\n' + numbered([2]))
    run = read(log)
    assert (steps(run), run.skipped_lines) == ([1, 2], 3)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([{"step": 1} | {f"m{n}": 1 for n in range(limits.METRICS + 1)}], "20,000 metrics"),
        ([{"step": 1, "loss": 1, "run": f"r{n}"} for n in range(limits.RUNS + 1)], "1,000 runs"),
        ([{"step": n % 2 * 9, "loss": 1} for n in range(3 * limits.RESTARTS)], "--step-key"),
    ],
    ids=["metrics", "runs", "restarts"],
)
def test_logs_past_the_limits_are_refused(log, rows, words):
    log.write_text(lines(rows))
    with pytest.raises(TrainwatchError, match=words):
        read_all(log)


def test_a_spreadsheet_footer_is_no_step():
    run = read_text("step,loss\n1,3\n2,1\n3,#NUM!\nAverage,2\n")
    assert (str(points(run)), run.skipped_lines) == ("[(1, 3.0), (2, 1.0), (3, nan)]", 1)


@pytest.mark.parametrize("row", ['{{"step": {}, "loss": {}}}\n', '{{"step": {}, "loss": {}, "lr": 1}}\n'])
def test_a_loss_that_turns_null_or_bare_nan_is_noticed(row):
    for spelling in ("null", "nan"):
        run = read_text("".join(row.format(step, 1 / step if step < 20 else spelling) for step in range(1, 30)))
        assert (alarms(run), run.skipped_lines) == ([("nonfinite", 20)], 0)


def test_a_global_step_that_repeats_across_epochs_is_not_reset():
    rows = [{"step": batch // 4, "epoch": batch // 10, "loss": 1.0} for batch in range(30)]
    assert steps(read_text(lines(rows))) == [row["step"] for row in rows]


def test_the_total_of_one_epoch_does_not_finish_a_run():
    run = read_text(lines({"epoch": 1, "iter": f"{done}/100", "loss": 1 / done} for done in (50, 100)))
    assert (run.state, run.total_steps) == ("unknown", None)


def test_processes_that_overtake_one_another_do_not_restart_the_run():
    run = read_text(numbered(step + ahead for step in range(1, 500) for ahead in (0, 2)))
    assert (len(run.loss), len(run.alerts)) == (998, 3)


def test_a_stray_late_row_takes_no_role():
    rows = [{"step": step, "train/loss": 1 / step if step < 30 else math.nan} for step in range(1, 40)]
    run = read_text(lines([*rows, {"step": 40, "loss": 1, "eval/reward": 1}]))
    assert (run.roles.loss, run.verdict) == ("train/loss", "critical")
