import argparse
import os
import threading
import time

import numpy as np
import pytest
import torch
from weight_files import cut, layered_weights, write_lora, write_safetensors, write_sharded

from trainwatch_core.inspection.checkpoints.finding import Checkpoint, find_checkpoints
from trainwatch_core.inspection.checkpoints.soundness import examine
from trainwatch_core.inspection.progress import Progress


def settled(path):
    for file in (path, *(path.iterdir() if path.is_dir() else ())):
        os.utime(file, (time.time() - 3600,) * 2)
    return examine(Checkpoint(1, path))


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("checkpoint-1200/", 1200),
        ("global_step1200/", 1200),
        ("iter_0001200/", 1200),
        ("step_1200.safetensors", 1200),
        ("epoch=3-step=1200.ckpt", 1200),
        ("epoch=3-step=1200-v1.ckpt", 1200),
        ("ckpt_1200.pt", 1200),
        ("model_step12k.PT", 12_000),
        ("0001200_adapters.safetensors", 1200),
        ("checkpoints/1200/", 1200),
        ("checkpoints/step-1200/", 1200),
        ("epoch_3.pt", None),
        ("checkpoint_epoch_3.pth", None),
        ("resnet50.pth", None),
        ("model-00001-of-00002.safetensors", None),
        ("tmp-checkpoint-1200/", None),
        ("optimizer_step_1200.pt", None),
        ("step_1200.json", None),
        ("2024/", None),
    ],
)
def test_the_step_comes_from_the_name(tmp_path, name, step):
    (tmp_path / name).mkdir(parents=True) if name.endswith("/") else (tmp_path / name).touch()
    assert find_checkpoints(tmp_path) == ([Checkpoint(step, tmp_path / name)] if step else [])


def test_checkpoints_are_in_step_order_and_a_missing_folder_has_none(tmp_path):
    for step in (1000, 200, 30):
        (tmp_path / f"checkpoint-{step}").mkdir()
    assert [checkpoint.step for checkpoint in find_checkpoints(tmp_path)] == [30, 200, 1000]
    assert find_checkpoints(tmp_path / "gone") == []


def test_full_and_adapter_folders_are_clean(tmp_path):
    for folder in (write_sharded(tmp_path / "full", layered_weights()), write_lora(tmp_path / "adapter")):
        torch.save(argparse.Namespace(), folder / "training_args.bin")
        assert examine(Checkpoint(1, folder)).state == "clean"


def test_nan_is_bad_however_fresh(tmp_path):
    write_safetensors(tmp_path / "model.safetensors", {"w": np.array([np.nan], "f4")})
    torch.save({"model": {"w": torch.tensor([np.nan])}}, tmp_path / "step_1.pt")
    for path in (tmp_path, tmp_path / "step_1.pt"):
        soundness = examine(Checkpoint(1, path))
        assert (soundness.state, soundness.reason) == ("bad", "w has 1 NaN among 1 value")


def cut_optimizer(folder):
    torch.save({"state": torch.ones(99)}, folder / "optimizer.pt")
    cut(folder / "optimizer.pt", 50)


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: cut(folder / "model-00001-of-00002.safetensors", 8),
        lambda folder: (folder / "model-00001-of-00002.safetensors").write_bytes(b""),
        lambda folder: (folder / "model-00002-of-00002.safetensors").unlink(),
        cut_optimizer,
    ],
)
def test_an_incomplete_checkpoint_is_being_written_until_it_has_settled(tmp_path, damage):
    damage(write_sharded(tmp_path, layered_weights()))
    assert (examine(Checkpoint(1, tmp_path)).state, settled(tmp_path).state) == ("writing", "bad")


def test_a_checkpoint_truncated_during_the_scan_is_being_written(tmp_path, monkeypatch):
    path = write_safetensors(tmp_path / "step_1.safetensors")
    monkeypatch.setattr(Progress, "advance", lambda self, amount: path.write_bytes(b""))
    assert settled(path).state == "writing"


def test_what_cannot_be_checked_is_unknown(tmp_path):
    torch.save({"args": argparse.Namespace()}, tmp_path / "step_1.pt")
    assert settled(tmp_path / "step_1.pt").state == settled(tmp_path).state == "unknown"
    assert examine(Checkpoint(1, tmp_path / "deleted")).state == "unknown"
    cancel = threading.Event()
    cancel.set()
    assert examine(Checkpoint(1, write_safetensors(tmp_path / "m.safetensors")), cancel).state == "unknown"
