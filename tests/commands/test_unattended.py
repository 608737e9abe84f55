"""`check --follow` beside real processes: whose trouble it is, and when a hook may fire."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from pseudo_terminal import PRODUCT
from watching import append, command, numbered

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9\nRuntimeError: CUDA out of memory.\n'
PRELUDE = """
import os, signal, sys, time
def train(first, last, total=40):
    for step in range(first, last + 1):
        print(f"step {step}/{total} loss {1 + 3 / step:.4f}", flush=True)
        time.sleep(0.02)
"""


def watched(folder, job, log="slurm.out", earlier=""):
    """Runs a job as sbatch would, appending to its file. Returns the watcher's status, its run and the hooks' kinds."""
    (folder / "slurm.out").write_text(earlier)
    (folder / "job.py").write_text(PRELUDE + "time.sleep(2)\n" + textwrap.dedent(job))
    with (folder / "slurm.out").open("a") as output:
        process = subprocess.Popen([sys.executable, "job.py"], cwd=folder, stdout=output, stderr=output)
    hook = 'echo "$TRAINWATCH_KIND" >> fired'
    words = [PRODUCT, "check", "--follow", log, "--json", "--pid", str(process.pid), "--on-alert", hook]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=120)
    assert process.poll() is not None, "the watcher left before the job"
    fired = (folder / "fired").read_text().split() if (folder / "fired").exists() else []
    return done.returncode, json.loads(done.stdout)["runs"][-1], fired


def test_a_resubmitted_job_is_not_blamed_for_the_crash_above_it(tmp_path):
    earlier = "".join(f"step {step}/40 loss {1 + 3 / step:.4f}\n" for step in range(1, 21)) + TRACEBACK
    status, run, fired = watched(tmp_path, "time.sleep(6); train(21, 40)", earlier=earlier)
    assert (status, run["state"], fired) == (0, "finished", [])


def test_trouble_from_before_the_watcher_started_fails_the_job_that_had_it(tmp_path):
    log = tmp_path / "run.jsonl"
    with subprocess.Popen(["sleep", "10"]) as job:
        time.sleep(2)
        log.write_text(numbered(range(1, 30)) + numbered(range(30, 60), loss=float("nan")))
        done = command("check", "--follow", log, "--pid", job.pid)
    assert done.returncode == 1


def test_a_crash_in_the_final_save_is_seen(tmp_path):
    status, run, fired = watched(tmp_path, "train(1, 40); time.sleep(2); raise OSError('No space left on device')")
    assert (status, run["state"], fired) == (1, "crashed", ["crash"])


def test_alarming_text_is_no_crash_while_the_job_lives(tmp_path):
    job = f"train(1, 20); print({TRACEBACK!r}, flush=True); time.sleep(7); train(21, 40)"
    status, run, fired = watched(tmp_path, job)
    assert (status, run["state"], fired) == (0, "finished", [])


def test_a_job_that_vanishes_short_of_its_total_is_neither_finished_nor_crashed(tmp_path):
    status, run, fired = watched(tmp_path, "train(1, 20); os.kill(os.getpid(), signal.SIGKILL)")
    assert (status, run["state"], fired) == (0, "stopped", [])
    assert [(alert["kind"], alert["severity"]) for alert in run["alerts"]] == [("no_ending", "warning")]


def test_a_script_that_breaks_off_with_its_recorder_open_is_neither_finished_nor_crashed(tmp_path):
    job = """
    from trainwatch_core import Recorder
    recorder = Recorder("run.jsonl", total_steps=40)
    for step in range(1, 20):
        recorder.log(step, loss=1 + 1 / step)
    """
    status, run, fired = watched(tmp_path, job, log="run.jsonl")
    assert (status, run["state"], run["health"], fired) == (0, "stopped", "warning", [])


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", (0, "stopped", [])),
        ("sys.exit(143)", (0, "stopped", [])),
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(9)", (0, "stopped", [])),
    ],
)
def test_how_a_recorded_job_ends(tmp_path, ending, outcome):
    job = f"""
    from trainwatch_core import Recorder
    with Recorder("run.jsonl") as recorder:
        for step in range(1, 20):
            recorder.log(step, loss=1 + 1 / step)
        time.sleep(1)
        {ending}
    """
    status, run, fired = watched(tmp_path, job, log="run.jsonl")
    assert (status, run["state"], fired) == outcome


def test_keep_going_outlives_an_ended_run_and_a_failed_one(tmp_path):
    (tmp_path / "old.jsonl").write_text(numbered([1, 2], total_steps=2) + '{"step": 2, "val_loss": NaN}\n')
    words = [PRODUCT, "check", "--follow", ".", "--keep-going", "--on-alert", 'echo "$TRAINWATCH_RUN" >> .fired']
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as watcher:
        watcher.stdout.readline()
        for name in ("first", "second"):
            append(tmp_path / f"{name}.jsonl", numbered([1, 2]) + numbered(range(3, 8), loss="NaN"))
            next(line for line in watcher.stdout if "CRITICAL" in line and name in line)
        watcher.terminate()
        assert watcher.wait(60) == 143
    assert (tmp_path / ".fired").read_text().split() == ["first", "second"]


@pytest.mark.parametrize(("ending", "cancelled"), [("train(21, 40)", False), ("go_nan(); time.sleep(6)", True)])
def test_the_sbatch_recipe_of_the_first_release(tmp_path, ending, cancelled):
    """With stand-ins for Slurm's two commands, and an earlier job's crash in the folder."""
    recipe = """
        export PYTHONUNBUFFERED=1
        srun python train.py --output-dir outputs/my-run &
        job=$!
        trainwatch-tui check --follow outputs/my-run --pid "$job" --on-alert 'scancel "$SLURM_JOB_ID"' \\
            > "$HOME/watch-$SLURM_JOB_ID.txt" 2>&1 &
        watcher=$!
        wait "$job"
        status=$?
        wait "$watcher"
        exit "$status"
    """
    (outputs := tmp_path / "outputs" / "my-run").mkdir(parents=True)
    (outputs / "slurm-41.out").write_text("step 1/40 loss 4.0\nstep 2/40 loss 2.5\n" + TRACEBACK)
    go_nan = "def go_nan(): print('step 21/40 loss nan', flush=True)\n"
    (tmp_path / "train.py").write_text(f"{PRELUDE}{go_nan}time.sleep(3); train(1, 20); {ending}")
    for name, body in (("srun", 'exec "$@"'), ("scancel", 'echo "$1" > cancelled')):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(PRODUCT).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "HOME": str(tmp_path), "SLURM_JOB_ID": "42"}
    with (outputs / "slurm-42.out").open("a") as output:
        subprocess.run(["bash", "-c", recipe], cwd=tmp_path, env=environment, stdout=output, check=True, timeout=120)
    assert (tmp_path / "cancelled").exists() == cancelled
    assert ("NaN" in (tmp_path / "watch-42.txt").read_text()) == cancelled
