"""W&B, MLflow and trackio, each written offline by its own library, and read while it writes."""

import json
import math
import os
import random
import re
import shutil
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing, contextmanager

import pytest

from pseudo_terminal import PRODUCT, Terminal
from trainwatch_core.common import strict_json
from trainwatch_tui.cli import main
from watching import command, points, read, read_all, steps

OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
}
SETTINGS = "{'lr': 0.001, 'hub_token': 'hf_private'}"


@contextmanager
def writing(folder, script):
    """The script's `input()` waits until the block ends."""
    folders = {name: str(folder / ".home") for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR")}
    environment = os.environ | OFFLINE | folders | {"TRACKIO_DIR": str(folder / "trackio")}
    words = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(words, cwd=folder, env=environment, stdin=subprocess.PIPE) as job:
        yield
        job.communicate(b"\n", timeout=200)
    assert job.returncode == 0


def assert_is_the_run(run, last_step):
    *finite, (step, last) = points(run)
    assert finite == [(step, 1 / step) for step in range(1, last_step)]
    assert (step, math.isnan(last)) == (last_step, True)
    assert run.verdict == ("warning" if run.state == "live" else "critical")  # a live job may yet go on
    assert run.name.endswith("brave-fox")
    assert run.to_json()["config"]["lr"] == 0.001
    assert "hf_private" not in str(run.to_json())


def test_wandb_live_finished_and_damaged(tmp_path):
    script = f"""
    import wandb
    run = wandb.init(name="brave-fox", config={SETTINGS}, settings=wandb.Settings(x_disable_stats=True, silent=True))
    for step in range(1, 1000):
        run.log({{"loss": 1 / step, "eval": {{"accuracy": 0.5}}}}, step=step, commit=True)
    input()
    print("a line of console")
    run.log({{"loss": float("nan")}}, step=1000)
    run.finish(exit_code=1)
    """
    (tmp_path / "wandb").mkdir()
    with Terminal(PRODUCT, "--follow", "wandb/", cwd=tmp_path, size=(120, 30)) as terminal:
        with writing(tmp_path, script):
            for words in ("brave-fox", "● live", "eval/accuracy"):
                terminal.wait_for(words)
        terminal.wait_for("CRITICAL")
        terminal.type("6")
        terminal.wait_for("a line of console")
    run = read(tmp_path / "wandb")
    assert_is_the_run(run, 1000)
    assert (run.format, run.state) == ("wandb", "crashed")

    (file,) = tmp_path.glob("wandb/offline-*/*.wandb")
    content = bytearray(file.read_bytes())
    content[100_000:100_010] = b"\xff" * 10
    (tmp_path / "damaged.wandb").write_bytes(content[:-5000])
    kept = points(damaged := read(tmp_path / "damaged.wandb"))
    assert set(kept) < set(points(run))
    assert (kept[:100], len(kept) > 800, damaged.skipped_lines > 0) == (points(run)[:100], True, True)


@pytest.mark.parametrize(("uri", "source"), [("sqlite:///mlflow.db", "mlflow.db"), ("./mlruns", "mlruns")])
def test_mlflow_live_and_finished(tmp_path, follow, uri, source):
    script = f"""
    import mlflow
    mlflow.set_tracking_uri({uri!r})
    with mlflow.start_run(run_name="brave-fox"):
        mlflow.log_params({SETTINGS})
        for step in range(1, 30):
            mlflow.log_metric("loss", 1 / step, step=step)
        input()
        mlflow.log_metrics({{"loss": float("nan"), "grad_norm": float("inf")}}, step=30)
    """
    watcher = follow(tmp_path)
    with writing(tmp_path, script):
        assert watcher.until_step(29).state == "live"
    watcher.until(lambda snapshot: snapshot.runs[0].state == "finished")
    for run in (watcher.run(), read(tmp_path / source)):
        assert_is_the_run(run, 30)
        assert (run.format, points(run, "grad_norm")) == ("mlflow", [(30, math.inf)])


def test_trackio_live_and_with_two_runs(tmp_path, follow):
    script = f"""
    import trackio
    trackio.init(project="demo", name="brave-fox", config={SETTINGS})
    for step in range(1, 30):
        trackio.log({{"loss": 1 / step}}, step=step)
    input()
    trackio.log({{"loss": float("nan")}}, step=30)
    trackio.finish()
    trackio.init(project="demo", name="calm-owl")
    trackio.log({{"loss": 2.0}}, step=1)
    trackio.finish()
    """
    watcher = follow(tmp_path)
    with writing(tmp_path, script):
        watcher.until_step(29)
    watcher.until(lambda snapshot: len(snapshot.runs) == 2)
    for snapshot in (watcher.look(), read_all(tmp_path / "trackio" / "demo.db")):
        first, second = sorted(snapshot.runs, key=lambda run: run.name)
        assert_is_the_run(first, 30)
        assert (second.format, points(second)) == ("trackio", [(1, 2.0)])


def test_another_database_is_refused_and_left_alone(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "notes.db")) as database, database:
        database.execute("create table notes as select 'step 1 loss 2.0' as text")
    before, done = path.read_bytes(), command("check", path)
    assert (done.returncode, "MLflow" in done.stderr) == (2, True)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


@pytest.fixture(scope="module")
def mlflow_store(tmp_path_factory):
    """Its last run dies of an uncaught error."""
    folder = tmp_path_factory.mktemp("mlflow")
    script = """
    import atexit, contextlib, os
    atexit.register(os._exit, 0)
    import mlflow
    mlflow.set_tracking_uri("sqlite:///mlflow.db")

    def train(**settings):
        mlflow.log_params(settings)
        for step in range(1, 21):
            mlflow.log_metric("loss", 1 / step, step=step)

    with mlflow.start_run(run_name="summed-up"):
        train(max_steps=20)
        mlflow.log_metric("loss", 0.01)
    with mlflow.start_run(run_name="no-total"):
        train(lr=0.1)
    with contextlib.suppress(KeyboardInterrupt), mlflow.start_run(run_name="interrupted"):
        train(lr=0.1)
        raise KeyboardInterrupt
    mlflow.start_run(run_name="uncaught")
    train(max_steps=100)
    raise RuntimeError
    """
    with writing(folder, script):
        pass
    return folder / "mlflow.db"


def test_mlflows_status_alone_is_neither_a_sure_finish_nor_a_sure_crash(mlflow_store):
    runs = read_all(mlflow_store).runs
    assert {run.name: (run.state, run.verdict, "MLflow" in run.stop_reason) for run in runs} == {
        "summed-up": ("finished", "ok", False),
        "no-total": ("finished", "ok", True),
        "interrupted": ("stopped", "warning", True),
        "uncaught": ("stopped", "ok", False),
    }
    assert all(points(run) == [(step, 1 / step) for step in range(1, 21)] for run in runs)


@pytest.mark.parametrize(
    ("name", "error", "expected"),
    [
        ("no-total", "RuntimeError: boom\n" + "cleaning up\n" * 10, ("crashed", "critical")),
        ("interrupted", "RuntimeError: boom\n", ("crashed", "critical")),
        ("interrupted", "KeyboardInterrupt\n", ("stopped", "ok")),
    ],
)
def test_the_console_settles_mlflows_status(mlflow_store, tmp_path, name, error, expected):
    shutil.copy(mlflow_store, tmp_path)
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database, database:
        database.execute("update runs set lifecycle_stage = 'deleted' where name != ?", [name])
    (tmp_path / "slurm-1.out").write_text(f'Traceback (most recent call last):\n  File "train.py", line 9\n{error}')
    run = read(tmp_path)
    assert (run.state, run.verdict) == expected


@pytest.mark.parametrize("column", ["runs.name", "runs.end_time", "runs.artifact_uri", "metrics.key", "params.key"])
@pytest.mark.parametrize("value", ["x'00ff'", "'text'", "7"])
def test_an_mlflow_cell_of_the_wrong_type_costs_no_other_run(mlflow_store, tmp_path, column, value):
    path, (table, column) = shutil.copy(mlflow_store, tmp_path), column.split(".")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"update {table} set {column} = {value} where rowid = 1")
    snapshot = read_all(path)
    assert len(strict_json.dumps(snapshot.to_json())) > 0
    assert sum(len(run.loss) == 20 for run in snapshot.runs) >= 3


def test_a_damaged_mlflow_database_gives_runs_or_a_message(mlflow_store, tmp_path, capsys):
    content, chance = mlflow_store.read_bytes(), random.Random(0)
    places = [found.start() for found in re.finditer(rb"loss|FINISHED|max_steps|CREATE TABLE (runs|metrics)", content)]
    for _ in range(150):
        damaged = bytearray(content)
        for place in chance.sample(places, 3):
            damaged[place + chance.randrange(-20, 40)] = chance.randrange(256)
        (tmp_path / "mlflow.db").write_bytes(damaged)
        status = main(["check", "--json", str(tmp_path / "mlflow.db")])
        output = capsys.readouterr()
        assert "mlflow.db" in output.err if status == 2 else json.loads(output.out)["runs"]


def test_wandb_steps_are_those_that_the_loss_is_plotted_against(tmp_path):
    script = """
    import wandb
    for name, axis, unit in (("tokens", "seen/tokens", 512), ("epochs", "epoch", 1), ("hours", "hours", 0.25)):
        run = wandb.init(name=name, settings=wandb.Settings(x_disable_stats=True, silent=True))
        run.define_metric("train/*", step_metric=axis)
        run.define_metric("val/loss", step_metric="round")
        for step in range(1, 7):
            run.log({"train/loss": 1 / step, axis: unit * step})
            run.log({"val/loss": 2 / step, "round": 100 + step})
        run.finish()
    """
    with writing(tmp_path, script):
        pass
    found = {run.name: (steps(run, "train/loss"), steps(run, "val/loss")) for run in read_all(tmp_path / "wandb").runs}
    assert found == {
        "tokens": (list(range(512, 3584, 512)),) * 2,
        "epochs": (list(range(1, 7)),) * 2,
        "hours": (list(range(0, 12, 2)), list(range(1, 12, 2))),
    }
