"""Real jobs of two gloo ranks. Each test takes its job through several phases, as starting one is slow."""

import json

import pytest
from jobs import PATIENCE, alerts_in, finish, free_port, line_of, running, text_of, torchrun, until, wrapped

from pseudo_terminal import PRODUCT
from trainwatch_core.processes.record import read_record
from trainwatch_core.processes.tree import is_alive
from trainwatch_core.processes.writers import job_writing
from watching import read

HANG_SECONDS = 2
HOOK = ["--fail-on", "warning", "--on-alert", "cat >> alerts"]
HUNG = (
    f"Rank 1 is in wait_for_lock (gloo_job.py:{line_of('# for ever')}); "
    f"rank 0 waits for it in all_reduce (gloo_job.py:{line_of('dist.all_reduce')})."
)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "trainwatch.toml").write_text(f"[thresholds]\nhang_seconds = {HANG_SECONDS}\nstall_seconds = 1")
    return tmp_path


def stacks_of(process, folder, *options):
    result = finish([PRODUCT, "stacks", process.pid, "--json", *options], folder)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    return report, {process["rank"]: process for process in report["processes"]}


def test_a_slow_loader_is_named_an_evaluation_is_left_alone_and_a_hang_is_cancelled(folder):
    log = folder / "job.log"
    (folder / "load-slowly").touch()
    with running(wrapped(torchrun(0.02), "--cancel", *HOOK), folder) as wrapper:
        until(lambda: "step 3 " in text_of(log))
        assert job_writing({str(log)}) == wrapper.pid
        report, ranks = stacks_of(wrapper, folder, "--seconds", "2")
        assert (report["suspects"], ranks[None]["role"]) == ([1], "launcher")
        assert ranks[1]["shares"]["data"] > 0.5 < ranks[0]["shares"]["communication"]
        assert ranks[1]["hottest"] == {"function": "__getitem__", "file": "gloo_job.py", "line": line_of("an image")}

        (folder / "evaluate").touch()
        until(lambda: any("in evaluate (gloo_job.py" in alert["message"] for alert in alerts_in(folder / "alerts")))
        looks = [read_record(log).stall]
        while len(looks) <= HANG_SECONDS:  # each takes a second or more
            looks.append(until(lambda: (stall := read_record(log).stall) != looks[-1] and stall))
        assert {(stall.since, stall.still_seconds) for stall in looks} == {(looks[0].since, 0)}
        assert {alert["severity"] for alert in alerts_in(folder / "alerts")} == {"warning"}

        processes = wrapper.children(recursive=True)
        (folder / "hang").touch()
        (folder / "evaluate").unlink()
        assert wrapper.wait(PATIENCE) != 0
    assert not any(map(is_alive, processes))
    run = read(log)
    assert (run.state, run.stop_reason) == ("stopped", "cancelled: hang")
    assert (run.banner_alert.kind, run.banner_alert.rank) == ("hang", 1)
    assert HUNG in run.banner_alert.message
    assert finish([PRODUCT, "report", log, "-o", "report.html"], folder).returncode == 0
    assert "distributed_c10d.py" in (folder / "report.html").read_text()


def is_overdue(log):
    record = read_record(log)
    return record and record.stall and record.stall.is_overdue


def test_two_nodes_meet_in_their_folder(folder):
    port, out = free_port(), folder / "out"
    out.mkdir()
    nodes = [
        wrapped(torchrun(0.2, ranks=1, node=node, nodes=2, port=port), "--cancel", *HOOK[2:], log=f"out/{node}.log")
        for node in range(2)
    ]
    with running(nodes[0], folder) as first, running(nodes[1], folder) as second:
        # The second prints nothing and sleeps nearly all the time, so by itself it would take the job for hung.
        until(lambda: "step 1 " in text_of(out / "0.log"))
        until(lambda: is_overdue(out / "1.log") or "step 60 " in text_of(out / "0.log"))
        assert is_alive(second)
        assert not alerts_in(folder / "alerts")
        (folder / "hang").touch()
        assert first.wait(PATIENCE) != 0
        assert second.wait(PATIENCE) != 0
    hangs = [alert for alert in alerts_in(folder / "alerts") if alert["kind"] == "hang"]
    assert [(alert["rank"], HUNG in alert["message"]) for alert in hangs] == [(1, True)]
    run = read(out)
    assert (len(run.inputs), run.banner_alert.kind, run.banner_alert.rank) == (2, "hang", 1)
