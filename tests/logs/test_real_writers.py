"""Each of these follows a real writer while it is running."""

import contextlib

import pytest
import torch

from watching import points, steps


def test_summary_writer(tmp_path, follow):
    from torch.utils.tensorboard import SummaryWriter

    watcher = follow(tmp_path)
    with SummaryWriter(tmp_path / "runs" / "first") as writer:
        for step in range(5):
            writer.add_scalar("Loss/train", 2.0**-step, step)
            writer.add_scalar("lr", 0.5, step, new_style=True)
            writer.add_histogram("weights", torch.randn(100), step)
            writer.flush()
            run = watcher.run(after=20)
            assert points(run, "Loss/train") == [(earlier, 2.0**-earlier) for earlier in range(step + 1)]
    assert (run.name, sorted(run.metrics), run.roles.loss) == ("runs/first", ["Loss/train", "lr"], "Loss/train")


def test_lightning_rewrites_its_csv_when_a_column_appears(tmp_path, follow):
    import lightning

    watcher, logged, seen = follow(tmp_path), [], []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch, _):
            seen.extend(len(run.loss) for run in watcher.look(after=20).runs)
            loss = self.layer(batch).square().mean()
            logged.append(loss.item())
            self.log_dict({"train_loss": loss} | ({"late": 1.0} if self.global_step >= 5 else {}))
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    logger = lightning.pytorch.loggers.CSVLogger(tmp_path, flush_logs_every_n_steps=1)
    options = {"enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    trainer = lightning.Trainer(max_steps=10, log_every_n_steps=1, logger=logger, **options)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(40, 2), batch_size=4))
    run = watcher.run(after=20)
    assert seen == list(range(1, 10))
    assert (points(run, "train_loss"), steps(run, "late"), run.alerts) == (list(enumerate(logged)), [5, 6, 7, 8, 9], ())


def test_hugging_face_trainer_by_its_checkpoints_and_by_its_console(tmp_path, follow):
    import transformers

    output, console, seen = tmp_path / "output", tmp_path / "job.out", []
    by_folder, by_console = follow(output), follow(console)

    class Look(transformers.TrainerCallback):
        def on_save(self, *_, **__):
            seen.append((by_folder.run(after=20).step, by_console.run().step))

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=1))
    data = [{"input_ids": row, "labels": row} for row in torch.randint(32, (16, 8))]
    arguments = transformers.TrainingArguments(
        output,
        max_steps=12,
        logging_steps=2,
        save_steps=4,
        eval_strategy="steps",
        eval_steps=4,
        report_to=[],
        use_cpu=True,
        disable_tqdm=False,
    )
    with console.open("w", buffering=1) as file, contextlib.redirect_stdout(file), contextlib.redirect_stderr(file):
        trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data, callbacks=[Look()])
        trainer.train()
    losses = [row["loss"] for row in trainer.state.log_history if "loss" in row]
    assert seen == [(4, 4), (8, 8), (12, 12)]
    for run in (by_folder.run(after=20), by_console.run()):
        assert (steps(run), steps(run, "eval_loss"), run.state) == ([2, 4, 6, 8, 10, 12], [4, 8, 12], "finished")
        assert run.loss.values.tolist() == pytest.approx(losses, rel=1e-3)


def test_hugging_face_trainer_that_prints_its_model_and_no_bar(tmp_path, follow):
    import transformers

    console = tmp_path / "job.out"
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=1))
    data = [{"input_ids": row, "labels": row} for row in torch.randint(32, (32, 8))]
    options = {"max_steps": 12, "logging_steps": 2, "save_strategy": "no", "include_num_input_tokens_seen": True}
    arguments = transformers.TrainingArguments(tmp_path, report_to=[], use_cpu=True, disable_tqdm=True, **options)
    with console.open("w") as file, contextlib.redirect_stdout(file):
        print(model, model.config, arguments)
        trainer = transformers.Trainer(model, arguments, train_dataset=data)
        trainer.train()
        print(model, model.config, arguments)
    run, history = follow(console).run(), trainer.state.log_history
    assert run.loss.values.tolist() == pytest.approx([row["loss"] for row in history if "loss" in row], rel=1e-3)
    assert (steps(run), "reports are counted" in run.to_json()["doubts"][0]) == ([1, 2, 3, 4, 5, 6], True)
    assert set(run.metrics) <= {name for row in history for name in row}
