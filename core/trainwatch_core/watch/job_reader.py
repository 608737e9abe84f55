"""The inputs of one job, and the runs that come out of them. There is one run, unless the rows name several."""

from collections.abc import Callable

from trainwatch_core.common import limits
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.inputs.base import Input
from trainwatch_core.runs.routing import Placement, RowRouter
from trainwatch_core.runs.run import Run
from trainwatch_core.watch.context import SessionContext
from trainwatch_core.watch.input_reader import InputReader
from trainwatch_core.watch.job_info import JobInfo
from trainwatch_core.watch.watched_run import WatchedRun

_RECENT_SECONDS = 600  # a console without metrics may be that of a job which is still starting


class JobReader:
    def __init__(self, name: str, context: SessionContext, is_expected: bool = True) -> None:
        """If it `is_expected` to hold metrics, their absence is worth a notice."""
        self.info = JobInfo(name)
        self.runs: dict[str | None, WatchedRun] = {}
        self.readers = self.info.readers
        self.is_expected = is_expected
        self.polled_at = 0.0
        self.active_at = context.began
        self._context = context
        self._is_set_aside = False

    def attach(
        self, source: Input, placement: Placement | None = None, is_old: bool = False, is_beside: bool = False
    ) -> InputReader:
        """A console that `is_beside` the metrics gives only its text, its progress and its ending."""
        own_run = Run(self._context.config.roles) if is_beside else None
        run_named: Callable[[str | None], Run] = (lambda _: own_run) if own_run else self._run_named
        number = len(self.readers)
        router = RowRouter(run_named, self._context.config.reading.step_key, placement or Placement(), number)
        reader = InputReader(source, router, number, self._context.following, is_old)
        reader.own_run = own_run
        self.readers.append(reader)
        return reader

    def attach_second_log(self, source: Input, placement: Placement) -> InputReader:
        run = Run(self._context.config.roles)
        router = RowRouter(lambda _: run, self._context.config.reading.step_key, placement)
        reader = InputReader(source, router, 0, self._context.following, is_old=True)
        reader.own_run = run
        self.info.second_logs.append(reader)
        return reader

    def _run_named(self, label: str | None) -> Run:
        if label not in self.runs:
            if len(self.runs) >= limits.RUNS:
                raise TrainwatchError(f"more than the limit of {limits.RUNS:,} runs")
            self.runs[label] = WatchedRun(self.info, self._context)
            for reader in self.readers:
                self.runs[label].liveness.saw_history(reader.last_write)
        return self.runs[label].run

    @property
    def is_settled(self) -> bool:
        return all(reader.is_settled for reader in (*self.readers, *self.info.second_logs))

    @property
    def has_ended(self) -> bool:
        return all(reader.has_ended for reader in self.readers)

    @property
    def is_behind(self) -> bool:
        return any(reader.is_behind for reader in (*self.readers, *self.info.second_logs))

    @property
    def failure(self) -> str | None:
        return next(filter(None, (reader.complaint for reader in self._answerable_readers)), None)

    @property
    def _answerable_readers(self) -> list[InputReader]:
        """Those whose trouble is an error of the whole reading."""
        return [] if self._is_set_aside else [reader for reader in self.readers if not reader.own_run]

    def set_failures_aside(self) -> None:
        """What cannot be read is then no error. It stays a doubt about this job's runs, so they have to be listed."""
        self._is_set_aside = True
        if not self.runs:
            self._run_named(None)
        for watched in self.runs.values():
            watched.was_cut_short = True

    def read(self, now: float) -> bool:
        """One piece from each input. Returns whether any had something."""
        is_busy = False
        for reader in self.readers:
            grown = reader.read(now)
            if reader.is_busy or grown:
                self._note(reader, grown, now)
            is_busy |= reader.is_busy
            if not reader.is_settled and reader.reading.has_more:
                break  # older files first, or a resume would look like one more restart for each piece
        for reader in self.info.second_logs:
            if reader.read(now):
                for watched in self.runs.values():
                    watched.has_news = True
            is_busy |= reader.is_busy
        if not self.runs and self._has_a_known_process:
            self._run_named(None)
        if not any(reader.may_have_more_history for reader in self.readers):
            for watched in self.runs.values():
                watched.is_catching_up = False
        self.polled_at, self.active_at = now, now if is_busy else self.active_at
        return is_busy

    def _note(self, reader: InputReader, grown: set[str | None], now: float) -> None:
        if not self.runs and self._is_worth_showing(reader, now):
            self._run_named(None)
        for label, watched in self.runs.items():
            has_rows = label in grown and not reader.own_run
            watched.has_news |= has_rows or len(self.runs) == 1
            if has_rows:
                watched.ages.saw_rows(reader.age, now)
            if not reader.is_growing:
                watched.liveness.saw_history(reader.last_write)
            elif has_rows or (reader.reading.size and len(self.runs) == 1):  # a progress bar is a sign of life too
                watched.liveness.saw_growth(now, watched.run.last_key)

    @property
    def _has_a_known_process(self) -> bool:
        """Then even a job that has printed nothing can be said to hang, or to have ended."""
        if not self.is_settled:
            return False
        process = self._context.process
        is_stalled = process and process.record.stall and process.writes_one_of(self.info.files)
        return bool(is_stalled) or any(reader.record and reader.record.exit for reader in self.readers)

    def _is_worth_showing(self, reader: InputReader, now: float) -> bool:
        """A job that has logged no metrics may have died, or show a progress bar, or be starting."""
        if reader.reading.progress or (reader.own_run and reader.own_run.endings.current):
            return True
        has_text = reader.reading.transcript is not None and reader.reading.transcript.size > 0
        is_recent = self.is_expected or now - (reader.last_write or 0) < _RECENT_SECONDS
        return self._context.following and has_text and is_recent

    @property
    def has_results(self) -> bool:
        return any(watched.has_results for watched in self.runs.values())

    def notices(self) -> list[str]:
        main = self._answerable_readers
        found = [notice for reader in main if (notice := reader.complaint or reader.reading.notice)]
        if not found and self.is_expected and not self.has_results and self.is_settled:
            yet = " yet" if self._context.following and not self.has_ended else ""
            found.append(f"{main[0].input.name}: no metrics{yet}: {main[0].reading.complaint}")
        return found

    def close(self) -> None:
        for reader in (*self.readers, *self.info.second_logs):
            reader.input.close()
