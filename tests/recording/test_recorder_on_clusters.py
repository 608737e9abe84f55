"""Set-ups in which a Recorder could be wrong without a word, or raise into the training."""

import math
import signal
import subprocess
import sys

import pytest
import torch
from recorded import complaints, layer_norms, lines_of, rows_of, true_norm, wait_until
from torch import nn

from trainwatch_core import Recorder
from trainwatch_core.recording.tensors import _PinnedBuffer


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))


def loss_of(model):
    return model(torch.ones(3, 4)).square().mean()


@pytest.mark.parametrize(
    ("environment", "written"),
    [
        ({"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "8"}, "run.rank3.jsonl"),
        ({"SLURM_PROCID": "3", "SLURM_NTASKS": "8"}, "run.rank3.jsonl"),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "1"}, "run.jsonl"),
        ({"SLURM_PROCID": "1", "SLURM_NTASKS": "2", "RANK": "9", "WORLD_SIZE": "16"}, "run.rank9.jsonl"),
    ],
)
def test_slurm_gives_the_rank_unless_torchrun_does(path, monkeypatch, environment, written):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    Recorder(path).close()
    assert [file.name for file in path.parent.iterdir()] == [written]


def test_a_norm_of_another_definition_does_not_rescale_the_layers(model, path):
    with Recorder(path, model=model) as recorder:
        loss = loss_of(model)
        loss.backward()
        sum_of_sizes = sum(parameter.grad.abs().sum() for parameter in model.parameters())
        recorder.log(0, loss=loss, grad_norm=sum_of_sizes)
    (row,) = rows_of(path)
    assert math.hypot(*layer_norms(row).values()) == pytest.approx(true_norm(model), rel=1e-5)


def test_logging_after_the_scalers_update_with_an_unused_first_parameter(model, path):
    whole = nn.ModuleDict({"unused": nn.Linear(2, 2), "net": model})
    scaler, optimizer = torch.amp.GradScaler("cpu", init_scale=64.0), torch.optim.SGD(whole.parameters(), lr=0.01)
    expected = []
    with Recorder(path, model=whole, scaler=scaler) as recorder:
        for step in range(3):
            optimizer.zero_grad()
            loss = loss_of(model)
            scaler.scale(loss).backward()
            expected.append(true_norm(model) / 64)
            scaler.step(optimizer)
            scaler.update()
            recorder.log(step, loss=loss)
    assert [row["grad_norm"] for row in rows_of(path)] == pytest.approx(expected, rel=1e-5)


def test_the_scalers_hook_survives_compiled_autograd(model, path):
    scaler = torch.amp.GradScaler("cpu", init_scale=64.0)
    with Recorder(path, model=model, scaler=scaler) as recorder:
        loss = loss_of(model)
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager", fullgraph=True)):
            scaler.scale(loss).backward()
        recorder.log(0, loss=loss)
    assert rows_of(path)[0]["grad_norm"] == pytest.approx(true_norm(model) / 64, rel=1e-5)


def test_a_model_that_is_sharded_after_the_recorder_was_made_gets_no_norms(model, path, caplog):
    with Recorder(path, model=model) as recorder:
        for parameter in model.parameters():
            parameter._fsdp_flattened = True  # the first FSDP's mark; it does not run on a CPU
        loss = loss_of(model)
        loss.backward()
        recorder.log(0, loss=loss)
    assert "grad_norm" not in rows_of(path)[0]
    assert "sharded" in complaints(caplog)[0]


def test_the_unreduced_gradients_that_zero_1_leaves_give_no_norms(model, path, caplog):
    with Recorder(path, model=model) as recorder:
        for parameter in model.parameters():
            parameter._hp_mapping = None  # DeepSpeed's mark; it is None for a parameter of another rank's partition
        loss = loss_of(model)
        loss.backward()
        recorder.log(0, loss=loss)
    assert rows_of(path)[0].keys() == {"step", "time", "loss"}
    assert "ZeRO" in complaints(caplog)[0]


def test_a_head_that_is_replaced_during_training_is_measured(model, path):
    with Recorder(path, model=model) as recorder:
        for step in range(3):
            model.zero_grad()
            if step == 2:
                model[2] = nn.Linear(8, 3)
            loss = loss_of(model)
            loss.backward()
            recorder.log(step, loss=loss)
    assert rows_of(path)[-1]["grad_norm"] == pytest.approx(true_norm(model), rel=1e-5)


def test_the_pinned_buffer_is_on_the_host_whatever_the_default_device(monkeypatch):
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *sizes, pin_memory, **options: empty(*sizes, **options))  # needs CUDA
    with torch.device("meta"):
        assert _PinnedBuffer(4)._memory.is_cpu


def test_sigterm_is_a_stop_and_still_ends_the_process(path):
    script = (
        "import sys, time\nfrom trainwatch_core import Recorder\n"
        "Recorder(sys.argv[1]).log(1, loss=1.0)\ntime.sleep(100)"
    )
    with subprocess.Popen([sys.executable, "-c", script, path]) as job:
        wait_until(lambda: rows_of(path))
        job.terminate()
        assert job.wait() == -signal.SIGTERM
    assert lines_of(path)[-1]["stopped"] is True
