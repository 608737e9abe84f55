"""`trainwatch-tui run` around small real programs."""

import os
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from jobs import PATIENCE, alerts_in, finish, python, running, text_of, until, wrapped

from pseudo_terminal import PRODUCT, Terminal
from trainwatch_core.processes.tree import is_alive
from watching import numbered, read

STEPS = "for step in range(1, 31): print(f'step {step}/100 loss {3 / step:.4f}')\n"
UNBUFFERED = os.environ | {"PYTHONUNBUFFERED": "1"}
COUNTS_SIGNALS = """
import os, signal, sys, time
for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGINT):
    signal.signal(number, lambda number, _: os.write(1, signal.Signals(number).name.encode() + b"\\n"))
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
os.write(1, b"ready\\n")
while True:
    time.sleep(0.01)
"""


def test_output_passes_unchanged_and_a_silent_failure_is_stored(tmp_path):
    noise = rb"\r 10%|#\xff\x00 \x1b[1m"
    job = python(f"import os\n{STEPS}os.write(1, b'{noise.decode()}'); os.write(2, input().encode()); os._exit(3)")
    result = finish(wrapped(job, "--on-alert", "cat >> alerts"), tmp_path, input=b"typed\n")
    assert (result.returncode, result.stdout) == (3, finish(job, tmp_path, input=b"typed\n", env=UNBUFFERED).stdout)
    assert result.stderr == b"typed"
    assert sorted((tmp_path / "job.log").read_bytes()) == sorted(result.stdout + b"typed")
    run = read(tmp_path / "job.log").to_json()
    assert (run["state"], run["exit_status"], run["health"]) == ("crashed", 3, "critical")
    assert [alert["message"] for alert in alerts_in(tmp_path / "alerts")] == ["Crashed after step 30: exit status 3"]


def test_default_logs_never_overwrite_and_join_the_output_folder(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "rows").write_text(numbered(range(1, 21)))
    for job in (["true"], ["sh", "-c", "cp rows out/metrics.jsonl; echo saving; kill -9 $$"]):
        result = finish(wrapped(job, "out", log=None), tmp_path)
    first, second = sorted((tmp_path / "out").glob("run-*.log"))
    assert (first.read_text(), second.read_text(), result.returncode) == ("", "saving\n", 137)
    assert second.name.encode() in result.stderr
    run = read(tmp_path / "out" / "metrics.jsonl", second)
    assert (run.step, run.state, run.exit_status) == (20, "crashed", 137)


def test_each_signal_reaches_the_job_once(tmp_path):
    log = tmp_path / "job.log"
    with running(wrapped(python(COUNTS_SIGNALS)), tmp_path) as wrapper:
        until(lambda: "ready" in text_of(log))
        wrapper.send_signal(signal.SIGUSR1)
        until(lambda: "SIGUSR1" in text_of(log))
        os.killpg(wrapper.pid, signal.SIGUSR2)  # as Slurm does, to every process
        until(lambda: "SIGUSR2" in text_of(log))
        wrapper.terminate()
        assert wrapper.wait(PATIENCE) == 7
    assert log.read_text().split() == ["ready", "SIGUSR1", "SIGUSR2"]
    assert (read(log).state, read(log).stop_reason, read(log).verdict) == ("stopped", "terminated", "ok")


def test_in_a_terminal_the_job_has_one_too_and_hears_ctrl_c_once(tmp_path):
    job = python(f"import os; print(os.get_terminal_size().columns, end='\\r\\n'); print(input()){COUNTS_SIGNALS}")
    with Terminal(*wrapped(job), size=(91, 24), cwd=tmp_path) as terminal:
        terminal.wait_for("91")
        terminal.type("hello\n")
        terminal.time_of("ready\r\n")
        terminal.type("\x03")
        terminal.time_of("SIGINT\r\n")
        terminal.process.terminate()
        assert terminal.wait_for_exit() == 7
    assert (tmp_path / "job.log").read_bytes() == b"91\r\nhello\nready\nSIGINT\n"


def test_a_full_disk_costs_the_job_nothing(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    result = finish(wrapped(python("print('x' * 3_000_000)")), tmp_path, preexec_fn=limit_files)
    assert (result.returncode, len(result.stdout)) == (0, 3_000_001)
    assert b"The job goes on" in result.stderr


def test_closed_streams_and_a_child_that_outlives_the_job(tmp_path):
    job = ["sh", "-c", "(until [ -e go ]; do sleep 0.05; done; echo late && touch survived) & echo hi"]
    assert finish(["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *wrapped(job)], tmp_path).returncode == 0
    (tmp_path / "go").touch()
    until((tmp_path / "survived").exists)
    assert (tmp_path / "job.log").read_text() == "hi\n"


def test_a_log_that_cannot_be_opened_moves_elsewhere(tmp_path):
    result = finish(wrapped(["echo", "hi"], log="/dev/full"), tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert (result.returncode, result.stdout) == (0, b"hi\n")
    assert [log.read_text() for log in tmp_path.glob("trainwatch-*/*.log")] == ["hi\n"]


@pytest.mark.parametrize("victim", ["watcher", "wrapper"])
def test_the_job_outlives_either_of_our_processes(tmp_path, victim):
    job = ["sh", "-c", "echo ready; while [ ! -e go ]; do sleep 0.05; done; echo done"]
    with running(wrapped(job), tmp_path, stdout=subprocess.PIPE) as wrapper:
        assert wrapper.stdout.readline() == b"ready\n"
        watcher = min(wrapper.children(), key=lambda child: child.name() == "sh")
        (watcher if victim == "watcher" else wrapper).kill()
        until(lambda: not is_alive(watcher))
        (tmp_path / "go").touch()
        assert wrapper.stdout.read() == b"done\n"
        assert wrapper.wait(PATIENCE) == (0 if victim == "watcher" else -9)
    if victim == "watcher":
        assert read(tmp_path / "job.log").exit_status == 0


def test_cancel_ends_daemons_and_the_stubborn_but_no_bystander(tmp_path):
    job = python(f"""
import os, subprocess, time
subprocess.run("setsid sh -c 'trap \\"\\" TERM; echo $$ > daemon; exec sleep 600' &", shell=True)
while not os.path.exists("daemon"):
    time.sleep(0.01)
{STEPS}
for step in range(31, 100_000):
    print(f"step {{step}}/100000 loss nan")
    time.sleep(0.01)
""")
    options = ["--cancel", "--on-alert", "sleep 600 >/dev/null 2>&1 & echo $! > of-the-hook"]
    inherited = ["sh", "-c", 'sleep 600 & echo $! > inherited; exec "$@"', "sh"]
    with running([*inherited, *wrapped(job, *options)], tmp_path) as wrapper:
        assert wrapper.wait(PATIENCE) == 143
    bystanders = [psutil.Process(int(text_of(tmp_path / name))) for name in ("of-the-hook", "inherited")]
    have_survived = list(map(is_alive, bystanders))
    for process in bystanders:
        process.kill()
    assert have_survived == [True, True]
    assert not psutil.pid_exists(int(text_of(tmp_path / "daemon")))
    run = read(tmp_path / "job.log")
    assert (run.state, run.stop_reason, run.verdict) == ("stopped", "cancelled: nonfinite", "critical")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (wrapped(["no-such-program"]), 127, "no-such-program: no such file"),
        (wrapped(["touch", "started"], "--webhook", "nowhere"), 2, "--webhook needs"),
        ([PRODUCT, "run", "touch", "started"], 2, "put -- before the command"),
    ],
)
def test_wrong_usage_starts_nothing(tmp_path, words, status, message):
    result = finish(words, tmp_path, text=True)
    assert (result.returncode, message in result.stderr, (tmp_path / "started").exists()) == (status, True, False)


def test_under_yama_each_python_admits_the_watcher_and_keeps_its_own_sitecustomize(tmp_path, monkeypatch):
    from trainwatch_core.wrapper import admit

    # A stand-in for ctypes shows the call, as the kernel that runs this may have no Yama.
    (tmp_path / "ctypes.py").write_text("c_ulong = int\nclass CDLL:\n    def __init__(self, _): self.prctl = print")
    (tmp_path / "sitecustomize.py").write_text("print('their own')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(admit, "yama_scope", lambda: 1)
    job = [sys.executable, "-u", "-c", "import os; os.fork() and os.wait()"]
    printed = finish(job, tmp_path, env=os.environ | admit.admitting(4242), text=True).stdout.splitlines()
    assert printed == [f"{0x59616D61} 4242 0 0 0", "their own", f"{0x59616D61} 4242 0 0 0"]
    monkeypatch.setattr(admit, "yama_scope", lambda: 0)
    assert admit.admitting(4242) == {}


def test_the_sbatch_recipe_of_the_manual(tmp_path):
    """With a stand-in for srun, and an earlier job's crash in the folder."""
    manual = (Path(__file__).parents[2] / "docs" / "watching.md").read_text()
    recipe = re.search(r"```sh\n(#!/bin/bash.*?)```", manual, re.DOTALL)[1].replace(' --webhook "$SLACK_URL"', "")
    (outputs := tmp_path / "outputs" / "my-run").mkdir(parents=True)
    (outputs / "slurm-41.out").write_text("step 1/100 loss nan\nSegmentation fault\n")
    (tmp_path / "train.py").write_text(STEPS)
    path = os.pathsep.join([str(Path(PRODUCT).parent), os.environ["PATH"]])
    result = finish(["bash", "-c", f'srun() {{ "$@"; }}\n{recipe}'], tmp_path, env=os.environ | {"PATH": path})
    (log,) = outputs.glob("run-*.log")
    assert (result.returncode, b"CRITICAL" in result.stderr) == (0, False)
    assert (read(log).name, read(log).state) == ("my-run", "finished")
