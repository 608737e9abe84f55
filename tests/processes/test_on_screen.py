"""Stacks in the dashboard."""

import time

from jobs import python, running, text_of, until

from screen.screens import app_of, shown
from screen.screens import until as until_shown
from trainwatch_core.processes.frames import Frame
from trainwatch_core.processes.record import JobRecord, Stall, write_record
from trainwatch_core.processes.stacks import JobStacks, ProcessStack
from trainwatch_tui import profile_screen
from watching import numbered, read

LOADS = """
import time
def load_batch():
    print("step 1 loss 3.0", "step 2 loss 2.0", "step 3 loss 1.0", sep="\\n", flush=True)
    time.sleep(600)
load_batch()
"""


async def test_w_finds_the_job_that_writes_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr(profile_screen, "SECONDS", 1)
    log = tmp_path / "job.out"
    with log.open("w") as output, running(python(LOADS), tmp_path, stdout=output):
        until(lambda: text_of(log).count("\n") == 3)
        async with app_of(read(log)).run_test(size=(80, 24)) as pilot:
            await shown(pilot, "w")
            await until_shown(pilot, "The job spends 100% of its time loading data")
    async with app_of(read(log)).run_test(size=(80, 24)) as pilot:
        await shown(pilot, "w")
        await until_shown(pilot, "No process of yours")


async def test_a_hangs_page_has_its_stacks_as_plain_text(log):
    log.write_text(numbered(range(1, 30)))
    frames = (Frame.at("wait_for_lock", "train.py", 18), Frame.at("main", "[red]launch.py", 40))
    stall = Stall(time.time() - 700, JobStacks((ProcessStack(4242, "rank", 0, frames),)), 600, True, True)
    write_record(log, JobRecord(time.time() - 900, stall=stall))
    async with app_of(read(log)).run_test(size=(80, 24)) as pilot:
        text = await shown(pilot, "2")
    assert "rank 0  pid 4242" in text
    assert "main           [red]launch.py:40" in text
