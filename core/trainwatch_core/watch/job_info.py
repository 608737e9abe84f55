"""What a job's inputs say beside their rows: its name, settings, consoles and progress, and what was left unread."""

from collections.abc import Mapping
from pathlib import Path

from trainwatch_core.common.secrets import masked
from trainwatch_core.common.text import plural
from trainwatch_core.formats.base import BarProgress
from trainwatch_core.runs.keys import step_of
from trainwatch_core.settings.flat import flatten
from trainwatch_core.watch.input_reader import InputReader
from trainwatch_core.watch.job_samples import JobSamples
from trainwatch_core.watch.views import ConsoleView

_SHARE_SKIPPED_IN_DOUBT = 0.01


class MergedSettings:
    """One run's settings: those of its job's files and inputs, and those that its own rows state."""

    def __init__(self, info: "JobInfo") -> None:
        self._info = info
        self._sources: list[Mapping[str, object]] = []
        self._merged: Mapping[str, object] = {}

    def including(self, stated: Mapping[str, object]) -> Mapping[str, object]:
        """The same object for as long as they are unchanged. Those of a later attempt win."""
        outer = self._info.outer_settings
        inner = [own for own in (*(reader.reading.settings for reader in self._info.readers), stated) if own]
        sources = [outer, *inner]
        if list(map(id, sources)) != list(map(id, self._sources)):
            flat = {key: value for own in inner for key, value in flatten(own).items()}
            self._sources, self._merged = sources, {**outer, **masked(flat)}
        return self._merged


class JobInfo:
    def __init__(self, name: str) -> None:
        self.name = name
        self.readers: list[InputReader] = []
        self.second_logs: list[InputReader] = []  # these give only the metrics that the others lack
        self.checkpoint_folders: tuple[Path, ...] = ()
        self.outer_settings: Mapping[str, object] = {}  # from files beside its inputs; flat and masked
        self.settings_notes: list[str] = []
        self.samples = JobSamples()

    @property
    def title(self) -> str:
        """A tracker knows the run's name better than its file does."""
        return next(filter(None, (reader.reading.run_name for reader in self.readers)), self.name)

    @property
    def files(self) -> frozenset[str]:
        """Their real paths."""
        return frozenset(path for reader in self.readers for path in reader.paths)

    @property
    def consoles(self) -> tuple[ConsoleView, ...]:
        return tuple(
            ConsoleView(reader.input.name, transcript, reader.number)
            for reader in self.readers
            if (transcript := reader.reading.transcript) and transcript.size
        )

    @property
    def progress(self) -> BarProgress | None:
        """As the newest console has it. The metrics may have been written less often, or wait in a buffer."""
        for reader in reversed(self.readers):
            if reader.reading.progress:
                return reader.reading.progress
            if (own := reader.own_run) and own.last_key is not None and own.total_steps:
                return BarProgress(step_of(own.last_key), own.total_steps)
        return None

    @property
    def has_samples(self) -> bool:
        """A pipe or a socket is not kept, so the samples in it cannot be read again."""
        is_told = any(reader.reading.has_samples for reader in self.readers)
        return self.samples.has_any or (is_told and bool(self.samples.library.stores))

    @property
    def skipped_lines(self) -> int:
        return sum(reader.reading.skipped for reader in self.readers if not reader.own_run)

    def doubts(self, points: int) -> list[str]:
        """`points` is how many its longest metric has."""
        found = []
        for reader in self.readers:
            if problem := reader.complaint:
                found.append(f"Part of it went unread: {problem}")
            if not reader.own_run:
                found += reader.reading.doubts
        if self.skipped_lines > _SHARE_SKIPPED_IN_DOUBT * points:
            found.append(f"{plural(self.skipped_lines, 'line')} could not be read.")
        return found
