"""The installed command in a real pseudo-terminal."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest

from pseudo_terminal import PRODUCT, Terminal
from watching import append, command, numbered

ROOT = Path(__file__).resolve().parents[2]


def test_a_real_training_run_is_followed_to_its_cause(tmp_path):
    with Terminal(
        PRODUCT, "--follow", "run.jsonl", "--on-alert", "cat >> .alerts", cwd=tmp_path, size=(120, 30)
    ) as terminal:
        terminal.wait_for("waiting for run.jsonl")
        flags = "--blow-up", "80", "--steps", "150", "--save-every", "25"
        with subprocess.Popen([sys.executable, ROOT / "examples" / "train.py", *flags], cwd=tmp_path):
            for words in ("✔ OK", "● live", "▲ WARNING", "✖ CRITICAL", "blocks.2.mlp", "checkpoint-75", "■ finished"):
                terminal.wait_for(words, timeout=240)
        terminal.type("q")
        assert terminal.wait_for_exit() == 0
    assert b"\a" in terminal.output
    assert len((tmp_path / ".alerts").read_text().splitlines()) == 1
    (run,) = json.loads(command("check", tmp_path, "--json").stdout)["runs"]
    alert = next(alert for alert in run["alerts"] if alert["severity"] == "critical")
    assert (alert["layer"], Path(alert["checkpoint"]).name) == ("blocks.2.mlp", "checkpoint-75")


def test_keys_work_beside_a_pipe_and_quitting_spares_the_trainer(tmp_path):
    (tmp_path / "job.py").write_text(
        f"import os, time\nprint({numbered([1, 2])!r}, end='', flush=True)\n"
        "while not os.path.exists('go'): time.sleep(0.05)\nprint('still alive', flush=True)\n"
    )
    pipeline = f"{shlex.quote(sys.executable)} job.py | {shlex.quote(PRODUCT)} --follow - --record kept"
    with Terminal("bash", "-o", "pipefail", "-c", pipeline, cwd=tmp_path) as terminal:
        terminal.wait_for("step 2")
        terminal.type("2")
        terminal.wait_for("No alerts so far")
        terminal.type("q")
        terminal.time_of("still running")
        (tmp_path / "go").touch()
        terminal.time_of("still alive")
        assert terminal.wait_for_exit() == 0
    assert (tmp_path / "kept").read_text() == numbered([1, 2]) + "still alive\n"


@pytest.mark.parametrize("words", ["--follow -", "check --follow -"])
def test_sigterm_spares_the_job_that_is_piped_in(tmp_path, words):
    rows = numbered([1, 2]) + numbered(range(3, 8), loss="NaN")
    (tmp_path / "job.py").write_text(
        f"import os, time\nprint({rows!r}, end='', flush=True)\n"
        "while not os.path.exists('go'): time.sleep(0.05)\nprint('.' * 99_999, 'still alive', flush=True)\n"
    )
    ours = f"sh -c 'echo $$ > pid; exec \"$0\" {words}' {shlex.quote(PRODUCT)}"
    script = f'{shlex.quote(sys.executable)} job.py | {ours}; echo "statuses ${{PIPESTATUS[*]}}"; read'
    with Terminal("bash", "-c", script, cwd=tmp_path) as terminal:
        terminal.wait_for("CRITICAL")
        watcher = psutil.Process(int((tmp_path / "pid").read_text()))
        watcher.terminate()
        while watcher.is_running() and watcher.status() != psutil.STATUS_ZOMBIE:
            terminal.read(0.05)
        (tmp_path / "go").touch()
        terminal.time_of("still alive", timeout=60)
        terminal.time_of("statuses 0 143", timeout=60)


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM", "hang-up"])
def test_every_ending_cleans_up(tmp_path, how):
    with Terminal(PRODUCT, "--listen", "unix:s.sock", cwd=tmp_path) as terminal:
        terminal.wait_for("no metrics yet")
        assert (tmp_path / "s.sock").exists()
        children = psutil.Process(terminal.process.pid).children(recursive=True)
        {
            "Ctrl-C": lambda: terminal.type("\x03"),
            "SIGTERM": lambda: terminal.process.send_signal(signal.SIGTERM),
            "hang-up": terminal.hang_up,
        }[how]()
        assert terminal.wait_for_exit() == {"Ctrl-C": 0, "SIGTERM": 143, "hang-up": 129}[how]
        assert how == "hang-up" or terminal.is_restored
    assert not (tmp_path / "s.sock").exists()
    assert not any(child.is_running() for child in children)
    assert b"Traceback" not in terminal.output


def test_a_terminal_shrunk_to_20_by_5_and_back():
    with Terminal(PRODUCT, "--demo") as terminal:
        terminal.wait_for("grad_norm")
        terminal.resize(20, 5)
        terminal.drain(1)
        terminal.resize(100, 30)
        terminal.wait_for("╭─ Metrics " + "─" * 18)
        assert terminal.process.poll() is None


@pytest.mark.parametrize("environment", [{"NO_COLOR": "1"}, {"TERM": "xterm", "COLORTERM": ""}], ids=["none", "16"])
def test_few_colours(environment):
    with Terminal(PRODUCT, "--demo", env=environment) as terminal:
        terminal.wait_for("✔ OK")
        assert b"38;2;" not in terminal.output
        assert b"38;5;" not in terminal.output
        assert bool(re.search(rb"[\[;]3[1-6][;m]", terminal.output)) == ("TERM" in environment)


def test_the_wheel_runs_the_demo_from_another_folder_without_torch(tmp_path):
    from hatchling.builders.wheel import WheelBuilder

    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site")
    assert {path.name for path in site.iterdir() if "dist-info" not in path.name} == {
        "trainwatch_core",
        "trainwatch_tui",
    }
    script = (
        f"import sys; sys.path.insert(0, {str(site)!r}); sys.modules['torch'] = None\n"
        "from trainwatch_tui import cli; print(cli.__file__); sys.exit(cli.main(['--demo', '--snapshot', 'x.svg']))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).startswith(str(site))
    assert "CRITICAL" in (tmp_path / "x.svg").read_text()


def test_a_hook_inherits_none_of_our_own_settings(tmp_path):
    (log := tmp_path / "run.jsonl").write_text(numbered([1, 2]))
    with Terminal(PRODUCT, log, "--on-alert", "env > .part; mv .part .seen", cwd=tmp_path) as terminal:
        terminal.wait_for("step 2")
        append(log, numbered(range(3, 8), loss="NaN"))
        terminal.wait_for("CRITICAL")
        terminal.type("q")
        assert terminal.wait_for_exit() == 0
    assert ("OPENBLAS_THREAD_TIMEOUT" in (tmp_path / ".seen").read_text()) == ("OPENBLAS_THREAD_TIMEOUT" in os.environ)
