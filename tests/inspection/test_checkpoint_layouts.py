"""Checkpoints as trainers lay them out: whole, and damaged in the ways that a failing job damages them."""

import argparse
import json
import math
import os
import shutil
import time
import warnings

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

from trainwatch_core.inspection.checkpoints.finding import Checkpoint
from trainwatch_core.inspection.checkpoints.soundness import examine
from trainwatch_core.runs.series import Series
from trainwatch_core.watch.resume import CheckpointChecker, checkpoints_of

LONG_AGO = time.time() - 7200
WEIGHTS = {"w": torch.ones(4, 4)}
POISONED = {"w": torch.full((4, 4), math.nan)}


def written_at(path, moment):
    for each in (path, *path.rglob("*")):
        os.utime(each, (moment, moment))
    return path


def verdict(path):
    written_at(path.parent, LONG_AGO)
    soundness = examine(Checkpoint(1, path))
    return f"{soundness.state}: {soundness.reason}"


def save(content, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(content, path) if path.suffix == ".safetensors" else torch.save(content, path, **options)
    return path


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


def series(steps, values):
    built = Series()
    built.extend(np.asarray(steps), np.asarray(values, float))
    return built.view()


def placed(home, clock=None, epochs=None, last_step=1000):
    return {checkpoint.path.name: checkpoint.step for checkpoint in checkpoints_of([home], clock, epochs, last_step)}


CLOCK = series(range(1001), LONG_AGO + np.arange(1001))  # a step a second


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    import transformers

    output = tmp_path_factory.mktemp("trainer")
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=1))
    data = [{"input_ids": row, "labels": row} for row in torch.randint(32, (16, 8))]
    arguments = transformers.TrainingArguments(output, max_steps=4, save_steps=2, report_to=[], use_cpu=True)
    trainer = transformers.Trainer(model, arguments, train_dataset=data)
    trainer.train()
    trainer.save_model()
    return output


@pytest.fixture
def output(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "output")


def test_the_trainers_checkpoints_are_clean_and_its_final_model_is_not_one(output):
    assert placed(written_at(output, LONG_AGO + 500), CLOCK) == {"checkpoint-2": 2, "checkpoint-4": 4}
    (output / "checkpoint-2" / "eval_results.json").write_text("{}")
    assert verdict(output / "checkpoint-4").startswith("clean")


@pytest.mark.parametrize("name", ["optimizer.pt", "scheduler.pt", "rng_state.pth", "trainer_state.json"])
@pytest.mark.parametrize("damage", [os.unlink, halve])
def test_each_file_of_the_trainers_state_is_needed_whole(output, name, damage):
    damage(output / "checkpoint-4" / name)
    assert verdict(output / "checkpoint-4").startswith("bad")
    assert name in verdict(output / "checkpoint-4")
    assert verdict(output / "checkpoint-2").startswith("clean")


def test_a_first_save_that_was_interrupted(output):
    shutil.rmtree(output / "checkpoint-4")
    for name in ("optimizer.pt", "scheduler.pt", "rng_state.pth", "trainer_state.json"):
        (output / "checkpoint-2" / name).unlink()
    assert verdict(output / "checkpoint-2") == "bad: trainer_state.json is missing"


def test_nan_in_the_optimizer_passes_the_checkpoint_over(output):
    path = output / "checkpoint-4" / "optimizer.pt"
    state = torch.load(path)
    state["state"][0]["exp_avg"][0, 0] = math.nan
    torch.save(state, path)
    found = CheckpointChecker(waits=True).last_clean(checkpoints_of([output], None, None, 4), 5, 0)
    assert found.checkpoint.path.name == "checkpoint-2"
    assert "checkpoint-4 is damaged: state.0.exp_avg in optimizer.pt has 1 NaN" in found.note


@pytest.mark.parametrize(
    "names",
    [
        ("model.safetensors", "model_1.safetensors"),
        ("pytorch_model-00001-of-00002.bin", "pytorch_model-00002-of-00002.bin"),
        ("mp_rank_00_model_states.pt", "mp_rank_01_model_states.pt"),
        ("mp_rank_00/model_optim_rng.pt", "mp_rank_01/model_optim_rng.pt"),
        ("unet/diffusion_pytorch_model.safetensors", "unet_ema/diffusion_pytorch_model.safetensors"),
    ],
)
def test_every_shard_is_read(tmp_path, names):
    _, second = (save(WEIGHTS, tmp_path / "step_5" / name) for name in names)
    assert verdict(tmp_path / "step_5").startswith("clean")
    save(POISONED, second)
    assert "16 NaN" in verdict(tmp_path / "step_5")
    halve(save(WEIGHTS, second))
    assert verdict(tmp_path / "step_5").startswith(f"bad: {second.name} is")


def test_accelerate_numbers_its_saves_not_its_steps(tmp_path):
    from accelerate import Accelerator
    from accelerate.utils import ProjectConfiguration

    accelerator = Accelerator(cpu=True, project_config=ProjectConfiguration(tmp_path, automatic_checkpoint_naming=True))
    model = torch.nn.Linear(2, 1)
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters()))
    for step in range(1, 21):
        accelerator.backward(model(torch.ones(2)).sum())
        optimizer.step()
        if step % 10 == 0:
            accelerator.save_state()
    assert placed(tmp_path) == {"checkpoint_0": 10, "checkpoint_1": 20}
    last = written_at(tmp_path / "checkpoints" / "checkpoint_1", LONG_AGO + 80.5)
    assert placed(tmp_path, CLOCK)["checkpoint_1"] == 80
    assert verdict(last).startswith("clean")
    (last / "random_states_0.pkl").unlink()
    assert verdict(last) == "bad: it has no file like random_states_0.pkl of checkpoint_0"


def test_lightnings_default_folder_and_its_last_checkpoint(tmp_path):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self, options):
            super().__init__()
            self.save_hyperparameters()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch, _):
            return self.layer(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    for epochs, moment in ((1, LONG_AGO - 5000), (2, LONG_AGO + 5)):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(save_last=True)
        options = {"logger": lightning.pytorch.loggers.CSVLogger(tmp_path), "enable_progress_bar": False}
        trainer = lightning.Trainer(max_epochs=epochs, callbacks=[saver], accelerator="cpu", **options)
        trainer.fit(Model(argparse.Namespace(lr=1)), torch.utils.data.DataLoader(torch.ones(12, 2), batch_size=4))
        folder = written_at(tmp_path / "lightning_logs" / f"version_{epochs - 1}", moment)
    assert placed(tmp_path, CLOCK) == {"epoch=1-step=6.ckpt": 6, "last.ckpt": 6}
    assert verdict(folder / "checkpoints" / "last.ckpt").startswith("clean")


def save_distributed(content, folder):
    with warnings.catch_warnings(action="ignore"):
        dcp.save({"model": content, "step": 5}, storage_writer=dcp.FileSystemWriter(folder, thread_count=2))
    return folder


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda folder: None, "clean"),
        (lambda folder: save_distributed(POISONED, folder), "bad: model.w has 16 NaN"),
        (lambda folder: halve(folder / "__0_1.distcp"), "bad: __0_1.distcp is truncated"),
        (lambda folder: (folder / "__0_1.distcp").unlink(), "bad: __0_1.distcp is missing"),
        (lambda folder: (folder / ".metadata").unlink(), "bad: .metadata is missing"),
        (lambda folder: halve(folder / ".metadata"), "bad: .metadata is cut short"),
    ],
)
def test_torch_distributed_checkpoint(tmp_path, damage, expected):
    folder = save_distributed(WEIGHTS | {"b": torch.ones(9, dtype=torch.bfloat16)}, tmp_path / "step-5")
    damage(folder)
    assert verdict(folder).startswith(expected)


def test_deepspeed_below_a_trainers_checkpoint(tmp_path):
    folder = tmp_path / "checkpoint-5"
    model = {"module": {"a.weight": torch.empty(0)}, "dp_world_size": 2}  # as under ZeRO-3
    save(model, folder / "global_step5" / "zero_pp_rank_0_mp_rank_00_model_states.pt")
    state = {"loss_scaler": argparse.Namespace(scale=1), "fp32_flat_groups": [torch.ones(9)]}
    shards = [save(state, folder / f"global_step5/bf16_zero_pp_rank_{n}_mp_rank_00_optim_states.pt") for n in (0, 1)]
    (folder / "latest").write_text("global_step5")
    assert verdict(folder).startswith("clean")
    halve(shards[1])
    assert "optim_states.pt is truncated" in verdict(folder)
    shards[1].unlink()
    assert verdict(folder) == "bad: global_step5 has the optimizer state of only 1 of 2 ranks"
    shutil.rmtree(folder / "global_step5")
    assert verdict(folder) == "bad: global_step5 is missing"


def test_megatron_marks_a_save_as_done_in_its_tracker(tmp_path):
    content = {"args": argparse.Namespace(lr=1), "model": WEIGHTS, "rng_state": [np.random.get_state()]}
    save(content, tmp_path / "iter_0000200" / "mp_rank_00" / "model_optim_rng.pt")
    for tracked, state in (("100", "bad"), ("200", "clean")):
        (tmp_path / "latest_checkpointed_iteration.txt").write_text(tracked)
        assert verdict(tmp_path / "iter_0000200").startswith(state)


def test_a_diffusers_model_needs_its_weights(tmp_path):
    folder = tmp_path / "checkpoint-5"
    for part in ("unet", "vae"):
        weights = save(WEIGHTS, folder / part / "diffusion_pytorch_model.safetensors")
        (folder / part / "config.json").write_text(json.dumps({"_diffusers_version": "0.30.0"}))
    assert verdict(folder).startswith("clean")
    weights.unlink()
    assert verdict(folder) == "bad: vae/diffusion_pytorch_model.safetensors is missing"


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_pth_tar_in_either_of_torchs_formats(tmp_path, zipped, dtype):
    flat = torch.tensor([math.nan, 1, 2, 3, 4, math.inf], dtype=dtype)
    path, options = tmp_path / "checkpoint.pth.tar", {"_use_new_zipfile_serialization": zipped}
    save({"state_dict": {"w": flat[1:5].view(2, 2).t()}, "best_loss": torch.tensor(math.inf)}, path, **options)
    assert verdict(path).startswith("clean")
    os.truncate(path, path.stat().st_size - 3)
    assert "is truncated" in verdict(path)
    save({"state_dict": {"w": torch.nn.Parameter(flat[2:])}}, path, **options)
    assert verdict(path) == "bad: w has 1 Inf among 4 values"


def test_a_pickle_is_never_run(tmp_path):
    class Writes:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = save({"model": torch.nn.Linear(2, 2), "extra": Writes(), "step": 7}, tmp_path / "ckpt.pt")
    assert (placed(tmp_path), verdict(path)[:5]) == ({"ckpt.pt": 7}, "clean")
    assert not (tmp_path / "ran").exists()


def test_a_foreign_bin_is_unchecked_but_a_blank_torch_file_is_damaged(tmp_path):
    (tmp_path / "model_500.bin").write_bytes(b"llmc" * 99)
    assert verdict(tmp_path / "model_500.bin") == "unknown: model_500.bin is not a file that torch.save wrote"
    folder = save(WEIGHTS, tmp_path / "step_5" / "model.safetensors").parent
    (folder / "tokenizer.bin").write_bytes(b"tokens" * 99)
    assert verdict(folder).startswith("clean")
    (folder / "optimizer.bin").write_bytes(bytes(99))
    assert verdict(folder).startswith("bad")


def test_an_optimizer_beside_its_model_is_part_of_the_checkpoint(tmp_path):
    for step, state in ((100, WEIGHTS), (200, POISONED), (300, None)):
        save(WEIGHTS, tmp_path / f"model_{step}.pt")
        if state:
            save(state, tmp_path / f"optim_{step}_rank0.pt")
    assert [verdict(tmp_path / f"model_{step}.pt")[:3] for step in (100, 200, 300)] == ["cle", "bad", "bad"]


def test_a_lone_file_is_placed_by_its_step_or_else_its_time(tmp_path):
    written_at(save({"model": WEIGHTS, "iter_num": 250}, tmp_path / "ckpt.pt"), LONG_AGO + 300)
    written_at(save(WEIGHTS, tmp_path / "best.pt"), LONG_AGO + 420.5)
    written_at(save(WEIGHTS, tmp_path / "last.pt"), LONG_AGO + 1003)
    written_at(save(WEIGHTS, tmp_path / "base_model.pt"), LONG_AGO - 99)
    assert placed(tmp_path, CLOCK) == {"ckpt.pt": 250, "best.pt": 420, "last.pt": 1000}
    assert placed(tmp_path) == {"ckpt.pt": 250}


@pytest.mark.parametrize("name", ["epoch_{}.pt", "model_{}.pth", "checkpoint-{}.pth.tar", "net-ep{}.pt"])
def test_an_epoch_is_not_a_step(tmp_path, name):
    names = [name.format(epoch) for epoch in (2, 3)]
    for epoch, each in enumerate(names, 2):
        written_at(save({"model": WEIGHTS, "epoch": epoch}, tmp_path / each), LONG_AGO + 100 * epoch + 99.5)
    expected = dict(zip(names, (299, 399), strict=True))
    assert placed(tmp_path, CLOCK) == expected
    assert placed(tmp_path, epochs=series(range(1000), np.arange(1000) // 100)) == expected
    assert placed(tmp_path) == {}


def test_a_bare_number_is_a_step_unless_the_clock_says_otherwise(tmp_path):
    written_at(save(WEIGHTS, tmp_path / "model_500.pt"), LONG_AGO + 510)
    written_at(save(WEIGHTS, tmp_path / "ckpt_10.pt"), LONG_AGO + 800.5)
    assert placed(tmp_path, CLOCK) == {"model_500.pt": 500, "ckpt_10.pt": 800}
