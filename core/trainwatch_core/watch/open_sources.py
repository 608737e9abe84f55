"""The pipes, sockets, files and folders that were named, and a reader for each job in them.

The formats, discovery and the rules are imported on first use, so that a first frame need not wait for them.
"""

import os
import stat
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from trainwatch_core.common.address import is_address, parse_address
from trainwatch_core.common.errors import TrainwatchError, reason_of
from trainwatch_core.sources.base import Source
from trainwatch_core.sources.pipe import Pipe
from trainwatch_core.sources.record import Record
from trainwatch_core.sources.sockets import Connection, Listener
from trainwatch_core.watch.context import SessionContext

if TYPE_CHECKING:
    from trainwatch_core.watch.job_reader import JobReader
    from trainwatch_core.watch.jobs_on_disk import JobsOnDisk


class OpenSources:
    def __init__(self, context: SessionContext) -> None:
        self.streams: dict[Source, JobReader] = {}
        self.pipes: list[Pipe] = []
        self.paths: list[Path] = []
        self.record: Record | None = None  # keeps what the streams deliver
        self._context = context

    def open(self, sources: Sequence[str], listen: Sequence[str], record: Path | None, stdin: int) -> None:
        if record and not (listen or any(source == "-" or is_address(source) for source in sources)):
            raise TrainwatchError("--record keeps what a socket or a pipe delivers, and none was named")
        if record and any(Path(source).resolve() == record.resolve() for source in sources):
            raise TrainwatchError(f"{record}: cannot be both followed and recorded to")
        self.record = Record(record) if record else None
        for address in listen:
            self.add_stream(Listener(parse_address(address), self.record), "run", is_json=True)
        for source in dict.fromkeys(sources):
            if source == "-":
                self._add_pipe(stdin, "stdin")
            elif is_address(source):
                connection = Connection(parse_address(source), self.record, once=not self._context.following)
                self.add_stream(connection, "run", is_json=True)
            else:
                self.add_path(Path(source))

    def add_stream(self, source: Source, name: str, is_json: bool = False) -> None:
        from trainwatch_core.formats.jsonl import JsonLines
        from trainwatch_core.inputs.log import LogInput
        from trainwatch_core.watch.job_reader import JobReader

        context = self._context
        self.streams[source] = job = JobReader(name, context)
        job.attach(LogInput(source, context.config.reading, context.following, JsonLines if is_json else None))

    def _add_pipe(self, descriptor: int, name: str) -> None:
        self.pipes.append(Pipe(descriptor, name, self.record))
        self.add_stream(self.pipes[-1], name)

    def add_path(self, path: Path) -> None:
        """A file, a folder, or either one that does not exist yet."""
        try:
            if stat.S_ISFIFO(path.stat().st_mode):  # as from <(ssh host tail -F run.jsonl)
                self._add_pipe(os.open(path, os.O_RDONLY), path.name)
                return
        except OSError as error:
            if not self._context.following:
                raise TrainwatchError(f"{path}: {reason_of(error)}") from error
        if path not in self.paths:
            self.paths.append(path)

    @cached_property
    def on_disk(self) -> "JobsOnDisk":
        from trainwatch_core.watch.jobs_on_disk import JobsOnDisk

        return JobsOnDisk(self._context, self.paths)

    @property
    def jobs(self) -> list["JobReader"]:
        return [*self.streams.values(), *self.on_disk.jobs]

    @property
    def is_settled(self) -> bool:
        """Whether all that they held at first has been read."""
        return all(job.is_settled for job in self.jobs)

    @property
    def share_loaded(self) -> float | None:
        """Of what they held at first. None once that is all of it."""
        if self.is_settled:
            return None
        shares = [reader.share_loaded for job in self.jobs for reader in job.readers]
        return sum(shares) / len(shares)

    @property
    def awaits_a_writer(self) -> bool:
        """Whether a pipe or a connection has yet to be closed at its other end."""
        return any(isinstance(source, Pipe | Connection) and not job.has_ended for source, job in self.streams.items())

    def notices(self) -> list[str]:
        found = [*self.on_disk.notices(), *(notice for job in self.jobs for notice in job.notices())]
        return [*found, self.record.notice] if self.record and self.record.notice else found

    def close(self) -> None:
        self.on_disk.close()
        while self.streams:
            self.streams.popitem()[1].close()

    def close_record(self) -> str | None:
        """Returns what went wrong, if the record is incomplete."""
        record, self.record = self.record, None
        if record is None:
            return None
        record.close()
        return record.notice
