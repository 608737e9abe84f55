"""A log ends in a finish only where the run is known to have finished."""

import signal
import subprocess
import sys

import pytest
from recorded import lines_of, run_script

from trainwatch_core import Recorder

AS_HYDRA_DOES = "try: 1 / 0\nexcept Exception: sys.exit(1)"


def ending_of(path):
    last = lines_of(path)[-1]
    return last.get("message", last.get("event"))


@pytest.mark.parametrize(
    ("total", "steps", "last_lines", "ending"),
    [
        (10, range(5), AS_HYDRA_DOES, "ZeroDivisionError: division by zero"),
        (None, range(5), AS_HYDRA_DOES, "ZeroDivisionError: division by zero"),
        (10, range(10), "sys.exit('no room to save')", "SystemExit: no room to save"),
        (10, range(5), "sys.exit(0)", "interrupted"),
        (10, range(5), "sys.exit(143)", "terminated"),
        (10, range(5), "raise SystemExit(1)", None),
        (10, range(5), "", None),
        (10, [5], "", None),
        (10, [], "", None),
        (10, range(10), "", "finish"),
        (10, range(10), "sys.exit(0)", "finish"),
        (100, range(0, 100, 25), "", "finish"),
        (None, range(5), "sys.exit()", "finish"),
        (None, range(5), "threading.Thread(target=sys.exit, args=[1]).start()", "finish"),
        (None, range(5), "try: sys.exit(2)\nexcept SystemExit: recorder.log(5, loss=1.0)", "finish"),
    ],
)
def test_the_end_of_a_process_that_never_closes_its_recorder(tmp_path, total, steps, last_lines, ending):
    source = f"import sys, threading\nrecorder = Recorder(total_steps={total})\n"
    source += f"for step in {steps}: recorder.log(step, loss=1.0)\n{last_lines}"
    assert "trainwatch" not in run_script(source, tmp_path).stderr
    assert ending_of(tmp_path / "run.jsonl") == (ending if steps else "start")


@pytest.mark.parametrize(("error", "ending"), [(OSError("full"), "OSError: full"), (StopIteration(), "finish")])
def test_closing_in_a_finally_block(log, error, ending):
    recorder = Recorder(log)
    with pytest.raises(type(error)):
        try:
            raise error
        finally:
            recorder.close()
    assert ending_of(log) == ending


def test_a_training_inside_an_except_block_can_finish(log):
    exit_before = sys.exit
    try:
        raise FileNotFoundError("no checkpoint to resume from")
    except FileNotFoundError:
        Recorder(log).close()
    assert (ending_of(log), sys.exit) == ("finish", exit_before)


def test_the_manuals_way_to_let_sigterm_end_a_process_that_holds_the_gil(log):
    script = """
import ctypes, signal, sys
from trainwatch_core import Recorder
recorder = Recorder(sys.argv[1])
signal.signal(signal.SIGTERM, signal.SIG_DFL)
libc = ctypes.PyDLL(None)
print(flush=True)
libc.sleep(100)
"""
    with subprocess.Popen([sys.executable, "-c", script, log], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        job.terminate()
        assert job.wait(60) == -signal.SIGTERM
