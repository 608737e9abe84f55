"""How consoles say that a job ended. The wordings are those of Slurm's, PyTorch's and DeepSpeed's sources."""

import subprocess
import sys

import pytest

from trainwatch_core.formats.crashes import CrashWatcher, has_clue
from trainwatch_core.formats.failures import error_event
from watching import lines, read_text

BAR = " 25%|##        | 504/2000 [16:48<49:52,  2.00s/it, loss=0.9]"
KERAS_BAR = " 12/100 ━━━━━━━━ 3s 5ms/step - accuracy: 0.5 - loss: 0.31"
WATCHDOG = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8, OpType=ALLREDUCE)"
LOST_PEER = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.2]:6216"
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\n    step()\n'


def notice(reason):
    return f"slurmstepd: error: *** JOB 42 ON gpu3 CANCELLED AT 2026-03-02T10:11:12{reason} ***"


def events_in(text):
    """Also proves that the lines which the bulk path may withhold change nothing."""
    watcher, sparing = CrashWatcher(), CrashWatcher()
    lines = text.splitlines()
    events = [watcher.read(line) for line in lines]
    assert events == [sparing.read(line) if sparing.is_mid_report or has_clue(line) else None for line in lines]
    return [event for event in events if event]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (notice(""), "Slurm: cancelled"),
        (notice(" DUE TO TIME LIMIT"), "Slurm: time limit"),
        (notice(" DUE TO PREEMPTION"), "Slurm: preemption"),
        (notice(" DUE TO JOB REQUEUE"), "Slurm: job requeue"),
        (notice(" DUE to SIGNAL Terminated"), "Slurm: signal terminated"),
        ("slurmd[n1]: *** STEP 7.0 CANCELLED AT 2014-03-02T10:11:12 DUE TO TIME LIMIT ***", "Slurm: time limit"),
        ("srun: error: n1: tasks 0-3: Exited with exit code 143", "terminated"),
        ("srun: error: n1: task 0: Terminated", "terminated"),
        ("[ERROR] [launch.py:325:sigkill_handler] ['python', 'a.py'] exits with return code = -15", "terminated"),
        (BAR + "^C", "interrupted"),
    ],
)
def test_a_job_that_was_asked_to_end_is_stopped(line, reason):
    (event,) = events_in(line)
    assert (event.kind, event.message, event.certain) == ("stop", reason, True)


@pytest.mark.parametrize(
    ("line", "failure", "certain"),
    [
        (notice(" DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS"), None, True),
        (notice(" DUE TO TASK FAILURE"), "launcher_report", True),
        ("error: *** JOB 7 ON n1 FAILED (non-zero exit code or other failure mode) ***", "launcher_report", True),
        ("error: *** STEP 7.0 ON n1 UNCORRECTABLE MEMORY ERROR AT 2024-03-02T10:11:12 ***", None, True),
        ("slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.batch.", "out_of_memory", True),
        ("[2026-03-02T10:11:12.131] error: Detected 2 oom_kill events in StepId=7.0.", "out_of_memory", True),
        ("error: StepId=7.0 exceeded memory limit (734003200 > 52428800), being killed", "out_of_memory", True),
        ("srun: error: n1: task 0: Out Of Memory", "out_of_memory", True),
        ("srun: error: n[1-2]: tasks 0-3,7: Exited with exit code 1", "launcher_report", True),
        ("srun: error: n1: task 13: Aborted (core dumped)", "launcher_report", True),
        ("srun: error: Node failure on n2", "launcher_report", True),
        ("[ERROR] [launch.py:325:sigkill_handler] ['python'] exits with return code = -9", "launcher_report", True),
        ("[rank: 1] Child process with PID 9 terminated with code -11. Forcefully", "launcher_report", True),
        ("E1226 api.py:1002] failed (exitcode: 1) local_rank: 1 (pid: 7) of binary: python", "launcher_report", False),
        ("Aborted (core dumped)", None, False),
        ("slurm_script: line 9:  4711 Aborted                 (core dumped) python train.py", None, False),
        ("slurm_script: line 9:  4711 Segmentation fault      python train.py", None, False),
        ("Fatal Python error: Segmentation fault", None, False),
        (f"[E ProcessGroupNCCL.cpp:616] {WATCHDOG}", "timeout", False),
        ("ncclRemoteError: A call failed possibly due to a network error", "lost_peer", False),
    ],
)
def test_a_crash_is_classified(line, failure, certain):
    (event,) = events_in(line)
    assert (event.kind, event.failure, event.certain) == ("crash", failure, certain)


@pytest.mark.parametrize(
    "text",
    [
        "sample: A Segmentation fault happens when a program reads memory that is not its own",
        "Aborted the upload, and will try again",
        "srun: error: Lookup failed: Unknown host",
        "[INFO] [launch.py:351:main] Process 7 exits successfully.",
        "inprocess_progress_watchdog_interval ............ 1.0",
        "Exception ignored in: <function _MultiProcessingDataLoaderIter.__del__>\n" + TRACEBACK + "OSError: closed",
        TRACEBACK + '    raise RuntimeError("CUDA out of memory")',
    ],
)
def test_alarming_words_are_no_ending(text):
    assert events_in(text) == []


@pytest.mark.parametrize("bar", [BAR, KERAS_BAR, "Epoch 1: 12it [00:03,  3.10it/s]", "0/9 [00:00<?, ?it/s]"])
def test_the_message_leaves_out_the_bar_it_was_glued_to(bar):
    (event,) = events_in(f"{bar}[rank5]:[E102 11:17:52.18 ProcessGroupNCCL.cpp:632] [Rank 5] {WATCHDOG}")
    assert (event.message, event.rank) == (WATCHDOG, 5)
    assert events_in(bar + "Killed")[0].message == "Killed"


def test_tracebacks_of_ranks_interleave():
    first, second = (TRACEBACK + error for error in ("torch.OutOfMemoryError: CUDA out of memory.", LOST_PEER))
    pairs = list(zip(first.splitlines(), second.splitlines(), strict=True))
    prefixed = events_in("".join(f"[rank1]: {one}\nEpoch: 3\n[rank0]: {other}\n" for one, other in pairs))
    assert [(event.rank, event.failure) for event in prefixed] == [(1, "out_of_memory"), (0, "lost_peer")]
    bare = events_in("".join(f"{one}\n{other}\nEpoch: 3\n" for one, other in pairs))
    assert [event.failure for event in bare] == ["out_of_memory", "lost_peer"]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("class Diverged(Exception): pass\nraise Diverged('at 3')", "Diverged: at 3"),
        ("import queue; queue.Queue().get_nowait()", "_queue.Empty"),
        ("raise ExceptionGroup('workers', [OSError()])", "ExceptionGroup: workers (1 sub-exception)"),
    ],
)
def test_pythons_own_tracebacks(statement, message):
    printed = subprocess.run([sys.executable, "-c", statement], capture_output=True, text=True).stderr
    assert [event.message for event in events_in(printed)] == [message]


def test_ranks_that_lose_each_other_after_slurms_notice_were_stopped_too():
    stopping = notice(" DUE TO PREEMPTION") + "\nstep 9 loss 1.0\n"
    assert {event.message for event in events_in(stopping + TRACEBACK + LOST_PEER)} == {"Slurm: preemption"}
    assert events_in(stopping + "step 9 loss 1.0\n" * 200 + TRACEBACK + LOST_PEER)[-1].kind == "crash"


@pytest.mark.parametrize(
    ("message", "kind", "failure"),
    [
        ("SystemExit: 143", "stop", None),
        ("SystemExit: 1430", "crash", None),
        ("RuntimeError: DataLoader worker (pid 7) is killed by signal: Terminated.", "stop", None),
        ("torch.distributed.elastic.multiprocessing.api.SignalException: Process 7 got signal: 15", "stop", None),
        ("CalledProcessError: Command '['/bin/python', 'a.py']' died with <Signals.SIGTERM: 15>.", "stop", None),
        ("CalledProcessError: Command '['/bin/python']' returned non-zero exit status 1.", "crash", "launcher_report"),
        ("CalledProcessError: Command '['git', 'status']' returned non-zero exit status 1.", "crash", None),
        ("ConnectionResetError: [Errno 104] Connection reset by peer", "crash", None),
        ("RuntimeError: Timed out waiting 1800000ms for recv operation to complete", "crash", "timeout"),
        ("RuntimeError: DefaultCPUAllocator: can't allocate memory", "crash", "out_of_memory"),
    ],
)
def test_error_messages(message, kind, failure):
    event = error_event(message)
    assert (event.kind, event.failure) == (kind, failure)


@pytest.mark.parametrize("is_requeued", [False, True])
@pytest.mark.parametrize(
    ("ranks", "reporting", "blamed"), [(2, [0], 1), (3, [2, 1], 0), (3, [0], None), (2, [0, 1], None)]
)
def test_a_rank_that_lost_its_peer_is_not_blamed(ranks, reporting, blamed, is_requeued):
    trained = [{"step": step, "rank": rank, "loss": 3 / step} for step in range(1, 9) for rank in range(ranks)]
    lost = [{"event": "crash", "rank": rank, "message": LOST_PEER} for rank in reporting]
    run = read_text(lines(trained + lost + trained * is_requeued))
    assert [alert.rank for alert in run.alerts if alert.kind == "crash"] == [blamed]


def test_a_real_torchrun_names_its_root_cause(tmp_path):
    (tmp_path / "worker.sh").write_text('if [ "$RANK" = 1 ]; then kill -KILL $$; fi; exec sleep 60')
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*launch, "--nproc-per-node=2", "--no-python", "sh", tmp_path / "worker.sh"]
    events = events_in(subprocess.run(command, capture_output=True, text=True).stderr)
    assert {(event.kind, event.failure) for event in events} == {("crash", "launcher_report")}
    assert (events[-1].rank, events[-1].certain) == (1, True)
    assert "Signal 9 (SIGKILL)" in events[-1].message
