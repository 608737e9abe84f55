"""The second process that parses a large log changes how soon it is read, and nothing else."""

import os
import signal
import time
from contextlib import closing

import psutil
import pytest
from test_wandb_records import file_of, record_of

import sample_logs
from pseudo_terminal import PRODUCT, Terminal
from trainwatch_core.inputs import head_start
from trainwatch_core.inputs.head_start import HeadStart, head_start_on
from trainwatch_core.watch.config import Config
from trainwatch_core.watch.session import Session
from watching import points, read

WRITERS = {
    "jsonl": lambda folder: sample_logs.write_messy_jsonl(folder / "run.jsonl", 40_000),
    "events": lambda folder: next(sample_logs.write_events(folder / "run", 30_000).iterdir()),
    "wandb": lambda folder: write_wandb(folder / "run-1.wandb"),
}


def write_wandb(path):
    rows = ({"_step": step, "loss": 1 / step, "text": "x" * 1000} for step in range(1, 10_000))
    path.write_bytes(file_of(record_of(row, row["_step"], True) for row in rows))
    return path


def content(run):
    return str([{name: points(run, name) for name in run.metrics}, run.alerts])


def followed(log, helper):
    with closing(Session(Config(), following=True, head_start=helper)) as session:
        session.open([str(log)])
        (run,) = session.read_to_end().runs
    return run


def helpers_of(process):
    return [child for child in process.children() if "head_start" in " ".join(child.cmdline())]


@pytest.mark.parametrize("kind", WRITERS)
def test_the_helper_gives_the_same_run(tmp_path, kind):
    log = WRITERS[kind](tmp_path)
    helper = HeadStart(str(log))
    assert content(followed(log, helper)) == content(read(log))
    assert helper.answers_used >= 3


def test_answers_about_other_bytes_are_not_used(tmp_path):
    log = sample_logs.write_jsonl(tmp_path / "run.jsonl", 80_000)
    before = tmp_path / "before.jsonl"
    before.write_bytes(log.read_bytes().replace(b'"step": 50000, ', b'"step": 99999, '))
    helper = HeadStart(str(before))
    helper.path = os.path.realpath(log)  # as if the log was rewritten after the helper had read it
    assert content(followed(log, helper)) == content(read(log))
    assert helper.answers_used == 2


def test_a_helper_that_is_killed_costs_no_row(tmp_path):
    log = sample_logs.write_jsonl(tmp_path / "run.jsonl", 40_000)
    helper = HeadStart(str(log))
    helper._process.kill()
    assert content(followed(log, helper)) == content(read(log))


def test_a_helper_that_is_done_is_gone(tmp_path):
    with closing(HeadStart(str(sample_logs.write_jsonl(tmp_path / "run.jsonl", 10)))) as helper:
        for _ in range(600):
            if psutil.pid_exists(helper._process.pid):
                time.sleep(0.05)
        assert not psutil.pid_exists(helper._process.pid)


def test_only_the_newest_large_log_gets_one(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    sizes = {"a/old.jsonl": 1, "b/new.wandb": 1, "c/small.jsonl": 0, "c/model.safetensors": 1}
    for written, (name, size) in enumerate(sizes.items()):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(b" " * size * head_start.WORTHWHILE_BYTES)
        os.utime(path, (written, written))
    assert head_start_on([str(tmp_path / "c"), "-", "tcp://127.0.0.1:1", str(tmp_path / "later.jsonl")]) is None
    with closing(head_start_on([str(tmp_path)])) as helper:
        assert helper.path.endswith("new.wandb")


@pytest.mark.skipif(len(psutil.Process().cpu_affinity()) < 2, reason="a helper needs a second core")
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_helper_does_not_outlive_the_dashboard(tmp_path, ending):
    log = sample_logs.write_jsonl(tmp_path / "run.jsonl", 400_000)
    with Terminal("sh", "-c", f'"{PRODUCT}" "{log}"; sleep 600') as terminal:  # the shell keeps the terminal open
        terminal.time_of("Reading…")
        (dashboard,) = psutil.Process(terminal.process.pid).children()
        helpers = helpers_of(dashboard)
        dashboard.send_signal(ending)
        for _ in range(600):
            terminal.drain(0.05)
            if not any(map(is_running, helpers)):
                break
        assert [is_running(helper) for helper in helpers] == [False]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
