"""One process's log, from its start event to its finish or crash, at every destination."""

import atexit
import os
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trainwatch_core.common.address import is_address, parse_address
from trainwatch_core.recording.complaints import Complaints
from trainwatch_core.recording.config import recordable
from trainwatch_core.recording.endings import EXIT_CALLS, LoggedSteps, ending_event, is_clean_exit, was_told_to_stop
from trainwatch_core.recording.measurement import Fields, Measurement
from trainwatch_core.recording.ranks import current_rank
from trainwatch_core.recording.rows import AwaitedLine, LogRow, encode
from trainwatch_core.recording.sinks import FileSink, Sink, SocketSink
from trainwatch_core.recording.termination import TERMINATION
from trainwatch_core.recording.writer import Line, Writer

FORMAT_VERSION = 1
DEFAULT_FILE = "run.jsonl"

Destination = str | os.PathLike[str]


class Journal:
    def __init__(
        self,
        destinations: Sequence[Destination],
        total_steps: int | None,
        run: str | None,
        config: object = None,
        is_a_postscript: bool = False,
        is_told_of_finish: bool = False,
    ) -> None:
        """A postscript adds rows to a run that has ended, so it has no start event.

        `is_told_of_finish` says that a framework reports every finish, so that the end of Python is never one.
        """
        self.complaints = Complaints()
        self.process = current_rank()
        self._pid: int | None = os.getpid()
        self._earlier_error = getattr(sys, "last_value", None)
        self._is_told_of_finish = is_told_of_finish
        self._steps = LoggedSteps()
        self._identity: Fields = {"rank": self.process.rank} if self.process.is_distributed else {}
        if run is not None:
            self._identity["run"] = str(run)
        self._length: Fields = {}
        with self.complaints.instead_of_raising("read total_steps"):
            if total_steps is not None and total_steps > 0:
                self._length["total_steps"] = int(total_steps)
        self.file: Path | None = None  # the first among the destinations, as rank 0 has it
        self._writers: list[Writer] = []
        start = b"" if is_a_postscript else encode(self._start_event(config))
        for destination in destinations:
            with self.complaints.instead_of_raising(f"open {destination}"):
                self._writers.append(Writer(self._sink_for(destination, destinations), start, self.complaints))
        self._close_on_exit()

    @property
    def is_open(self) -> bool:
        """False in a forked child too: it has no writer threads, and the log is its parent's."""
        return self._pid == os.getpid()

    @property
    def dropped(self) -> int:
        return sum(writer.dropped for writer in self._writers)

    def row(self, step: Any, *mappings: Mapping[Any, Any]) -> LogRow:
        row = LogRow({"step": step, "time": round(time.time() * 1e4) / 1e4, **self._identity}, self.complaints)
        if type(step) is not int:
            row.fields.pop("step")
            row.put("step", step)
        for mapping in mappings:
            row.update(mapping)
        return row

    def write(self, row: LogRow, measurements: Sequence[Measurement] = ()) -> None:
        self._steps.add(row.fields.get("step"))
        EXIT_CALLS.latest = None  # it was caught, as training goes on
        if row.tensors:
            from trainwatch_core.recording.tensors import Scalars, is_capturing_graph

            if is_capturing_graph():
                self.complaints.once("graph", "log() records nothing inside a CUDA graph: call it after the replay.")
                return
            measurements = [Scalars(row.tensors), *measurements]
        self._put(AwaitedLine(row.fields, list(measurements)) if measurements else encode(row.fields))

    def note(self, event: Fields) -> None:
        self._put(encode(event | self._identity))

    def close(self, error: BaseException | None = None, has_ending: bool = True) -> None:
        """With no ending, the log says neither that the run finished nor that it failed."""
        if not self.is_open:
            return
        self._pid = None
        atexit.unregister(self._close_at_exit)
        EXIT_CALLS.forget()
        if has_ending:
            with self.complaints.instead_of_raising("finish the log"):
                losses = {"dropped": self.dropped} if self.dropped else {}
                self._put(encode({**ending_event(error), "time": time.time(), **self._identity, **losses}))
        for writer in self._writers:
            writer.begin_closing()
        for writer in self._writers:
            writer.wait_until_closed()
        TERMINATION.forget(self.close)

    def _may_have_finished(self) -> bool:
        total = self._length.get("total_steps")
        return not self._is_told_of_finish and (total is None or not self._steps.is_short_of(total))

    def _put(self, line: Line) -> None:
        for writer in self._writers:
            writer.put(line)

    def _start_event(self, config: object) -> Fields:
        event = {"event": "start", "trainwatch": FORMAT_VERSION, "time": time.time(), **self._length}
        event |= {"rank": self.process.rank, **self._identity}
        event |= {"host": socket.gethostname(), "pid": os.getpid()}  # the file is not held open, so nothing else tells
        if self.process.is_distributed:
            event["world_size"] = self.process.world_size
        if config is not None and self.process.rank == 0:
            with self.complaints.instead_of_raising("read the config"):
                event["config"] = recordable(config)
        return event

    def _sink_for(self, destination: Destination, destinations: Sequence[Destination]) -> Sink:
        text = os.fspath(destination)
        if not is_address(text):
            path = Path(text).expanduser().absolute()
            self.file = self.file or (None if path.is_char_device() else path)
            return FileSink(self.process.own_file(path))
        name = {} if "run" in self._identity else {"run": _default_name(destinations)}
        return SocketSink(parse_address(text), on_every_line=name, on_reconnecting=self._length)

    def _close_on_exit(self) -> None:
        atexit.register(self._close_at_exit)
        EXIT_CALLS.watch()
        with self.complaints.instead_of_raising("watch for SIGTERM"):
            TERMINATION.watch(self.close)
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing is not None and multiprocessing.parent_process() is not None:
            from multiprocessing.util import Finalize

            Finalize(None, self._close_at_exit, exitpriority=0)  # its forked children skip atexit

    def _close_at_exit(self) -> None:
        uncaught = getattr(sys, "last_value", None)
        if uncaught is self._earlier_error or hasattr(sys, "ps1"):  # at a prompt, an error ends nothing
            uncaught = None
        error = sys.exception() or uncaught or EXIT_CALLS.latest
        if self._may_have_finished():
            self.close(None if is_clean_exit(error) else error)
        else:
            self.close(error, has_ending=error is not None or was_told_to_stop())


def _default_name(destinations: Sequence[Destination]) -> str:
    files = [str(destination) for destination in destinations if not is_address(str(destination))]
    name = Path(next(iter(files + sys.argv), "")).stem
    return name if name and not name.startswith(("-", "__")) else "run"
