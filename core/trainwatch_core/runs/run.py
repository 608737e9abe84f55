"""One training run: what its ranks have logged, how it ended, and which metric plays which part."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from trainwatch_core import names
from trainwatch_core.common import limits
from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.formats.batch import Batch, rows_with
from trainwatch_core.names import Roles
from trainwatch_core.runs.events import Ending, Endings, Note, Notes
from trainwatch_core.runs.keys import ATTEMPT, attempt_of, step_of
from trainwatch_core.runs.metrics import Metrics
from trainwatch_core.runs.rows import RowFacts, training_losses
from trainwatch_core.runs.series import Series

_SAMPLES_TO_HOLD_A_ROLE = 10
_SHARE_BEYOND_TOTAL = 1.05


@dataclass
class Rank:
    number: int
    slot: int  # its place in the arrays that all ranks share
    attempt: int = 0
    last_key: int | None = None
    key_before: int | None = None  # the one that it logged before that


class Run:
    def __init__(self, chosen_roles: Roles) -> None:
        self.series: dict[str, Series] = {}  # as of the last `merge`
        self.roles = Roles()
        self.metrics = Metrics()
        self.ranks: dict[int, Rank] = {}
        self.endings = Endings()
        self.notes = Notes()
        self.settings: Mapping[str, object] = {}  # as its own rows state them: nested, unmasked, replaced on a change
        self.clock = Series()  # when each step was reached
        self.lines = Series()  # the console line of each step
        self.empty_steps = Series()  # rows with a step and nothing else
        self.last_key: int | None = None
        self.counts_epochs = False
        self.stated_total: int | None = None
        self._first_steps: dict[int, int] = {}  # by attempt
        self._timekeeper: Rank | None = None
        self._chosen_roles = chosen_roles
        self._candidates: list[str] = []

    def rank(self, number: int) -> Rank:
        if number not in self.ranks:
            if len(self.ranks) >= limits.RANKS:
                raise TrainwatchError(f"more than the limit of {limits.RANKS:,} ranks")
            self.ranks[number] = Rank(number, len(self.ranks))
        return self.ranks[number]

    def note(self, note: Note) -> None:
        self.notes.add(note)
        if isinstance(settings := note.fields.get("config"), dict):
            self.settings = {**self.settings, **settings}

    @property
    def measuring_ranks(self) -> list[Rank]:
        """Those that have logged a metric, in order."""
        return [rank for _, rank in sorted(self.ranks.items()) if rank.last_key is not None]

    @property
    def rank_count(self) -> int:
        return len(self.measuring_ranks)

    @property
    def lone_laggard(self) -> int | None:
        """The rank that is behind the others, if there is just one."""
        behind = [rank.number for rank in self.measuring_ranks if rank.last_key != self.last_key]
        return behind[0] if len(behind) == 1 else None

    @property
    def attempt(self) -> int:
        return attempt_of(self.last_key or 0)

    @property
    def total_steps(self) -> int | None:
        """None if it is unknown, or has been left far behind, as the total of one epoch is."""
        total = self.stated_total
        return total if total and step_of(self.last_key or 0) <= _SHARE_BEYOND_TOTAL * total + 1 else None

    @property
    def current_endings(self) -> list[Ending]:
        """Without those of ranks that took no part in the latest attempt."""
        return [
            ending
            for writer, ending in self.endings.current.items()
            if writer is None or self.ranks[writer].attempt >= self.attempt
        ]

    def attempt_beginning_at(self, step: int) -> int:
        """A rank that joins at a resume, as when a job is given more GPUs, belongs to that attempt."""
        return next((attempt for attempt, first in self._first_steps.items() if first == step), 0)

    def store(self, batch: Batch, facts: RowFacts, keys: Ints, slots: Ints | int, lowest: Rank) -> tuple[Mask, Mask]:
        """Returns the rows that hold a metric, and those that show training. `lowest` is the lowest rank in them."""
        self.stated_total = facts.total_steps or self.stated_total
        measured = rows_with(batch, list(batch.columns))
        losses = training_losses(batch)
        trained = rows_with(batch, losses) if losses or self.metrics.has_training_loss else measured
        self.metrics.add(batch, keys, slots)
        if losses:
            self._note_first_steps(keys[trained])
        if facts.lines is not None:
            _note_firsts(self.lines, keys[trained], facts.lines[trained])
        if measured.any():
            self._timekeeper = min(lowest, self._timekeeper or lowest, key=lambda rank: rank.number)
        if self._timekeeper is lowest:
            own = np.asarray(slots == lowest.slot)
            _note_firsts(self.clock, keys, np.where(measured & own, facts.times, np.nan))
            empty = ~measured & own
            empty[list(facts.events)] = False
            _note_firsts(self.empty_steps, keys[empty], np.zeros(int(empty.sum())))
        return measured, trained

    def _note_first_steps(self, keys: Ints) -> None:
        attempts = attempt_of(keys)
        for attempt in range(int(attempts.min()), int(attempts.max()) + 1):
            if attempt not in self._first_steps and len(own := keys[attempts == attempt]):
                self._first_steps[attempt] = step_of(int(own.min()))

    def reach(self, rank: Rank, key: int, key_before: int | None = None) -> None:
        if rank.last_key is None or key > rank.last_key:
            rank.key_before, rank.last_key = rank.last_key if key_before is None else key_before, key
            self.last_key = key if self.last_key is None else max(key, self.last_key)

    def merge(self, awaited_ranks: Collection[int] = ()) -> None:
        """Bring `series` and `roles` up to date. Steps that an awaited rank has yet to reach are held back."""
        self.series = self.metrics.merged(np.array([number in awaited_ranks for number in self.ranks], bool))
        if (candidates := self._role_candidates()) != self._candidates:
            self._candidates, self.roles = candidates, names.assign_roles(candidates, self._chosen_roles)

    def _role_candidates(self) -> list[str]:
        """A few stray rows, late in a run, must not take a role from the metric that has had it all along."""
        enough = _SAMPLES_TO_HOLD_A_ROLE
        losses = [series for name, series in self.series.items() if names.is_training_loss(name)]
        established_at = min(
            (series.keys.items[enough - 1] for series in losses if len(series) >= enough), default=None
        )

        def is_late_stray(name: str, series: Series) -> bool:
            is_late = established_at is not None and 0 < len(series) < enough and series.keys.items[0] > established_at
            return is_late and names.is_training_loss(name)

        return [name for name, series in self.series.items() if not is_late_stray(name, series)]

    def is_holding_back(self, key: int) -> bool:
        """Whether some rank has yet to pass `key` while the merged loss waits for it."""
        values = self.metrics.by_rank.get(self.roles.loss or "")
        return values is not None and (not len(values.mean) or values.mean.last_key <= key)

    def first_nonfinite(self, metric: str | None, first: int, last: int) -> dict[int, int]:
        """The first key, from `first` through `last`, at which a rank logged NaN or Inf, for each rank that did."""
        points = self.metrics.between(metric, first, last)
        bad = points.where(~np.isfinite(points.values))
        slots, places = np.unique(bad.slots, return_index=True)
        numbers = list(self.ranks)
        return {numbers[slot]: key for slot, key in zip(slots.tolist(), bad.keys[places].tolist(), strict=True)}


def _note_firsts(series: Series, keys: Ints, values: Floats) -> None:
    """Add the first value of each step that goes beyond the last one noted."""
    known = np.isfinite(values)
    if not known.all():
        keys, values = keys[known], values[known]
    if not len(keys):
        return
    before = np.maximum.accumulate(np.concatenate(([series.last_key if len(series) else -ATTEMPT], keys)))[:-1]
    beyond = keys > before
    series.extend(*((keys, values) if beyond.all() else (keys[beyond], values[beyond])))
