"""Who is who among a job's processes, who waits for whom, and what counts as standing still."""

import json
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import psutil
import pytest
from jobs import alerts_in, finish, python, running, text_of, until, wrapped

from pseudo_terminal import PRODUCT
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.processes import py_spy
from trainwatch_core.processes.frames import Frame
from trainwatch_core.processes.profile import take_profile
from trainwatch_core.processes.sampling import Sampled, Usage, sample_job
from trainwatch_core.processes.stacks import JobStacks, ProcessStack
from trainwatch_core.processes.standstill import moved
from trainwatch_core.processes.tree import Member, members_of, ranks_of
from trainwatch_core.processes.writers import job_writing
from watching import read

TORCH = "/env/lib/python3.11/site-packages/torch"
LOCK = (Frame.at("wait_for_lock", "/home/me/train.py", 18),)
REDUCE = (Frame.at("all_reduce", f"{TORCH}/distributed/distributed_c10d.py", 9), Frame.at("main", "train.py", 31))
BARRIER = (Frame.at("barrier", f"{TORCH}/distributed/distributed_c10d.py", 7), Frame.at("main", "train.py", 40))
BACKWARD = (
    Frame.at("_engine_run_backward", f"{TORCH}/autograd/graph.py", 8),
    Frame.at("Tensor.backward", f"{TORCH}/_tensor.py", 6),
    Frame.at("main", "train.py", 25),
)


@pytest.mark.parametrize(
    ("stacks", "suspects", "summary"),
    [
        (
            [REDUCE, LOCK, *[REDUCE] * 6],
            [1],
            "rank 1 is in wait_for_lock (train.py:18); ranks 0 and 2–7 wait for it in all_reduce (train.py:31)",
        ),
        ([LOCK, BACKWARD], [0], "rank 1 waits for it in backward (train.py:25)"),
        ([LOCK, LOCK, REDUCE], [0, 1], "rank 2 waits for them in all_reduce"),
        ([REDUCE, REDUCE, BARRIER], [2], "rank 2 is in main (train.py:40), inside barrier"),
        ([REDUCE, BARRIER], [], "rank 0 is in main (train.py:31), inside all_reduce; rank 1 is in"),
        ([REDUCE, REDUCE], [], "ranks 0 and 1 are in main (train.py:31), inside all_reduce"),
        ([LOCK], [], "the job is in wait_for_lock (train.py:18)"),
    ],
)
def test_suspects(stacks, suspects, summary):
    job = JobStacks(tuple(ProcessStack(100 + rank, "rank", rank, frames) for rank, frames in enumerate(stacks)))
    assert job.suspects == suspects
    assert summary in job.summary


def member(pid, parent, is_python=True, **variables):
    return Member(SimpleNamespace(pid=pid), parent, "", is_python, variables)


@pytest.mark.parametrize(
    ("members", "spawned", "ranks"),
    [
        ([member(1, 0), member(2, 1)], [], [0, None]),  # a loader's worker
        (  # torchrun under srun, on the second node
            [
                member(1, 0, SLURM_PROCID="1"),
                *(member(2 + n, 1, SLURM_PROCID="1", RANK=str(2 + n), LOCAL_RANK=str(n)) for n in range(2)),
                member(4, 3, SLURM_PROCID="1", RANK="3", LOCAL_RANK="1"),
            ],
            [],
            [None, 2, 3, None],
        ),
        ([member(1, 0), member(2, 1, LOCAL_RANK="1"), member(3, 1)], [], [0, 1, None]),  # Lightning
        ([member(1, 0), member(2, 1), member(3, 2, RANK="0", LOCAL_RANK="0")], [], [None, None, 0]),  # DeepSpeed
        ([member(1, 0), member(2, 1), member(3, 1), member(4, 1)], [3, 4], [None, None, 0, 1]),
        ([member(1, 0, False), member(2, 1, PMI_RANK="0"), member(3, 1, PMI_RANK="1")], [], [0, 1]),
    ],
)
def test_ranks_under_each_launcher(members, spawned, ranks):
    assert [rank for _, rank in ranks_of(members, spawned).values()] == ranks


def look(samples, **usage):
    process = Member(psutil.Process(), 0, "", True, {})
    return [Sampled(process, Usage(**usage), Counter(samples), [], ProcessStack(7, "rank", 0))]


@pytest.mark.parametrize(
    ("after", "is_retrying", "has_moved"),
    [
        (look({LOCK: 49, REDUCE: 1}), False, False),  # it polls
        (look({LOCK: 50}, cpu_seconds=10), False, False),  # it spins, as for NCCL
        (look({LOCK: 49, REDUCE: 1}, cpu_seconds=10), False, True),  # it mostly waits for a GPU that works
        (look({LOCK: 50}, bytes_moved=10**8), False, True),  # it saves
        (look({LOCK: 50}, cpu_seconds=10, memory=10**8), False, True),  # it compiles
        (look({REDUCE: 50}), False, True),
        (look({REDUCE: 50}), True, False),
    ],
)
def test_what_counts_as_moving(after, is_retrying, has_moved):
    assert bool(moved(look({LOCK: 50}), after, 10, is_retrying)) == has_moved


@pytest.mark.parametrize(
    ("work", "is_computing"),
    [("hashlib.pbkdf2_hmac('sha256', b'', b'', 2**31 - 1)", True), ("while True: pass", False)],
)
def test_one_long_native_call_is_work_but_an_endless_loop_is_not(tmp_path, work, is_computing):
    with running(python(f"import hashlib; print(flush=True)\n{work}"), tmp_path, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        (sampled,) = until(lambda: [each for each in sample_job(job, 1) if len(each.main) == 1])
    assert sampled.is_computing == is_computing


RETRIES = """
import itertools, time
password = "hunter2-hunter2"
def connect():
    for attempt in itertools.count(1):
        print(f"connection refused, retrying ({attempt})", flush=True)
        time.sleep(0.2)
connect()
"""


def test_a_job_that_only_retries_hangs_before_its_first_step(tmp_path):
    (tmp_path / "trainwatch.toml").write_text("[thresholds]\nhang_seconds = 1")
    with (tmp_path / "job.out").open("w") as output, running(python(RETRIES), tmp_path, stdout=output) as job:
        until(lambda: text_of(tmp_path / "job.out"))
        watch = [PRODUCT, "check", "--follow", "job.out", "--pid", job.pid, "--on-alert", "cat >> .alerts"]
        with running(watch, tmp_path, stderr=subprocess.DEVNULL) as watcher:
            (alert,) = until(lambda: alerts_in(tmp_path / ".alerts"))
            printed = finish([PRODUCT, "stacks", job.pid], tmp_path, text=True).stdout
            job.kill()
            assert watcher.wait() == 1
    assert (alert["kind"], alert["severity"]) == ("hang", "critical")
    assert alert["message"].startswith("Hung before the first step")
    assert printed.startswith("The job is in connect (<string>:7).")
    assert "hunter2" not in printed + str(alert)


def test_without_stacks_silence_is_only_a_warning(tmp_path):
    (tmp_path / "trainwatch.toml").write_text("[thresholds]\nhang_seconds = 0.1\nstall_seconds = 3")
    job = ["sh", "-c", "until [ -s alerts ]; do echo waiting; sleep 0.2; done"]
    result = finish(wrapped(job, "--cancel", "--fail-on", "warning", "--on-alert", "cat >> alerts"), tmp_path)
    (alert,) = alerts_in(tmp_path / "alerts")
    assert (result.returncode, alert["kind"], alert["severity"]) == (0, "stall", "warning")
    assert "no Python process" in alert["message"]
    assert read(tmp_path / "job.log").verdict == "ok"


@pytest.mark.parametrize(("scope", "remedy"), [(0, "SYS_PTRACE"), (1, "trainwatch-tui run"), (3, "set to 0 or 1")])
def test_a_refusal_says_how_to_allow_it(tmp_path, monkeypatch, scope, remedy):
    refused = subprocess.CompletedProcess([], 1, "", "Permission Denied: Try running again with elevated permissions")
    with running(python("import time; time.sleep(600)"), tmp_path) as job:
        monkeypatch.setattr(py_spy, "yama_scope", lambda: scope)
        monkeypatch.setattr(subprocess, "run", lambda *_, **__: refused)
        with pytest.raises(TrainwatchError, match=f"attaching is forbidden.*{remedy}"):
            take_profile(job.pid)


@pytest.mark.parametrize("start", [["-E", PRODUCT], ["-X", "utf8", "-s", PRODUCT], ["-m", "trainwatch_tui"]], ids=str)
def test_the_wrapper_and_its_watcher_are_not_of_the_job(tmp_path, start):
    job = python("import os, time; print(os.getpid()); time.sleep(600)")
    with running([sys.executable, *start, *wrapped(job)[1:]], tmp_path) as wrapper:
        pid = int(until(lambda: text_of(tmp_path / "job.log")))
        assert ranks_of(members_of(wrapper)) == {pid: ("rank", 0)}


def test_a_job_is_found_by_its_recorders_start_event(tmp_path):
    code = "import time, trainwatch_core; trainwatch_core.Recorder().log(1, loss=2.0); time.sleep(600)"
    with running(python(code), tmp_path) as job:
        until(lambda: "loss" in text_of(tmp_path / "run.jsonl"))
        assert job_writing(read(tmp_path / "run.jsonl").files) == job.pid
        start = json.loads(text_of(tmp_path / "run.jsonl").splitlines()[0])
        for change in ({"host": "another"}, {"time": job.create_time() - 60}, {"pid": "none"}):
            (other := tmp_path / "other.jsonl").write_text(json.dumps(start | change, separators=(",", ":")))
            with pytest.raises(TrainwatchError, match="no process of yours"):
                job_writing([str(other)])
