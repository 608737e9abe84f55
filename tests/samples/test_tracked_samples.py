"""Samples inside what TensorBoard, W&B and trackio really write."""

import os
import subprocess
import sys

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from tensorboard.util.tensor_util import make_tensor_proto
from torch.utils.tensorboard import SummaryWriter

from sample_runs import BLUE, RED, colour_of, noise, plain_image, sets_of
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.samples.density import quantiles_of
from trainwatch_core.samples.pictures import picture_within
from trainwatch_core.watch.run_samples import read_samples
from watching import append, numbered, points, read

_TRACKED = """
import numpy as np, trackio, wandb
from sample_runs import BLUE, RED, plain_image

wandb.init(dir="wandb-job", settings=wandb.Settings(x_disable_stats=True, silent=True))
trackio.init(project="project", name="tracked", embed=False)
grown = []
for step in (10, 20):
    for tracker in (wandb, trackio):
        tracker.log({"train/loss": 1 / step, "train/global_step": step})
        table = tracker.Table(columns=["prompt", "completion", "correct"], data=[["q", f"a{step}", 1.0]])
        tracker.log({"completions": table})
        image = tracker.Image(plain_image(RED if step == 10 else BLUE), caption="a cat")
        tracker.log({"cat": image, "weights": tracker.Histogram(np.linspace(0, step, 1000))})
    grown.append([step, "in", f"out{step}", 0.5, "in2", "out", 1.0])
    columns = ["step", "input_1", "output_1", "score_1", "input_2", "output_2", "score_2"]
    wandb.log({"val/generations": wandb.Table(columns=columns, data=grown)})
    wandb.log({"pair": [wandb.Image(plain_image(colour), caption=str(colour)) for colour in (RED, BLUE)]})
    chat = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": f"hello {step}"}]
    trackio.log({"chat": trackio.Trace(messages=chat, metadata={"reward": 2})})
wandb.log({"escape": {"_type": "image-file", "path": "../../../../outside.png"}})
plain_image(RED).save("outside.png")
wandb.finish(), trackio.finish()
"""


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracked")
    (folder / "wandb-job").mkdir()
    places = {f"WANDB_{name}_DIR": str(folder / ".wandb") for name in ("CACHE", "DATA", "CONFIG")}
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HF_HUB_OFFLINE": "1"}
    paths = {"TRACKIO_DIR": str(folder / "trackio-job"), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", _TRACKED], cwd=folder, env=os.environ | places | offline | paths, check=True)
    return folder


def texts(source, **options):
    report = read_samples(str(source), **options).to_json()
    return report["steps"], [(own["prompt"], own["completion"], own["reward"]) for own in report["samples"]]


def median(histogram):
    return pytest.approx(float(quantiles_of(histogram, [0.5])[0]), rel=0.05)


@pytest.mark.parametrize("job", ["wandb-job", "trackio-job"])
def test_tables_images_and_histograms_are_at_the_trainers_own_step(tracked, follow, job):
    assert texts(tracked / job, step=10, set_name="completions") == ([10, 20], [("q", "a10", 1)])
    (run,) = follow(tracked / job).until(lambda snapshot: snapshot.runs and snapshot.runs[0].has_samples).runs
    sets = sets_of(run)
    images = [run.samples.read(sets["images", "cat"], step)[0] for step in (10, 20)]
    assert [(colour_of(image), image.caption) for image in images] == [(RED, "a cat"), (BLUE, "a cat")]
    assert [median(*run.samples.read(sets["histogram", "weights"], step)) for step in (10, 20)] == [5, 10]


def test_a_growing_table_a_list_of_images_and_a_trace(tracked):
    assert texts(tracked / "wandb-job", set_name="val/generations")[1] == [("in", "out20", 0.5), ("in2", "out", 1)]
    assert texts(tracked / "trackio-job", set_name="chat") == ([10, 20], [("hi", "hello 20", 2)])
    run = read(tracked / "wandb-job")
    assert [colour_of(image) for image in run.samples.read(sets_of(run)["images", "pair"], 20)] == [RED, BLUE]


def test_a_logged_path_out_of_the_run_is_not_followed(tracked):
    run = read(tracked / "wandb-job")
    (image,) = run.samples.read(sets_of(run)["images", "escape"], 20)
    with pytest.raises(TrainwatchError, match="leads out of the run's folder"):
        image.load()


def test_tensorboards_summaries(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_text("args", '{"lr": 0.1}')
        for step in (1, 2):
            writer.add_scalar("loss", 1 / step, step)
            writer.add_text("story", f"once {step}", step)
            page = "**Results**\n\n### Sample 1\n**Input:** a\nb\n\n**Output:** c\n\n**Score:** 0.5\n\n---\n\n"
            writer.add_text("val/generations", page, step)
            writer.add_histogram("weights", np.linspace(0, 10 * step, 1000), step)
            for slot, colour in enumerate((RED, BLUE)):
                writer.add_image(f"drawn/{slot}", np.asarray(plain_image(colour)), step, dataformats="HWC")
    run = read(tmp_path)
    sets = sets_of(run)
    assert run.has_samples
    assert [name for _, name in sets] == ["story", "val/generations", "drawn", "weights"]
    assert texts(tmp_path) == ([1, 2], [("", "once 2", None)])
    assert texts(tmp_path, set_name="val/generations")[1] == [("a\nb", "c", 0.5)]
    assert [colour_of(image) for image in run.samples.read(sets["images", "drawn"], 1)] == [RED, BLUE]
    assert median(*run.samples.read(sets["histogram", "weights"], 2)) == 10


def test_settings_in_text_are_no_samples(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for tag, text in {
            "args": "{}",
            "model_config": "{\n}",
            "micro_batch_size": "4",
            "data_path": "x" * 900,
        }.items():
            writer.add_text(tag, text)
        writer.add_scalar("loss", 1, 1)
    assert not read(tmp_path).has_samples


def test_summaries_that_are_tensors(tmp_path):
    plain_image(BLUE).save(tmp_path / "blue.png")
    tensors = {"images": [b"16", b"16", (tmp_path / "blue.png").read_bytes()], "histograms": [[0.0, 1, 1], [1, 3, 2]]}
    writer, summary = EventFileWriter(str(tmp_path)), Summary(value=[Summary.Value(tag="loss", simple_value=1)])
    for plugin, values in tensors.items():
        summary.value.add(tag=plugin, tensor=make_tensor_proto(values)).metadata.plugin_data.plugin_name = plugin
    writer.add_event(Event(wall_time=1, step=3, summary=summary))
    writer.close()
    run = read(tmp_path)
    (image,), (histogram,) = (run.samples.read(own, 3) for own in sets_of(run).values())
    assert (colour_of(image), median(histogram)) == (BLUE, 1.5)


def event_bytes(folder, count):
    with SummaryWriter(folder) as writer:
        for step in range(1, count + 1):
            writer.add_scalar("loss", step, step)
            if step % 3 == 0:
                writer.add_image("drawn", noise(step), step, dataformats="HWC")
    return next(folder.iterdir()).read_bytes()


def test_no_scalar_is_lost_among_images_that_are_passed_over(tmp_path, follow):
    data, log = event_bytes(tmp_path / "whole", 900), tmp_path / "events.out.tfevents.1"
    expected = [(step, step) for step in range(1, 901)]
    log.write_bytes(data[:1000])
    watcher = follow(log)
    for start in range(1000, len(data), 400_003):
        watcher.look()
        append(log, data[start : start + 400_003])
    for run in (watcher.run(), read(log)):
        assert (points(run), run.skipped_lines) == (expected, 0)
        drawn = sets_of(run)["images", "drawn"]
        assert drawn.steps == tuple(range(3, 901, 3))
        assert np.array_equal(picture_within(*run.samples.read(drawn, 600), 96, 96).image, noise(600))
    log.write_bytes(data[:-9000])
    cut = read(log)
    assert (points(cut), cut.skipped_lines, sets_of(cut)["images", "drawn"].steps[-1]) == (expected, 1, 897)


def test_images_in_a_second_log_are_found(tmp_path, follow):
    event_bytes(tmp_path, 6)
    (tmp_path / "metrics.jsonl").write_text(numbered(range(1, 7)))
    (run,) = follow(tmp_path).until(lambda snapshot: snapshot.runs and snapshot.runs[0].has_samples).runs
    assert (run.format, sets_of(run)["images", "drawn"].steps) == ("jsonl", (3, 6))
