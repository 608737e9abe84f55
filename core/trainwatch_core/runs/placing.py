"""Adds one rank's rows to a run: each gets its attempt, and each event its place among them."""

import numpy as np

from trainwatch_core import names
from trainwatch_core.common import limits
from trainwatch_core.common.arrays import Ints
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.formats.batch import Batch
from trainwatch_core.runs.events import Ending, Note
from trainwatch_core.runs.keys import ATTEMPT, attempt_of, step_of
from trainwatch_core.runs.rows import EARLIEST_TIME, RowFacts, take_facts, training_losses
from trainwatch_core.runs.run import Rank, Run


def add_rows(run: Run, rank: Rank, batch: Batch, steps: Ints, arrived: float | None, restarts: bool = False) -> None:
    """With `restarts` the rows begin a new attempt, as those of a requeued job do."""
    facts = take_facts(batch)
    if rank.last_key is None and (losses := training_losses(batch)):
        rank.attempt = run.attempt_beginning_at(int(steps[batch.columns[losses[0]].rows[0]]))
    keys = _attempts(run, rank, batch, steps, restarts) * ATTEMPT + steps
    measured, trained = run.store(batch, facts, keys, rank.slot, rank)
    start = 0
    for row in [*sorted(facts.events), batch.size]:
        if len(reached := keys[start : row + 1][measured[start : row + 1]]):
            last = int(reached.max())
            earlier = reached[reached < last]
            run.reach(rank, last, int(earlier.max()) if len(earlier) else None)
        if trained[start:row].any():
            _went_on(run, rank)
        if row in facts.events:
            add_event(run, rank, facts, row, arrived)
        start = row + 1


def _went_on(run: Run, rank: Rank) -> None:
    run.endings.clear(rank.number)
    ending = run.endings.current.get(None)
    if ending is None:
        return
    # When one rank dies, the others may yet print the step that they were at, but no more.
    is_past_it = (rank.key_before or 0) > ending.key or rank.attempt > attempt_of(ending.key)
    if len(run.ranks) == 1 or ending.rank == rank.number or is_past_it:
        run.endings.pass_console_ending(run.last_key or 0)


def add_event(run: Run, rank: Rank, facts: RowFacts, row: int, arrived: float | None) -> None:
    event = facts.events[row]
    line = None if facts.lines is None else int(facts.lines[row])
    writer = rank.number if line is None else None
    key = (run.last_key if writer is None else rank.last_key) or 0
    if event.kind == "note":
        step = event.fields.get("step")
        key = rank.attempt * ATTEMPT + step if isinstance(step, int) else key
        run.note(Note(key, rank.number, event.message, event.fields))
    elif event.kind == "start":
        run.note(Note(key, rank.number, "start", event.fields))
        run.endings.clear(writer)
    else:
        time = float(facts.times[row]) if facts.times[row] >= EARLIEST_TIME else None
        run.endings.add(Ending(event, key, writer, line, line, time, arrived))


def _attempts(run: Run, rank: Rank, batch: Batch, steps: Ints, restarts: bool) -> Ints:
    """A run restarts where it says so, or where a training loss goes back to an earlier step."""
    starts = [row for row, event in batch.events.items() if event.kind == "start"] + ([0] if restarts else [])
    first_measured = min((int(column.rows[0]) for column in batch.columns.values()), default=batch.size)
    # Each is a row, and the previous row of the same metric: -1 if that came before this batch.
    turns = [(row, row) for row in starts if rank.last_key is not None or row > first_measured]
    for name in filter(names.is_training_loss, batch.columns):
        rows, latest = batch.columns[name].rows, run.metrics.latest(name, rank.slot)
        own = steps[rows]
        turns += [(int(rows[at + 1]), int(rows[at])) for at in np.flatnonzero(own[1:] < own[:-1])]
        if latest and attempt_of(latest[0]) == rank.attempt and own[0] < step_of(latest[0]):
            turns.append((int(rows[0]), -1))
    if not turns:
        return np.array([rank.attempt])
    begins = np.zeros(batch.size, np.int64)
    latest_begin = -1
    for row, previous in sorted(turns):
        if previous >= latest_begin and not begins[row]:
            begins[row], latest_begin = 1, row
    attempts = rank.attempt + np.cumsum(begins)
    rank.attempt = int(attempts[-1])
    if rank.attempt > limits.RESTARTS:
        raise TrainwatchError(f"the step goes back more than {limits.RESTARTS:,} times; name it with --step-key")
    return attempts
