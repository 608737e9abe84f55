"""The folders of TRL, verl, kohya, ai-toolkit and the Recorder, and the `samples` command."""

import json
import logging
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from sample_runs import BLUE, RED, colour_of, plain_image, sets_of, trl_run, verl_dump
from trainwatch_core import Recorder
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.samples.items import ImageSample
from trainwatch_core.samples.pictures import picture_within
from trainwatch_core.watch.run_samples import read_samples
from watching import command, numbered, read, read_all

TOKEN = "hf_" + "aB3dE5fG7h" * 4


def samples_in(source, **options):
    return read_samples(str(source), **options).to_json()


def test_trls_completions_are_grouped_weighted_and_marked_as_cut(tmp_path):
    report = samples_in(trl_run(tmp_path, reward_weights=[2.0, 0.5]))
    assert (report["steps"], report["step"]) == ([1, 5, 9], 9)
    assert report["samples"][0] == {
        "prompt": "question 0",
        "completion": "answer 9.2",
        "reward": 2.5,
        "rewards": {"correct": 1.0, "format": 1.0},
        "cut": True,
        "details": {"advantage": "1", "difficulty": "7.00"},
    }
    assert [sample["reward"] for sample in report["samples"]] == [2.5, 0.5, 1.5, 2.0, 0.5, 1.5]
    early = samples_in(tmp_path / "run.jsonl", step=4)
    assert (early["step"], early["samples"][0]["cut"]) == (5, False)


def test_a_half_written_file_is_passed_over_unless_it_is_asked_for(tmp_path):
    last = trl_run(tmp_path) / "completions" / "completions_00009.parquet"
    last.write_bytes(last.read_bytes()[:500])
    assert samples_in(tmp_path)["step"] == 5
    with pytest.raises(TrainwatchError, match=r"completions_00009\.parquet: not a whole Parquet file"):
        samples_in(tmp_path, step=9)


def test_verls_dumps_are_samples_and_no_runs(tmp_path):
    (tmp_path / "metrics.jsonl").write_text(numbered(range(1, 12)))
    for step in (2, 10):
        verl_dump(tmp_path / "rollouts", step, output="long " * 3000)
    verl_dump(tmp_path / "val", 0)
    assert len(read_all(tmp_path).runs) == 1
    report = samples_in(tmp_path)
    assert (report["sets"], report["steps"]) == (["rollouts", "val"], [2, 10])
    assert [(own["prompt"], own["reward"]) for own in report["samples"]] == [
        ("input 0", 2),
        ("input 0", 0),
        ("input 1", 3),
        ("input 1", 1),
    ]
    assert (report["samples"][0]["rewards"], report["samples"][0]["details"]) == ({"acc": 1}, {"gts": "7"})
    assert samples_in(tmp_path, set_name="val")["step"] == samples_in(tmp_path / "val")["step"] == 0


def test_a_damaged_row_is_named_and_a_half_written_one_is_awaited(tmp_path):
    verl_dump(tmp_path, 1)
    rows = (dump := tmp_path / "1.jsonl").read_text().replace('"score": 2', '"score": "2"').splitlines()
    dump.write_text("\n".join(rows)[:-9])
    assert [own["reward"] for own in samples_in(tmp_path)["samples"]] == [2, 0, 1]
    dump.write_text("\n".join([rows[0], rows[1][:-9], rows[2]]))
    with pytest.raises(TrainwatchError, match="line 2 is not a JSON object"):
        samples_in(tmp_path)


def test_the_numbered_logs_of_a_sweep_stay_runs(tmp_path):
    for number in range(3):
        (tmp_path / f"{number}.jsonl").write_text(numbered(range(1, 5)))
    assert [run.has_samples for run in read_all(tmp_path).runs] == [False] * 3


def test_each_run_has_only_its_own(tmp_path):
    trl_run(tmp_path / "a", steps=[1])
    trl_run(tmp_path / "b", steps=[5])
    (tmp_path / "c").mkdir()
    (tmp_path / "c" / "run.jsonl").write_text(numbered(range(1, 5)))
    verl_dump(tmp_path / "dumps" / "c", 3)
    verl_dump(tmp_path / "dumps" / "unknown", 4)
    assert [samples_in(tmp_path, run_name=name)["steps"] for name in "abc"] == [[1], [5], [3]]
    with pytest.raises(TrainwatchError, match="name one run with --run: a, b, c"):
        samples_in(tmp_path)


def test_samples_that_appear_later_are_found_live(tmp_path, follow):
    (tmp_path / "run.jsonl").write_text(numbered(range(1, 5)))
    watcher = follow(tmp_path / "run.jsonl")
    assert not watcher.run().has_samples
    verl_dump(tmp_path / "rollouts", 1)
    run = watcher.run(after=20)
    verl_dump(tmp_path / "rollouts", 2)
    assert run.has_samples
    assert sets_of(run)["text", "rollouts"].steps == (1, 2)


def test_the_images_of_kohya_and_ai_toolkit(tmp_path):
    (tmp_path / "run.jsonl").write_text(numbered(range(1, 5)))
    files = {
        "sample/my_lora_000200_00_20260101120000_42.png": RED,
        "sample/my_lora_000200_01_20260101120005.png": BLUE,
        "sample/my_lora_e000003_00_20260101130000.png": BLUE,
        "samples/1767268800000__000000250_0.webp": RED,
    }
    for name, colour in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        plain_image(colour).save(tmp_path / name, lossless=True)
    run = read(tmp_path)
    found = {
        name: (own.steps, [colour_of(image) for image in run.samples.read(own, own.steps[0])])
        for (_, name), own in sets_of(run).items()
    }
    assert found == {"my_lora": ((200,), [RED, BLUE]), "my_lora by epoch": ((3,), [BLUE]), "samples": ((250,), [RED])}


def test_a_link_out_of_the_folder_is_not_followed(tmp_path):
    run_folder, private = trl_run(tmp_path / "run"), trl_run(tmp_path / "private", steps=[20])
    name = "completions/completions_00020.parquet"
    (run_folder / name).symlink_to(private / name)
    with pytest.raises(TrainwatchError, match="leads out of the run's folder"):
        samples_in(run_folder, step=20)


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_a_decompression_bomb_is_refused(tmp_path, side):
    plain_image(RED).save(path := tmp_path / "image.png")
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    bomb = data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    with pytest.raises(TrainwatchError, match="larger than the limit of 64,000,000 pixels"):
        picture_within(ImageSample(0, "", lambda: bomb), 40, 40)


def test_the_command_masks_secrets_and_shows_control_characters(tmp_path):
    trl_run(tmp_path, completion=f"use {TOKEN} \x1b[2J now")
    printed, as_json = command("samples", tmp_path).stdout, command("samples", tmp_path, "--json").stdout
    assert "▲ best   reward 2.00   correct 1.00   format 1.00   ✂ cut" in printed
    assert r"\x1b[2J now" in printed
    assert len(json.loads(as_json)["samples"]) == 6
    assert TOKEN not in printed + as_json


def test_the_report_has_samples_only_when_asked(tmp_path):
    folder, page = trl_run(tmp_path / "run", completion=f"<script>answer {{step}} {TOKEN}"), tmp_path / "report.html"
    (folder / "samples").mkdir()
    plain_image(RED).save(folder / "samples" / "1767268800000__000000005_0.jpg")
    assert command("report", folder, "-o", page).returncode == 0
    assert not any(words in page.read_text() for words in ("answer 9", "question 0", "<img"))
    assert command("report", folder, "-o", page, "--samples").returncode == 0
    assert all(words in page.read_text() for words in ("&lt;script&gt;answer 1", "answer 9", "data:image/jpeg"))
    assert TOKEN not in page.read_text()


def test_a_run_without_samples_is_told_how_to_get_some(log):
    log.write_text(numbered(range(1, 5)))
    done = command("samples", log)
    assert done.returncode == 2
    assert "log_completions=True" in done.stderr


def test_the_recorder_keeps_texts_and_images_beside_an_unchanged_log(log):
    import torch

    rewards, image = torch.tensor([[0.0, 1.0], [0.5, 0.25]]), torch.zeros(2, 3, 8, 8)
    image[0, 0], image[1, 2] = 1, 1
    with Recorder(log) as recorder:
        recorder.log(1, loss=1.0)
        chats = [[{"role": "system", "content": "be brief"}, {"role": "user", "content": text}] for text in "pq"]
        recorder.samples(1, chats, list("abcd"), {"right": rewards, "short": np.ones(4)}, cut=[0, 0, 1, 0])
        recorder.images(torch.tensor(1), image, prompts=["red", "blue"], name="../val")
        recorder.images(2, Image.new("RGB", (8, 8), BLUE), name="../val")
        rewards.zero_(), image.zero_()  # the trainer goes on with its buffers
    assert len(log.read_text().splitlines()) == 3
    assert [(own["completion"], own["reward"], own["cut"]) for own in samples_in(log)["samples"]] == [
        ("b", 2, False),
        ("a", 1, False),
        ("c", 1.5, True),
        ("d", 1.25, False),
    ]
    assert samples_in(log)["samples"][0]["prompt"] == "system: be brief\n\nuser: p"
    run = read(log.parent)
    images = sets_of(run)["images", "-val"]
    assert [[colour_of(own) for own in run.samples.read(images, step)] for step in (1, 2)] == [[RED, BLUE], [BLUE]]
    assert picture_within(run.samples.read(images, 1)[1], 4, 4).caption == "blue"


def test_a_resume_replaces_the_samples_of_its_steps(log):
    for texts in (["old"], ["new", "more"]):
        with Recorder(log) as recorder:
            recorder.log(1, loss=1.0)
            for text in texts:
                recorder.samples(1, "prompt", text, rewards=1.0)
    assert [own["completion"] for own in samples_in(log)["samples"]] == ["new", "more"]


def test_bad_samples_never_raise_into_training(log, caplog):
    with caplog.at_level(logging.WARNING, "trainwatch"), Recorder(log) as recorder:
        recorder.samples(1, ["p", "q"], ["a", "b", "c"])
        recorder.images(1, 5)
        recorder.samples(2, "p", "a")
        recorder.log(2, loss=1.0)
    assert "3 completions do not divide among 2 prompts" in caplog.text
    assert samples_in(log)["steps"] == [2]
