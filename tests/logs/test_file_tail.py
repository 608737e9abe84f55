import os
import signal
import subprocess
import sys
import time

import pytest

from watching import append, lines, numbered, points, steps


def test_a_file_that_appears_later_is_awaited(log, follow):
    watcher = follow(log)
    assert "waiting for" in watcher.look().notices[0]
    log.write_text(numbered([1, 2]))
    assert steps(watcher.run()) == [1, 2]
    assert watcher.look().notices == ()


def test_a_half_written_line_is_read_once_it_is_whole(log, follow):
    log.write_text(numbered([1]) + '{"step": 2, "loss": 0.')
    watcher = follow(log)
    assert steps(watcher.run()) == [1]
    append(log, "25}\n")
    assert points(watcher.run()) == [(1, 1), (2, 0.25)]
    assert watcher.run().skipped_lines == 0


def test_the_verdict_comes_with_the_last_row(log, follow):
    log.write_text(numbered(range(1, 5001)))
    session = follow(log).session
    while not any(run.step == 5000 for run in session.view().runs):
        session.advance()
    assert [run.loading for run in session.view().runs] == [False]


def test_a_torn_csv_cell_is_not_taken_for_its_value(tmp_path, follow):
    (log := tmp_path / "log.csv").write_text("step,loss\n1,2.5\n2,2")
    watcher = follow(log)
    assert steps(watcher.run()) == [1]
    append(log, ".25e-5\n")
    assert points(watcher.run()) == [(1, 2.5), (2, 2.25e-5)]


@pytest.mark.parametrize("after_hole", [[], [4, 5]])
def test_nul_bytes_that_are_filled_in_lose_nothing(log, follow, after_hole):
    before, hole = numbered([1]), numbered([2, 3])
    log.write_text(before + "\0" * len(hole) + numbered(after_hole))
    watcher = follow(log)
    assert steps(watcher.run()) == [1]
    with log.open("r+") as file:
        file.seek(len(before))
        file.write(hole)
    assert steps(watcher.run()) == [1, 2, 3, *after_hole]


def test_nul_bytes_that_stay_are_passed_over(log, follow):
    log.write_text(numbered([1]) + "\0" * 100 + numbered([2]))
    os.utime(log, (time.time() - 60,) * 2)
    assert steps(follow(log).run()) == [1, 2]


def truncate(log, text):
    log.write_text(text)


def rename_over(log, text):
    log.with_suffix(".new").write_text(text)
    log.with_suffix(".new").replace(log)


def delete_and_create(log, text):
    log.unlink()
    log.write_text(text)


@pytest.mark.parametrize("replace", [truncate, rename_over, delete_and_create])
@pytest.mark.parametrize("first_kept", [1, 7, 11], ids=["longer copy", "trimmed copy", "continuation"])
def test_replacement_neither_loses_nor_doubles(log, follow, replace, first_kept):
    log.write_text(numbered(range(1, 11)))
    watcher = follow(log)
    watcher.look()
    replace(log, numbered(range(first_kept, 16)))
    run = watcher.run()
    assert steps(run) == list(range(1, 16))
    assert run.alerts == ()


def test_a_copy_in_progress_doubles_nothing(log, follow):
    whole = "junk\n" + numbered(range(1, 21))
    log.write_text(whole[: len(whole) // 2])
    watcher = follow(log)
    for length in (len(whole) // 2, 0, 50, 200, len(whole)):
        log.write_text(whole[:length])
        watcher.look()
    assert steps(watcher.run()) == list(range(1, 21))
    assert watcher.run().skipped_lines == 1


def test_a_new_run_written_over_the_old_is_a_restart(log, follow):
    log.write_text(numbered([1, 2, 3]))
    watcher = follow(log)
    watcher.look()
    log.write_text(lines({"step": step, "loss": 9.5} for step in (1, 2, 3, 4)))
    run = watcher.run()
    assert steps(run) == [1, 2, 3, 1, 2, 3, 4]
    assert [alert.kind for alert in run.alerts] == ["restart"]


def test_a_rotated_file_is_read_to_its_end_first(log, follow):
    log.write_text(numbered([1]))
    watcher = follow(log)
    watcher.look()
    append(log, numbered([2, 3]))
    log.rename(log.with_suffix(".1"))
    log.write_text(numbered([4]))
    assert steps(watcher.run()) == [1, 2, 3, 4]


def test_a_file_that_vanishes_or_turns_unreadable_and_returns(tmp_path, follow):
    (folder := tmp_path / "mount").mkdir()
    (log := folder / "run.jsonl").write_text(numbered([1, 2]))
    watcher = follow(log)
    watcher.look()
    folder.rename(tmp_path / "away")
    assert "waiting for" in watcher.look().notices[0]
    folder.write_text("")  # unlike a file mode, this stops root too
    assert "not a directory" in watcher.look().notices[0]
    assert steps(watcher.run()) == [1, 2]
    folder.unlink()
    (tmp_path / "away").rename(folder)
    append(log, numbered([3]))
    assert steps(watcher.run()) == [1, 2, 3]


def test_a_writer_killed_in_mid_line_costs_only_that_line(log, follow):
    script = f"import os, time; os.write(1, {(numbered([1, 2]) + numbered([3])[:15]).encode()}); time.sleep(99)"
    with log.open("ab") as file, subprocess.Popen([sys.executable, "-c", script], stdout=file) as writer:
        watcher = follow(log)
        watcher.until_step(2)
        writer.send_signal(signal.SIGKILL)
    append(log, numbered([3, 4]))
    run = watcher.run()
    assert (steps(run), run.skipped_lines) == ([1, 2, 3, 4], 1)


def test_a_stall_needs_a_source_that_was_seen_to_grow(log, follow):
    log.write_text(numbered([1]))
    watcher = follow(log)
    assert watcher.run().state == "live"
    idle = watcher.run(after=1000)
    assert (idle.state, idle.alerts) == ("unknown", ())
    append(log, numbered([2]))
    assert watcher.run().state == "live"
    stalled = watcher.run(after=61)
    assert (stalled.state, stalled.health, stalled.alerts[0].kind) == ("stalled", "warning", "stall")
    append(log, numbered([3]))
    resumed = watcher.run()
    assert (resumed.state, resumed.health, resumed.alerts[0].to_json()["ended_at"]) == ("live", "ok", 3)


def test_pauses_that_the_log_has_had_before_are_no_stall(log, follow):
    log.write_text(lines({"step": step, "loss": 1 / step, "time": 1.79e9 + 100 * step} for step in (1, 2)))
    watcher = follow(log)
    watcher.look()
    append(log, numbered([3]))
    watcher.look()
    assert watcher.run(after=450).state == "live"
    assert watcher.run(after=100).state == "stalled"


def test_a_finished_run_does_not_stall(log, follow):
    watcher = follow(log)
    watcher.look()
    log.write_text(numbered([1, 2], total_steps=2))
    watcher.look()
    run = watcher.run(after=1000)
    assert (run.state, run.alerts) == ("finished", ())


def test_a_writer_that_is_slow_to_leave_a_rotated_file_loses_nothing(log, follow):
    log.write_text(numbered([1]))
    watcher = follow(log)
    watcher.look()
    log.rename(rotated := log.with_suffix(".1"))
    log.touch()
    watcher.look()
    append(rotated, numbered([2]))
    append(log, numbered([3]))
    assert steps(watcher.run()) == [1, 2, 3]
    rename_over(log, '{"seed": 1}\n' + numbered([1, 2, 3, 4]))
    assert steps(watcher.run()) == [1, 2, 3, 4]


def test_one_long_wait_in_the_past_does_not_excuse_the_next(log, follow):
    log.write_text(
        lines({"step": step, "loss": 1, "time": 1.79e9 + step + 43_200 * (step > 2)} for step in range(1, 6))
    )
    watcher = follow(log)
    watcher.look()
    append(log, numbered([6]))
    watcher.look()
    assert watcher.run(after=3100).state == "stalled"
