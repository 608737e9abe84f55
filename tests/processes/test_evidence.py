"""What is read after the fact: stored endings, collectives, GPU faults and the log's own timings."""

import pickle
import time
from types import SimpleNamespace

import numpy as np
import pynvml
import pytest

from trainwatch_core.hardware.fault_watch import FaultWatch
from trainwatch_core.hardware.faults import xid_fault
from trainwatch_core.processes.record import JobExit, JobRecord, record_path, write_record
from watching import append, healthy, judge, read

STEPS = "".join(f"step {step}/100 loss {3 / step:.4f}\n" for step in range(1, 31))
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\nValueError: bad shard\n'


def wrapped_log(folder, text, status, asked_by=None, **record):
    log = folder / "job.log"
    log.write_text(text)
    ending = JobExit(status, time.time(), asked_by, log_bytes=log.stat().st_size)
    write_record(log, JobRecord(time.time() - 60, "node7", exit=ending, **record))
    return log


@pytest.mark.parametrize(
    ("last_words", "status", "asked_by", "state", "message"),
    [
        ("", 0, None, "finished", None),
        (TRACEBACK, 0, None, "finished", None),
        ("", 0, "SIGTERM", "stopped", None),
        ("", 99, "SIGUSR1", "stopped", None),
        ("", 130, None, "stopped", None),
        (TRACEBACK, 1, "SIGTERM", "stopped", None),
        (TRACEBACK, 1, "SIGUSR1", "crashed", "ValueError: bad shard"),
        (TRACEBACK + "shutting down\n" * 500, 1, None, "crashed", "ValueError: bad shard"),
        ("step 100/100 loss 0.03\n", 139, None, "crashed", "killed by SIGSEGV (exit status 139)"),
    ],
)
def test_the_exit_status_outranks_the_console(tmp_path, last_words, status, asked_by, state, message):
    run = read(wrapped_log(tmp_path, STEPS + last_words, status, asked_by))
    assert (run.state, run.exit_status, run.verdict) == (state, status, "critical" if message else "ok")
    assert message is None or message in run.banner_alert.message


def test_a_record_that_is_stale_or_damaged_is_ignored(tmp_path):
    log = wrapped_log(tmp_path, STEPS, 137)
    append(log, "step 31/100 loss 0.09\n")
    assert (read(tmp_path).state, "exit_status" in read(tmp_path).to_json()) == ("unknown", False)
    record_path(log).write_text('{"exit": [')
    assert read(tmp_path).exit_status is None


def timeout_line(rank, number=8812, operation="ALLREDUCE"):
    return (
        f"[rank{rank}]:[E304 11:40:07.6 ProcessGroupNCCL.cpp:616] [Rank {rank}] Watchdog caught collective operation "
        f"timeout: WorkNCCL(SeqNum={number}, OpType={operation}, NumelIn=64, NumelOut=64, Timeout(ms)=600000) ran for "
        "600082 milliseconds before timing out.\n"
    )


def test_nccl_names_the_rank_in_another_collective(tmp_path):
    log = tmp_path / "job.out"
    log.write_text(STEPS + timeout_line(1) + timeout_line(3, 8811, "BROADCAST") + timeout_line(0) + timeout_line(2))
    alert = read(log).banner_alert
    assert alert.rank == 3
    assert "Rank 3 was in another collective, BROADCAST (number 8811); ranks 0–2 were in ALLREDUCE" in alert.message
    log.write_text(STEPS + "".join(map(timeout_line, range(4))))
    assert "another collective" not in read(log).banner_alert.message


def dump(*operations, pending=0):
    """With the fields that torch 2.13 writes under gloo."""
    frames = [{"name": "main", "filename": "/home/me/train.py", "line": 24}]
    entries = [
        {"process_group": ("0", "default_pg"), "collective_seq_id": number, "profiling_name": f"gloo:{operation}"}
        | {"input_sizes": [[3]], "frames": frames, "state": "scheduled", "retired": number <= len(operations) - pending}
        for number, operation in enumerate(operations, 1)
    ]
    return pickle.dumps({"version": "2.10", "pg_config": {}, "entries": entries}, protocol=2)


def test_dumps_name_the_rank_that_never_came_and_run_no_code(tmp_path):
    class Creates:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    (traces := tmp_path / "comm_traces").mkdir()
    (traces / "rank_0").write_bytes(dump("barrier", "all_reduce", "all_reduce", pending=2))
    (traces / "rank_1").write_bytes(dump("barrier"))
    (traces / "rank_2").write_bytes(pickle.dumps({"pg_config": Creates()}))
    (traces / "rank_3").write_bytes(dump("barrier")[:-9])
    (tmp_path / "job.out").write_text(STEPS)
    assert (read(tmp_path).banner_alert.kind, read(tmp_path).verdict) == ("collective_mismatch", "warning")
    append(tmp_path / "job.out", timeout_line(0))
    alert = read(tmp_path / "job.out").banner_alert
    assert (alert.kind, alert.rank, (tmp_path / "made").exists()) == ("crash", 1, False)
    assert "Rank 1 got no further than collective 1; rank 0 was in all_reduce of [3] (number 2" in alert.message
    assert "from main (train.py:24)" in alert.message


@pytest.fixture
def driver(monkeypatch):
    """The real bindings over a made-up driver with two GPUs. Process 7 uses the first."""
    driver = SimpleNamespace(events=[], ecc=[2, 0], reasons=[0, 0])

    def next_event(*_):
        if not driver.events:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_TIMEOUT)
        gpu, xid = driver.events.pop(0)
        return SimpleNamespace(device=gpu, eventData=xid)

    answers = {
        "Init": lambda: None,
        "DeviceGetCount": lambda: 2,
        "DeviceGetHandleByIndex": int,
        "DeviceGetIndex": int,
        "EventSetCreate": object,
        "DeviceRegisterEvents": lambda *_: None,
        "EventSetWait_v2": next_event,
        "DeviceGetComputeRunningProcesses": lambda gpu: [SimpleNamespace(pid=7 + gpu)],
        "DeviceGetTotalEccErrors": lambda gpu, *_: driver.ecc[gpu],
        "DeviceGetCurrentClocksEventReasons": lambda gpu: driver.reasons[gpu],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", answer)
    return driver


def test_the_faults_of_the_jobs_own_gpus(driver):
    watch = FaultWatch(lambda: {7})
    assert watch.connect()
    driver.events += [(0, 45), (1, 79)]
    driver.reasons[0] = pynvml.nvmlClocksEventReasonHwThermalSlowdown
    watch.look(0)
    assert watch.faults == ()  # old ECC errors, a harmless Xid, a moment's heat, and another job's GPU
    driver.events += [(0, 31), (0, 31)]
    driver.ecc[0] += 1
    watch.look(30)
    driver.reasons[0] = pynvml.nvmlClocksEventReasonSwPowerCap
    watch.look(32)
    found = [(fault.action, fault.is_over) for fault in watch.faults]
    assert found == [("restart", False), ("drain", False), ("cool", True)]


@pytest.mark.parametrize(("xid", "advice"), [(79, "Have node7 drained"), (94, "Just restart")])
def test_a_gpu_fault_says_whether_to_drain(tmp_path, xid, advice):
    run = read(wrapped_log(tmp_path, STEPS, 1, gpu_faults=(xid_fault(3, xid, time.time()),)))
    (alert,) = (alert for alert in run.alerts if alert.kind == "hardware")
    assert alert.message.startswith(f"GPU 3 of node7 reported Xid {xid}")
    assert alert.advice.startswith(advice)


def waits(*slow):
    seconds = np.full(200, 0.01)
    seconds[list(slow)] = 10
    return seconds


@pytest.mark.parametrize(
    ("columns", "share"),
    [
        ({"data_time": waits(*range(0, 200, 8)), "batch_time": waits(*range(0, 200, 8)) + 0.5}, "71%"),
        ({"train/data_load_time": np.full(200, 0.6), "timestamp": 1.7e9 + np.arange(200)}, "60%"),
        ({"data_time": waits(0, 100), "batch_time": waits(0, 100) + 0.1}, None),  # each epoch's first batch
        ({"data_time": np.full(200, 0.3), "step_time": np.ones(200)}, None),
        ({"data_time_ms": np.full(200, 0.9), "step_time": np.ones(200)}, None),
        ({"data": np.full(200, 4096), "step_time": np.ones(200)}, None),
    ],
)
def test_a_loader_that_takes_most_of_the_step(columns, share):
    run = judge(loss=healthy(200)[0], **columns)
    assert [alert.message[:3] for alert in run.alerts if alert.kind == "data_wait"] == ([share] if share else [])


def test_a_slowdown_that_goes_on_shows_the_present_factor():
    pace = np.r_[np.full(600, 0.5), np.full(100, 1.5), np.full(50, 5.0)]
    (alert,) = judge(loss=healthy(750)[0], time=1.79e9 + np.cumsum(pace)).alerts
    assert alert.message.startswith("Steps take 10× as long")


def test_a_stall_that_ends_in_death_stays_open(tmp_path, follow):
    log = tmp_path / "job.out"
    log.write_text(STEPS)
    watcher = follow(log)
    watcher.run()
    append(log, "step 31/100 loss 0.09\n")
    watcher.run()
    assert watcher.run(after=61).state == "stalled"
    append(log, "srun: error: node7: task 0: Killed\n")
    watcher.run()
    run = watcher.run(after=600)
    assert (run.state, {alert.kind: alert.is_open for alert in run.alerts}) == (
        "crashed",
        {"stall": True, "crash": True},
    )
