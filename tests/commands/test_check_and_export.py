import http.server
import json
import queue
import resource
import subprocess
import sys
import threading
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

from pseudo_terminal import PRODUCT
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.watch import hooks
from trainwatch_core.watch.alarms import Alarm, Alarms
from trainwatch_core.watch.hooks import Hooks
from watching import append, command, healthy, lines, numbered, points, read, rows_of

LOSS = healthy(400)[0]
SPIKED = np.where(np.arange(400) == 300, 20, LOSS)


@pytest.mark.parametrize(
    ("loss", "flags", "status", "words"),
    [
        (LOSS, [], 0, "✔ OK"),
        (SPIKED, [], 0, "recovered at step 302"),
        (SPIKED, ["--fail-on", "warning"], 1, "▲ WARNING"),
        ([2, np.nan], [], 1, "✖ CRITICAL"),
        ([1, 2], ["--rules", "fixed"], 1, "diverging"),
    ],
)
def test_the_report_and_its_exit_status(log, loss, flags, status, words):
    log.write_text(lines(rows_of(loss=loss)))
    done = command("check", log, *flags)
    assert (done.returncode, done.stderr) == (status, "")
    assert words in done.stdout


def test_json_is_strict_and_follows_the_contract():
    done = command("check", "-", "--json", input=lines(rows_of(**{"train/loss": [2, np.inf]})))
    report = json.loads(done.stdout, parse_constant=pytest.fail)
    (run,) = report["runs"]
    assert (report["schema"], report["verdict"], run["state"], run["health"]) == (1, "critical", "unknown", "critical")
    assert run["roles"] == {"loss": "train/loss", "val_loss": None, "grad_norm": None, "lr": None}
    assert run["metrics"] == {
        "train/loss": {"count": 2, "first": 2, "last": "inf", "last_step": 2, "min": 2, "max": 2, "nonfinite": 1}
    }
    assert set(run["stability"]) == {"is_stable", "has_nan_inf", "warnings", "gradient_health", "loss_trend"}
    assert set(run["alerts"][0]) == {
        "kind",
        "severity",
        "metric",
        "step",
        "raised_at",
        "ended_at",
        "incident",
        "message",
        "advice",
    }


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("check missing.jsonl", "missing.jsonl: no such file"),
        ("check notes.txt", "notes.txt: no metrics: expected JSON lines"),
        ("check empty", "empty: no logs below this folder"),
        ("check run.jsonl --loss-key ce", "no metric ce; it has loss"),
        ("check run.jsonl --pattern (", "--pattern: missing )"),
        ("check run.jsonl --config notes.txt", "notes.txt: "),
        ("check run.jsonl --on-alert true", "need --follow"),
        ("check", "SOURCE"),
        ("export run.jsonl -o x.txt", ".parquet or .csv"),
        ("export log.csv -o log.csv", "left as it is"),
        ("export run.jsonl -o missing/x.csv", "cannot write"),
        ("--follow run.jsonl", "needs a terminal"),
        ("--follow run.jsonl --snapshot run.jsonl", ".svg"),
        ("--follow run.jsonl --record x --snapshot x.svg", "--record"),
        ("missing", "no such file or folder"),
    ],
)
def test_each_error_is_one_line(log, words, cause):
    log.write_text(numbered([1]))
    (log.parent / "notes.txt").write_text("hello there\n")
    (log.parent / "log.csv").write_text("step,loss\n1,2\n")
    (log.parent / "empty").mkdir()
    done = command(*words.split(), cwd=log.parent, stdin=subprocess.DEVNULL, start_new_session=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_prints_no_traceback(log, flags):
    log.write_text(numbered([1]))
    with subprocess.Popen([PRODUCT, "check", log, *flags], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_an_endless_line_is_passed_over_under_a_memory_cap(log):
    with log.open("w") as file:
        file.write(numbered([1]))
        file.writelines("x" * (1 << 20) for _ in range(700))
        file.write("\n" + numbered([2]))
    done = command(
        "check", log, "--json", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (600 << 20,) * 2)
    )
    log.unlink()
    (run,) = json.loads(done.stdout)["runs"]
    assert (run["step"], run["skipped_lines"]) == (2, 1)


def test_the_report_shows_names_literally(log):
    log.write_text(lines(rows_of(**{"[/]\x1b[2J:x: loss": [np.nan]})))
    assert command("check", log).stdout.count("[/]\\x1b[2J:x: loss") == 2


@pytest.mark.parametrize(("suffix", "name"), [("parquet", "=1+1"), ("CSV", "'=1+1")])
def test_export_is_tidy_and_holds_no_formula(log, suffix, name):
    log.write_text(lines([{"step": 1, "time": 1.79e9, "loss": 0.1}, {"step": 2, "loss": np.inf, "=1+1": -3}]))
    output = log.with_name(f"out.{suffix}")
    assert command("export", log, "-o", output).returncode == 0
    table = pl.read_parquet(output) if suffix == "parquet" else pl.read_csv(output)
    assert table.columns == ["run", "step", "time", "metric", "value"]
    assert table.rows() == [
        ("run", 1, 1.79e9, "loss", 0.1),
        ("run", 2, None, "loss", np.inf),
        ("run", 2, None, name, -3),
    ]
    assert suffix == "parquet" or points(read(output)) == [(1, 0.1), (2, np.inf)]


@pytest.mark.parametrize(
    ("words", "shown"),
    [("--demo", "replay"), ("run.jsonl", "step 2"), (".", "step 2"), ("--listen unix:s", "no metrics")],
)
def test_a_picture_is_drawn_without_a_terminal(log, words, shown):
    log.write_text(numbered([1, 2]))
    assert command(*words.split(), "--snapshot", "x.svg", "--size", "90x25", cwd=log.parent).returncode == 0
    assert shown in "".join(ElementTree.parse(log.with_name("x.svg")).getroot().itertext()).replace("\xa0", " ")


@pytest.fixture
def chat():
    """A webhook on loopback, and the queue of what is posted to it."""
    posts = queue.Queue()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(500 if "broken" in self.path else 204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", posts
        server.shutdown()


def test_following_exits_at_the_first_critical_alert_and_fires_the_hooks(log, chat):
    name = "$(touch spliced) <!channel>"
    rows = rows_of(loss=[*SPIKED, *[np.nan] * 5], run=[name] * 405)
    log.write_text(lines(rows[:-5]))
    hook = 'cat >> alert.json; printf %s "$TRAINWATCH_KIND $TRAINWATCH_RUN" > variables'
    words = [PRODUCT, "check", "--follow", log, "--on-alert", hook, "--webhook", chat[0]]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, cwd=log.parent) as process:
        assert "Loss spiked" in process.stdout.readline()
        append(log, lines(rows[-5:]))
        assert process.stdout.readline().startswith("CRITICAL")
        assert process.wait(60) == 1
    alert, post = json.loads(log.with_name("alert.json").read_text()), chat[1].get_nowait()
    assert (alert["kind"], alert["step"], alert["run"]) == ("nonfinite", 401, name)
    assert log.with_name("variables").read_text() == f"nonfinite {name}"
    assert not log.with_name("spliced").exists()
    assert r"$(touch spliced) \<!channel\>" in post["content"]
    assert "&lt;!channel&gt;" in post["text"]
    assert chat[1].empty()


def test_following_ends_quietly_with_the_run(log):
    log.write_text(numbered([1, 2], total_steps=2))
    assert command("check", "--follow", log).returncode == 0


def test_an_incident_alarms_once_and_not_if_it_was_over_before(log, follow):
    loss = np.r_[LOSS, LOSS[-100:]]
    loss[100], loss[400:] = np.nan, np.nan
    rows = rows_of(loss=loss, grad_norm=loss)
    log.write_text(lines(rows[:300]))
    watcher, alarms, raised = follow(log), Alarms("critical"), []
    for row in rows[300:]:
        raised += alarms.new_in(watcher.look())
        append(log, lines([row]))
    assert [(alarm.alert.kind, alarm.alert.step) for alarm in raised] == [("nonfinite", 401)]
    assert len(Alarms("critical").new_in(watcher.look())) == 1


@pytest.mark.parametrize("goes_on", [True, False])
def test_a_traceback_alarms_only_if_training_does_not_go_on(log, follow, goes_on):
    log.write_text("step 1 loss 2\n")
    watcher, alarms = follow(log), Alarms("critical")
    alarms.new_in(watcher.look())
    append(log, "Traceback (most recent call last):\n  File x\nOSError: upload failed\n")
    assert alarms.new_in(watcher.look()) == []
    append(log, "step 2 loss 1.9\n" * goes_on)
    watcher.look()
    assert len(alarms.new_in(watcher.look(after=10))) == (not goes_on)


def test_slow_and_failing_hooks_are_reported_and_block_nothing(chat, monkeypatch):
    monkeypatch.setattr(hooks, "HOOK_SECONDS", 2)
    alarm = Alarm("run", Alert("crash", "critical", None, 1, 1, "words"))
    slow, failing = Hooks("sleep 60", None), Hooks("echo no job >&2; exit 3", chat[0] + "/broken/secret")
    slow.fire(alarm)
    assert slow.failures() == []
    failing.fire(alarm)
    for fired in (slow, failing):
        fired.wait()
    assert slow.failures() == ["--on-alert was stopped after 2 s"]
    assert sorted(failing.failures()) == [
        "--on-alert ended with status 3: no job",
        "--webhook to 127.0.0.1 failed: Internal Server Error",
    ]


def test_yesterdays_crash_fires_no_hook_at_todays_job(log):
    log.write_text(numbered([1]) + '{"event": "crash", "message": "boom"}\n')
    done = command("check", "--follow", log, "--on-alert", "touch cancelled", cwd=log.parent)
    assert (done.returncode, log.with_name("cancelled").exists()) == (1, False)
    assert "no hook was fired" in done.stderr


def test_a_history_that_arrives_late_raises_no_alarm(log, follow):
    watcher, alarms = follow(log), Alarms("critical")
    alarms.new_in(watcher.look())
    log.write_text(lines(rows_of(loss=[*LOSS[:50], np.nan]) + rows_of(40, loss=LOSS[40:])))
    assert (alarms.new_in(watcher.look()), watcher.run().verdict) == ([], "critical")


def test_a_job_outlives_a_check_that_cannot_read_it():
    job = (
        'print(\'{"event": "start", "trainwatch": 2}\', flush=True); import time; time.sleep(3); print(\'x\' * 999_999)'
    )
    with subprocess.Popen([sys.executable, "-c", job], stdout=subprocess.PIPE) as trainer:
        done = command("check", "--follow", "-", stdin=trainer.stdout)
    assert (done.returncode, trainer.returncode) == (2, 0)
