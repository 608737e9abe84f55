"""A run in a store, which is read by asking for the rows that follow the last one seen."""

import time
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from trainwatch_core.formats.batch import Batch
from trainwatch_core.inputs.base import Input, Reading
from trainwatch_core.trackers.database import PATIENCE_SECONDS, UnreadableError

_MOST_ROWS = 20_000  # as many as can be read without holding up the screen
_ROW_BYTES = 50  # inputs measure their progress in bytes
_IDLE_SECONDS = 60
_REST_SECONDS = 2  # between looks at an idle run: a store may hold hundreds


@dataclass(frozen=True)
class RowPage:
    batches: list[Batch] = field(default_factory=list)
    rows_left: int = 0  # an estimate, which is 0 only at the end


class PolledRun(Input):
    has_history = True
    format: str

    def __init__(self, name: str) -> None:
        self.name = name
        self._settings: Mapping[str, object] = {}
        self._run_name: str | None = None
        self._last_write: float | None = None
        self._skipped = 0
        self._limit = _MOST_ROWS
        self._trouble: str | None = None
        self._failing_since: float | None = None
        self._rests_until = 0.0

    @abstractmethod
    def _next_page(self, limit: int) -> RowPage:
        """About `limit` rows at most. If it raises UnreadableError, it must not have moved on."""

    def read(self) -> Reading:
        page = RowPage() if time.monotonic() < self._rests_until else self._poll()
        return Reading(
            format=self.format,
            batches=tuple(page.batches),
            size=sum(batch.size for batch in page.batches) * _ROW_BYTES,
            backlog=page.rows_left * _ROW_BYTES,
            has_more=page.rows_left > 0,
            last_write=self._last_write,
            skipped=self._skipped,
            settings=self._settings,
            run_name=self._run_name,
            doubts=(f"the rest of the run went unread: {self._trouble}",) if self._trouble else (),
            notice=self._trouble,
            complaint=self._trouble or "the run has logged no metrics",
        )

    def close(self) -> None:
        """The store owns whatever is open."""

    def _poll(self) -> RowPage:
        try:
            page = self._next_page(self._limit)
        except UnreadableError as error:
            return self._after_failure(error)
        self._limit = min(2 * self._limit, _MOST_ROWS)
        self._trouble = self._failing_since = None
        is_idle = self._last_write is not None and time.time() - self._last_write > _IDLE_SECONDS
        if is_idle and not page.rows_left:
            self._rests_until = time.monotonic() + _REST_SECONDS
        return page

    def _after_failure(self, error: UnreadableError) -> RowPage:
        """A shorter page fits between two commits, or ends before the damage."""
        now = time.monotonic()
        self._failing_since = self._failing_since or now
        may_succeed = now - self._failing_since < PATIENCE_SECONDS if error.is_busy else self._limit > 1
        self._limit = max(1, self._limit // 2)
        if may_succeed:
            return RowPage(rows_left=1)
        self._trouble, self._rests_until = str(error), now + _REST_SECONDS
        return RowPage()

    def _update_settings(self, settings: Mapping[str, object]) -> None:
        if settings != self._settings:
            self._settings = settings
