"""One process's log, from its start event to its finish or crash, at every destination."""

import atexit
import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trainwatch_core.common.address import is_address, parse_address
from trainwatch_core.common.secrets import masked_text
from trainwatch_core.recording.complaints import Complaints
from trainwatch_core.recording.config import recordable
from trainwatch_core.recording.measurement import Fields, Measurement
from trainwatch_core.recording.ranks import current_place
from trainwatch_core.recording.rows import AwaitedLine, Row, encode
from trainwatch_core.recording.sinks import FileSink, Sink, SocketSink
from trainwatch_core.recording.termination import TERMINATION
from trainwatch_core.recording.writer import Line, Writer

FORMAT_VERSION = 1
DEFAULT_FILE = "run.jsonl"
_LONGEST_MESSAGE = 2000
# What schedulers send ahead of a pre-emption, as with `sbatch --signal`.
_NOTICE_SIGNALS = [getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2") if hasattr(signal, name)]

Destination = str | os.PathLike[str]


class Journal:
    def __init__(
        self,
        destinations: Sequence[Destination],
        total_steps: int | None,
        run: str | None,
        config: object = None,
        is_a_postscript: bool = False,
    ) -> None:
        """A postscript adds rows to a run that has ended, so it has no start event."""
        self.complaints = Complaints()
        self.place = current_place()
        self._pid: int | None = os.getpid()
        self._earlier_error = getattr(sys, "last_value", None)
        self._identity: Fields = {"rank": self.place.rank} if self.place.is_distributed else {}
        if run is not None:
            self._identity["run"] = str(run)
        self._length: Fields = {}
        with self.complaints.instead_of_raising("read total_steps"):
            if total_steps is not None and total_steps > 0:
                self._length["total_steps"] = int(total_steps)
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

    def row(self, step: Any, *mappings: Mapping[Any, Any]) -> Row:
        row = Row({"step": step, "time": round(time.time() * 1e4) / 1e4, **self._identity}, self.complaints)
        if type(step) is not int:
            row.fields.pop("step")
            row.put("step", step)
        for mapping in mappings:
            row.update(mapping)
        return row

    def write(self, row: Row, measurements: Sequence[Measurement] = ()) -> None:
        if row.tensors:
            from trainwatch_core.recording.tensors import Scalars, is_capturing_graph

            if is_capturing_graph():
                self.complaints.once("graph", "log() records nothing inside a CUDA graph: call it after the replay.")
                return
            measurements = [Scalars(row.tensors), *measurements]
        self._put(AwaitedLine(row.fields, list(measurements)) if measurements else encode(row.fields))

    def note(self, event: Fields) -> None:
        self._put(encode(event | self._identity))

    def close(self, error: BaseException | None = None) -> None:
        if not self.is_open:
            return
        self._pid = None
        atexit.unregister(self._close_at_exit)
        with self.complaints.instead_of_raising("finish the log"):
            losses = {"dropped": self.dropped} if self.dropped else {}
            self._put(encode({**_ending(error), "time": time.time(), **self._identity, **losses}))
        for writer in self._writers:
            writer.begin_closing()
        for writer in self._writers:
            writer.wait_until_closed()
        TERMINATION.forget(self.close)

    def _put(self, line: Line) -> None:
        for writer in self._writers:
            writer.put(line)

    def _start_event(self, config: object) -> Fields:
        event = {"event": "start", "trainwatch": FORMAT_VERSION, "time": time.time(), **self._length}
        event |= {"rank": self.place.rank, **self._identity}
        if self.place.is_distributed:
            event["world_size"] = self.place.world_size
        if config is not None and self.place.rank == 0:
            with self.complaints.instead_of_raising("read the config"):
                event["config"] = recordable(config)
        return event

    def _sink_for(self, destination: Destination, destinations: Sequence[Destination]) -> Sink:
        text = os.fspath(destination)
        if not is_address(text):
            return FileSink(self.place.own_file(Path(text).expanduser().absolute()))
        name = {} if "run" in self._identity else {"run": _default_name(destinations)}
        return SocketSink(parse_address(text), on_every_line=name, on_reconnecting=self._length)

    def _close_on_exit(self) -> None:
        atexit.register(self._close_at_exit)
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
        self.close(sys.exception() or uncaught)


def _default_name(destinations: Sequence[Destination]) -> str:
    files = [str(destination) for destination in destinations if not is_address(str(destination))]
    name = Path(next(iter(files + sys.argv), "")).stem
    return name if name and not name.startswith(("-", "__")) else "run"


def _ending(error: BaseException | None) -> Fields:
    is_exit = isinstance(error, SystemExit)
    status = error.code if isinstance(error, SystemExit) else None
    # After SIGTERM anything may fail, such as a data loader whose workers got the signal too.
    if TERMINATION.was_received(signal.SIGTERM) or status in _statuses_of(signal.SIGTERM):
        return _stopped("terminated")
    if is_exit and (TERMINATION.was_received(*_NOTICE_SIGNALS) or status in _statuses_of(*_NOTICE_SIGNALS)):
        return _stopped("terminated")
    if isinstance(error, KeyboardInterrupt) or (is_exit and status in (None, 0, *_statuses_of(signal.SIGINT))):
        return _stopped("interrupted")
    if error is None:
        return {"event": "finish"}
    message = f"{type(error).__name__}: {error}".removesuffix(": ")
    return {"event": "crash", "message": masked_text(message)[:_LONGEST_MESSAGE]}


def _stopped(message: str) -> Fields:
    return {"event": "finish", "message": message, "stopped": True}


def _statuses_of(*signals: int) -> list[int]:
    """How a shell reports a death by these signals, which handlers imitate: 143 for SIGTERM."""
    return [128 + number for number in signals]
