"""Whether a job died, from what stands around an error and from what the log leaves unsaid."""

import os
import subprocess
import sys
import time

import pytest

from trainwatch_core.postmortem.claims import claim_of
from trainwatch_core.postmortem.incident import outcome
from watching import Watcher, append, lines, numbered, read, read_pieces, read_text

FRAMES = 'Traceback (most recent call last):\n  File "train.py", line 9, in step\n    loss.backward()\n'
ERROR = FRAMES + "ValueError: bad batch\n"
OUT_OF_MEMORY = FRAMES + "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
WANDB_SUMMARY = "wandb: Run summary:\n" + "".join(f"wandb: eval/loss_{task} 0.{task}1\n" for task in range(150))


def trained(last, first=1):
    return "".join(f"step {step}/40 loss {1 + 3 / step:.4f}\n" for step in range(first, last + 1))


def printed_by(script):
    done = subprocess.run([sys.executable, "-uc", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.stdout


def checked(tmp_path, text, hours_ago=0):
    (log := tmp_path / "job.out").write_text(text)
    os.utime(log, (time.time() - 3600 * hours_ago,) * 2)
    return read(log)


def behind(prefix, text):
    return "".join(prefix.format(n=number * 7) + line for number, line in enumerate(text.splitlines(keepends=True)))


PREFIXES = [
    "2026-03-01T10:00:00.{n}Z ",
    "trainer-1  | ",
    "2026-03-01 10:00:00,{n:03} - root - ERROR - ",
    "Mar 01 10:00:00 gpu7 python[4{n}]: ",
    "[{n:5}.25] ",
    "gpu-a7: ",
    "[pod/train-x7k/main] 2026-03-01T10:00:00.{n}Z [rank1]: ",
]


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_traceback_behind_any_steady_prefix(prefix):
    text = behind(prefix, trained(12) + printed_by("import json; json.loads('')"))
    for run in (read_text(text), read_pieces(text.splitlines(keepends=True)).runs[0]):
        (alert,) = run.alerts
        assert (run.state, alert.severity) == ("crashed", "critical")
        assert alert.error.startswith("json.decoder.JSONDecodeError: Expecting value")


@pytest.mark.parametrize("prefix", PREFIXES)
def test_the_other_endings_behind_a_prefix(prefix):
    assert read_text(behind(prefix, trained(12) + "Killed\n")).state == "crashed"
    assert read_text(behind(prefix, trained(12) + FRAMES + "KeyboardInterrupt\n")).stop_reason == "interrupted"
    assert read_text(behind(prefix, trained(40) + "Exception ignored in: <function f>\n" + ERROR)).alerts == ()


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("step 21/40 loss 1.1429Killed\n", "Killed"),
        ("step 21/40 loss 1.14 at 310 tok/sKilled\n", "Killed"),
        ("=>> PBS: job killed: vmem 9000 exceeded limit 8000\n", "vmem 9000"),
        (FRAMES + "KeyboardInterrupt\nTERM_MEMLIMIT: job killed after reaching LSF memory usage limit.\n", "MEMLIMIT"),
        ("Exited with exit code 139.\n", "exit code 139"),
        ("trainer-1 exited with code 137\n", "code 137"),
        ("terminate called after throwing an instance of 'c10::Error'\n  what():  bad stream\n", "bad stream"),
        ("2026-03-01 10:00:00.5: F tensorflow/core/util/gpu.cc:129] Check failed: work > 0\n", "work > 0"),
        ("F0301 10:00:00.5 77 client.cc:29] no buffer\n" + "    @  0x7f00aa11bb22  Run()\n" * 120, "no buffer"),
        ("free(): invalid pointer\n", "invalid pointer"),
        (ERROR + WANDB_SUMMARY, "bad batch"),
        (ERROR + "".join(f"\tsize mismatch for decoder.{layer}.weight\n" for layer in range(9)), "bad batch"),
        (ERROR + "".join(f"Shutting down worker {worker}/200\n" for worker in range(200)), "bad batch"),
        (
            "Evaluating:  30%|###  | 3/10 [00:03<00:07]\n" + ERROR + "Evaluating:  30%|###  | 3/10 [00:04<00:07]\n",
            "bad",
        ),
        ("Retrying in 5 s\n" + printed_by("raise OSError('gave up')"), "gave up"),
        ("Exception in thread Pin:\n" + FRAMES + "EOFError\n" + ERROR, "bad batch"),
    ],
    ids=lambda text: text[:20],
)
def test_ways_to_die(tmp_path, ending, cause):
    run = checked(tmp_path, trained(20) + ending)
    assert (run.state, run.verdict) == ("crashed", "critical")
    assert cause in run.alerts[-1].error


def test_a_shutdown_does_not_hide_a_crash_in_the_last_save(tmp_path):
    assert checked(tmp_path, trained(40) + ERROR + WANDB_SUMMARY + "Job done\n").state == "crashed"


@pytest.mark.parametrize("is_above", [False, True])
@pytest.mark.parametrize(
    ("verdict", "state"),
    [
        ("TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.\nExited with exit code 130.", "crashed"),
        ("TERM_RUNLIMIT: job killed after reaching LSF run time limit.\nExited with exit code 140.", "stopped"),
        ("Exited with exit code 1.", "crashed"),
    ],
)
def test_lsfs_report_on_either_side_of_the_output(tmp_path, verdict, state, is_above):
    above, below = (
        f"{verdict}\n\nThe output (if any) {place}\n" for place in ("follows:", "is above this job summary.")
    )
    text = above + trained(20) if is_above else trained(20) + below
    run = checked(tmp_path, text)
    assert (run.state, [alert.step for alert in run.alerts]) == (state, [20] * (state == "crashed"))
    again = checked(tmp_path, text + "Successfully completed.\nThe output (if any) follows:\n" + trained(40, first=15))
    assert (again.state, again.health) == ("finished", "ok")


@pytest.mark.parametrize(
    "ending",
    [
        OUT_OF_MEMORY + "Retrying with batch size 16\n",
        "Upload failed, continuing without it\n" + ERROR,
        ERROR + "".join(f"eval batch {batch}/300\n" for batch in range(60)),
        OUT_OF_MEMORY + "Validation: 100%|#####| 300/300 [09:10<00:00,  1.8s/it]\n",
        "Sample 3:\n" + ERROR,
        ERROR + "me@gpu7:~/job$ python train.py --resume\nLoading the model\n",
        printed_by("import threading; threading.Thread(target=lambda: 1 / 0).start()"),
    ],
    ids=["retried", "announced", "evaluation", "bar", "sample", "next try", "thread"],
)
def test_an_error_that_need_not_be_the_end_is_a_warning(tmp_path, ending):
    run = checked(tmp_path, trained(20) + ending)
    assert (run.state, run.verdict) == ("unknown", "warning")


THREADS_ERROR = printed_by("import threading; threading.Thread(target=lambda: 1 / 0).start()").splitlines(True)[1:]
CHAIN_IN_A_THREAD = """
import threading
def upload():
    try: 1 / 0
    except Exception: raise OSError
threading.Thread(target=upload).start()
"""


@pytest.mark.parametrize(
    "ending",
    [
        printed_by(CHAIN_IN_A_THREAD),
        ERROR + "".join(f"test batch {batch}/30\n" for batch in range(30)),
        "completion: srun: error: node7: task 0: Exited with exit code 1\n",
        "If you see CUDA out of memory, use a smaller batch\n",
        "The old worker was Killed\n",
        behind("[rank0]:W0301 10:00:00.{n} 77 torch/_dynamo/convert_frame.py:9] ", ERROR),
        "Exception in thread A:\nException in thread B:\n" + "".join(2 * line for line in THREADS_ERROR),
    ],
    ids=["thread", "evaluation", "sample", "hint", "sentence", "compiler", "two threads"],
)
def test_a_finished_run_is_not_spoilt_by(tmp_path, ending):
    run = checked(tmp_path, trained(40) + ending)
    assert (run.state, run.verdict) == ("finished", "ok")


@pytest.mark.parametrize("ending", [OUT_OF_MEMORY, ERROR + "srun: error: n1: task 0: Exited with exit code 1\n"])
def test_an_earlier_try_is_a_warning(tmp_path, ending):
    run = checked(tmp_path, trained(20) + ending + trained(40))
    (crash,) = (alert for alert in run.alerts if alert.kind == "crash")
    assert (run.state, run.verdict, outcome(crash, run)) == ("finished", "warning", "ended by a restart")


def test_another_try_is_known_by_its_first_lines(tmp_path):
    start_up = "Seed is 7\nReading the data\nBuilding the model\nUsing 2 workers\n"
    assert checked(tmp_path, start_up + trained(20) + ERROR + start_up).verdict == "warning"


def test_rows_flushed_after_an_uncaught_error_do_not_clear_it(tmp_path):
    text = printed_by("raise OSError('full')") + trained(20)
    assert (checked(tmp_path, text, hours_ago=2).verdict, checked(tmp_path, text).verdict) == ("warning", "ok")


def test_a_crash_is_placed_by_the_bar_where_no_row_was_printed(tmp_path):
    bar = "".join(f"\r {step}%|#   | {step}/100 [00:{step:02}<01:00,  1.00it/s]" for step in range(31))
    assert "after step 30" in checked(tmp_path, bar + ERROR).alerts[0].message


@pytest.mark.parametrize(("prefix", "health"), [("", "warning"), ("[rank1]: ", "critical")])
def test_silence_after_an_error_in_a_living_job(tmp_path, prefix, health):
    (log := tmp_path / "job.out").write_text(trained(10))
    with Watcher(log, pid=os.getpid()) as watcher:
        watcher.look()
        append(log, trained(20, first=11) + behind(prefix, OUT_OF_MEMORY))
        watcher.look()
        assert watcher.run(after=300).health == health


@pytest.mark.parametrize(
    ("text", "hours_ago", "claim"),
    [
        (trained(20), 2, "unsure"),
        (trained(20), 0, "ok"),
        (trained(40), 2, "ok"),
        (trained(20) + "Early stopping\n", 2, "ok"),
        (trained(20) + "EarlyStopping counter: 1 out of 5\n", 2, "unsure"),
    ],
    ids=["short", "running", "whole", "early stopping", "patience"],
)
def test_a_run_that_stops_short_without_a_word_is_not_green(tmp_path, text, hours_ago, claim):
    run = checked(tmp_path, text, hours_ago)
    assert claim_of(run, run.health) == claim
    assert ("step 20 of 40" in "".join(run.doubts)) == (claim == "unsure")


@pytest.mark.parametrize(("gap", "silence", "kinds"), [(1, 7200, ["no_ending"]), (1, 60, []), (3600, 7200, [])])
def test_a_recorder_log_with_no_ending_goes_by_its_own_clock(tmp_path, gap, silence, kinds):
    began = time.time() - silence - 20 * gap
    rows = [{"step": step, "time": began + step * gap, "loss": 1 + 3 / step} for step in range(1, 21)]
    (log := tmp_path / "run.jsonl").write_text(lines([{"event": "start", "trainwatch": 1, "time": began}, *rows]))
    assert [alert.kind for alert in read(log).alerts] == kinds


def test_a_stall_that_ends_in_death_did_not_recover(tmp_path):
    (log := tmp_path / "run.jsonl").write_text(numbered(range(1, 10)))
    with Watcher(log) as watcher:
        watcher.look()
        append(log, numbered(range(10, 20)))
        watcher.look()
        assert watcher.run(after=300).state == "stalled"
        append(log, lines([{"event": "crash", "message": "RuntimeError: timed out"}]))
        run = watcher.run()
    assert [outcome(alert, run) for alert in run.alerts if alert.kind == "stall"] == ["never recovered"]


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("OSError: [Errno 28] No space left on device", "disk"),
        ("RuntimeError: [enforce fail at inline_container.cc:603] . unexpected pos 64 vs 0", "disk"),
        ("RuntimeError: unable to write to file </torch_7_1>: No space left on device (28)", "/dev/shm"),
        ("Exception: Current loss scale already at minimum - cannot decrease scale anymore. Exiting run.", "bf16"),
        ("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.", "machine ran out of memory"),
        ("torch.OutOfMemoryError: CUDA out of memory.", "smaller batch"),
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", "hardware"),
        ("TypeError: cannot pickle '_thread.lock' object", "Fix the cause, and start the job again."),
    ],
)
def test_advice_fits_the_error(error, advice):
    assert advice in read_text(trained(20) + FRAMES + error + "\n").alerts[-1].advice
