import math
from pathlib import Path

import pytest
import torch
from recorded import complaints, layer_norms, lines_of, rows_of, run_script
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

from trainwatch_core.recording.huggingface import TrainwatchCallback
from watching import read


def new_trainer(folder, **arguments):
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32, (32, 8))]
    settings = {"max_steps": 6, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "logging_steps": 2}
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True}
    return Trainer(
        GPT2LMHeadModel(config),
        TrainingArguments(folder, **settings | quiet | arguments),
        train_dataset=data,
        eval_dataset=data[:4],
        callbacks=[TrainwatchCallback()],
    )


def test_the_log_has_the_trainers_values_and_layer_norms_from_before_clipping(tmp_path, caplog):
    trainer = new_trainer(tmp_path, max_grad_norm=0.01, eval_strategy="steps", eval_steps=3)
    trainer.train()
    trainer.evaluate()
    start, *rows, finish, evaluation, last = lines_of(tmp_path / "run.jsonl")
    assert (evaluation["eval_loss"], last["event"]) == (trainer.state.log_history[-1]["eval_loss"], "finish")
    assert (start["total_steps"], finish["event"]) == (6, "finish")
    history = trainer.state.log_history[:-2]
    assert [{name: row[name] for name in entry} for row, entry in zip(rows, history, strict=True)] == history
    assert [(row["step"], bool(layer_norms(row))) for row in rows] == [
        (2, True),
        (3, False),
        (4, True),
        (6, True),
        (6, False),
    ]
    for row in rows_of(tmp_path / "run.jsonl", "loss"):
        assert row["grad_norm"] > 0.1
        assert math.hypot(*layer_norms(row).values()) == pytest.approx(row["grad_norm"], rel=1e-4)
        assert "transformer.h.1.attn" in layer_norms(row)
    assert not complaints(caplog)


def test_a_resumed_run_appends(tmp_path):
    new_trainer(tmp_path, save_steps=4).train()
    new_trainer(tmp_path, save_steps=4).train(resume_from_checkpoint=str(tmp_path / "checkpoint-4"))
    lines = lines_of(tmp_path / "run.jsonl")
    assert [line.get("event", line.get("step")) for line in lines] == ["start", 2, 4, 6, "finish", "start", 6, "finish"]


def fail_once_at(trainer, step, error):
    errors = [error]

    def fail(*_):
        if trainer.state.global_step == step and errors:
            raise errors.pop()

    trainer.model.register_forward_pre_hook(fail)


def test_a_retry_with_a_smaller_batch_is_a_restart(tmp_path):
    trainer = new_trainer(tmp_path, auto_find_batch_size=True)
    fail_once_at(trainer, 3, RuntimeError("CUDA out of memory."))
    trainer.train()
    lines = lines_of(tmp_path / "run.jsonl")
    assert [line.get("event", line.get("step")) for line in lines] == ["start", 2, "start", 2, 4, 6, "finish"]


def test_an_error_that_the_script_swallows_is_no_finish(tmp_path):
    source = f"""
        import contextlib, sys
        sys.path[:0] = {[str(folder) for folder in Path(__file__).parents[:2]]}
        from test_recorder_huggingface import fail_once_at, new_trainer
        trainer = new_trainer(".")
        fail_once_at(trainer, 5, ValueError())
        with contextlib.suppress(ValueError):
            trainer.train()
    """
    run_script(source, tmp_path)
    assert [line.get("event", line.get("step")) for line in lines_of(tmp_path / "run.jsonl")] == ["start", 2, 4]


def test_the_run_is_listed_once_with_the_trainers_settings_and_its_checkpoints(tmp_path):
    new_trainer(tmp_path, save_steps=3, learning_rate=1e-3, hub_token="hf_0123456789").train()
    run = read(tmp_path)
    assert (run.config["learning_rate"], run.config["model/n_layer"]) == (1e-3, 2)
    assert [checkpoint.step for checkpoint in run.checkpoints] == [3, 6]
    assert "hf_0123456789" not in (tmp_path / "run.jsonl").read_text()
