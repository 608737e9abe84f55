"""Takes out of a batch what is no metric, such as the time and the total."""

from dataclasses import dataclass

import numpy as np

from trainwatch_core import names
from trainwatch_core.common import limits
from trainwatch_core.common.arrays import Floats
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.formats.batch import EVALUATION, EVENT, LINE, Batch, Event, rows_with
from trainwatch_core.runs.steps import columns_named

EARLIEST_TIME = 1e8  # a smaller `time` is a duration, as detectron2 and MMEngine log it
_SUMMARY_LOSS = "train/train_loss"  # Hugging Face's mean of the whole run
_NEXT_UNIT_FROM = (1e11, 1e14, 1e17)  # a larger Unix time is in ms, µs or ns


@dataclass(frozen=True)
class RowFacts:
    times: Floats  # Unix seconds, or else seconds since the start, or else NaN
    lines: Floats | None  # in the console
    events: dict[int, Event]
    total_steps: int | None


def take_facts(batch: Batch) -> RowFacts:
    """Afterwards the batch's columns are its metrics, under their final names."""
    total = _take_total(batch)
    times = _take_times(batch)
    lines = batch.columns.pop(LINE).spread(batch.size) if LINE in batch.columns else None
    batch.columns.pop(EVENT, None)
    _prefix_evaluation(batch)
    events = dict(batch.events)
    for name in filter(is_final_summary, batch.columns):
        has_loss = rows_with(batch, [loss for loss in ("loss", "train/loss") if loss in batch.columns])
        rows = batch.columns[name].rows
        events |= dict.fromkeys(rows[~has_loss[rows]].tolist(), Event("finish"))
    if refusal := next((event.message for event in events.values() if event.kind == "unreadable"), None):
        raise TrainwatchError(refusal)
    return RowFacts(times, lines, events, total)


def is_final_summary(name: str) -> bool:
    """Hugging Face logs this when training has finished. If it counts tokens, it is also beside each loss."""
    return name.endswith("train_runtime")


def training_losses(batch: Batch) -> list[str]:
    return [name for name in batch.columns if names.is_training_loss(name) and not name.endswith(_SUMMARY_LOSS)]


def _take_total(batch: Batch) -> int | None:
    totals = [batch.columns.pop(name).values[-1] for name in columns_named(batch, names.TOTAL_KEYS)]
    return next((int(total) for total in reversed(totals) if 0 < total < limits.STEP), None)


def _take_times(batch: Batch) -> Floats:
    times = np.full(batch.size, np.nan)
    for name in reversed(columns_named(batch, names.ELAPSED_KEYS)):
        times[batch.columns[name].rows] = batch.columns[name].values
    for name in reversed(columns_named(batch, names.TIME_KEYS)):
        column = batch.columns.pop(name)
        if column.values.min() >= EARLIEST_TIME and column.values.max() <= _NEXT_UNIT_FROM[0]:
            times[column.rows] = column.values
            continue
        is_date = column.values >= EARLIEST_TIME
        dates = column.values[is_date]
        times[column.rows[is_date]] = dates / 1000 ** np.searchsorted(_NEXT_UNIT_FROM, dates)
        batch.add(name, column.where(~is_date))
    return times


def _prefix_evaluation(batch: Batch) -> None:
    """Rows that are labelled as evaluation may use the keys of training."""
    if EVALUATION not in batch.columns:
        return
    evaluating = rows_with(batch, [EVALUATION])
    del batch.columns[EVALUATION]
    for name in list(batch.columns):
        if not names.is_validation(name) and names.plain(name) not in names.EPOCH_KEYS:
            column = batch.columns.pop(name)
            batch.add(name, column.where(~evaluating[column.rows]))
            batch.add(names.VALIDATION_PREFIX + name, column.where(evaluating[column.rows]))
