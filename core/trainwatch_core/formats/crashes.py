"""Recognises the end of a job in its console output."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from trainwatch_core.formats.batch import Event
from trainwatch_core.formats.failures import error_event
from trainwatch_core.formats.launchers import LsfReport, TorchrunSummary, launcher_report, slurm_notice
from trainwatch_core.formats.margins import TRACEBACK, Margins

# A line without any of these ends no job, unless it goes on with a report that an earlier line began.
CLUES = (
    *("Traceback (most", "Exception ignored", "--- Logging error", "KeyboardInterrupt", "^C", "ChildFailedError"),
    *("out of memory", "CUDA error", "NCCL error", "Error: ", "atchdog", "collective timeout", "Loss is "),
    *("Segmentation fault", "Bus error", "Illegal instruction", "Floating point exception", "Aborted", "Killed"),
    *("*** JOB", "*** STEP", "srun: error", "oom-kill", "oom_kill", "memory limit"),
    *("(exitcode", "return code", "terminated with code", "exited on signal", "xited with ", "exit code", "by signal"),
    *("PBS: job killed", "TERM_", "The output (if any)"),
    *("Exception in thread", "Error in atexit", "the above exception", "The above exception"),
    *("terminate called", "what():", ".cc:", ".cpp:", "*** Check failure", "*** SIG", "Fatal Python error"),
    *("LLVM ERROR", "double free", "free(): ", "malloc(): ", "corrupted ", "access fault", "Caught signal"),
)
_CLUE = re.compile("|".join(map(re.escape, CLUES)))

# Gaps in patterns are bounded, here and in failures.py, so that the cost stays linear in a line's length.
_SIGNAL = "Segmentation fault|Bus error|Illegal instruction|Floating point exception"
_FATAL = re.compile(
    r"(?:CUDA|HIP) out of memory|CUDA error: |NCCL error|nccl[A-Z]\w{1,40}Error: "
    r"|Watchdog caught collective operation timeout|watchdog got stuck for|dump signal due to a collective timeout"
    rf"|(?:{_SIGNAL})(?:$|: | +\((?:core dumped|\d+)\))|killed by signal: (?:{_SIGNAL}|Killed|Aborted)"
    rf"|line \d+: +\d+ (?:{_SIGNAL}|Aborted|Killed)\b|Aborted +\(core dumped\)|Loss is (?:nan|inf), stopping"
)
# The shell adds its word to whatever the job left on the line. In a sentence, the word before it would be plain.
_KILLED = re.compile(r"(?<![a-z]{2} )(?:OOM)?Killed(?:: 9)?$")
# How C++ runtimes, the C library and loggers at their fatal level (XLA, TensorFlow) announce an abort.
_ABORT = re.compile(
    r"terminate called (?:after|without|recursively)|what\(\):  |Fatal Python error: |LLVM ERROR: "
    r"|(?:F\d{4} [\d:. ]{8,50}|(?<=\d: )F )[\w./-]{1,200}\.(?:cc|cpp):\d+\] "
    r"|\*\*\* (?:Check failure stack trace|SIG(?:SEGV|ABRT|BUS|ILL|FPE)\b|Aborted at \d)"
    r"|double free or corruption|(?:free|malloc)\(\): (?:invalid|corrupted|double free|unaligned|memory corruption)"
    r"|corrupted (?:size vs|double-linked list)|Memory access fault by GPU|Caught signal (?:4|6|7|8|11) \("
)
_ERROR_NAME = re.compile(r"[\w.]*(?:Error|Exception|Interrupt|Exit)(?::|$)")
_ANY_CLASS_NAME = re.compile(r"(?:[A-Z]+[a-z]\w*|[A-Za-z_]\w*(?:\.\w+)+)(?::(?!\d)|$)")
_PROGRESS = re.compile(r"(?:Epoch|Step|Iter(?:ation)?|Batch|Loss|Train(?:ing)?|Eval\w*|Valid\w*|Warning|Info)(?::|$)")
_GROUP_MARGIN = "  | "  # of an ExceptionGroup's traceback

# What the line above a traceback says of it.
_Origin = Literal["main", "side_thread", "handled"]
_HANDLED = re.compile(r"Exception ignored|--- Logging error ---|Error in atexit")
_IN_A_THREAD = "Exception in thread "
_THREADS_FIRST_FRAME = ", in _bootstrap_inner"  # threads that fail together mix up their lines
_AS_A_WARNING = re.compile(r"\b[WIV]\d{4} \d\d:\d\d:\d\d")  # as torch.compile logs what it has given up on
CHAINED = re.compile(r"During handling of the above exception|The above exception was the direct cause")

# Before an error's words, these show that they are only quoted: a sample's label with text after it, or a sentence.
SAMPLE_LABEL = r"\b(?:sample|prompt|completion|response|generated|question|answer|prediction|assistant)"
_LABELLED = re.compile(SAMPLE_LABEL + r"""(?:[ _]text| \d{1,9})?['"]?[:=\]] {0,9}[^\d ]""", re.IGNORECASE)
_GRAMMAR_WORD = re.compile(r"(?<!\S)(?:the|an?|is|was|you|my|I|if|when|why|it)(?= )", re.IGNORECASE)
_GRAMMAR_WORDS_IN_A_SENTENCE = 2

# What an error may be glued to, as a progress bar leaves its line open.
_TQDM_BAR = re.compile(r".*\[\d[\d:]+(?:<[\d:?]+)?, +(?:\?|[\d.]+\w?) ?(?:\w+/s|s/\w+)[^\]]{0,2000}\] *")
_KERAS_BAR = re.compile(r".*\d/\d+ (?:━++|\[[=>.]+\] -).{0,100}?(?: - [\w/]+: (?:[\d.]+(?:e[-+]\d+)?|nan|inf))+ *")
_RANK_PREFIX = re.compile(r"\[rank(\d{1,9})\]: ?")
_CPP_LOG_PREFIX = re.compile(r"\[[EWF][^\]]{0,200}\.cpp:\d+\] (?:\[[^\]]{0,200}Rank (\d{1,9})\] )?")

_TRACEBACK_LINES = 2000  # how long a traceback may take to name its error
_AFTERMATH_LINES = 100  # how long ranks may go on losing each other after Slurm has stopped them


def has_clue(text: str) -> bool:
    return any(clue in text for clue in CLUES)


@dataclass
class _Traceback:
    """The open tracebacks of one rank, or of all the processes that print without a prefix."""

    last_line: int
    unanswered: int = 0
    origin: _Origin = "main"
    after_frame: bool = False


class CrashWatcher:
    """Reads lines, and names the event that a line completes."""

    def __init__(self) -> None:
        self._line = 0
        self._tracebacks: dict[int | None, _Traceback] = {}
        self._announced: dict[int | None, _Origin] = {}  # of each rank's next traceback
        self._last_origin: _Origin = "main"
        self._margins = Margins()
        self._lsf = LsfReport()
        self._summary: TorchrunSummary | None = None
        self._workers_stopped: Event | None = None  # torchrun's last word on a worker, if that was a stop
        self._notice: Event | None = None  # Slurm's, while its aftermath lasts
        self._notice_line = 0

    @property
    def is_mid_report(self) -> bool:
        """Whether the next line matters even without a clue."""
        return bool(self._tracebacks or self._summary or self._notice)

    def read(self, line: str, rank: int | None = None, prefix_width: int = 0) -> Event | None:
        """`prefix_width` is that of a launcher's prefix, where the caller knows one."""
        clued = _CLUE.search(line) is not None
        if not clued and not self.is_mid_report:
            return None
        self._advance()
        margin, rest = self._margins.split(line)
        if prefix := _RANK_PREFIX.search(margin):
            rank = int(prefix[1])
        line, rank = _unglued((rest if margin else line[prefix_width:]).rstrip(), rank)
        clued = clued and not _is_quoted(line)
        if TRACEBACK in line and _AS_A_WARNING.search(margin + line):
            self._announced[rank] = "handled"
        if self._summary and (event := self._summary.read(line)):
            return event
        if clued and (event := slurm_notice(line)):
            self._notice, self._notice_line = event if event.kind == "stop" else None, self._line
            return event
        event = self._read_report(line) if clued else None
        if not event and not (self._summary and line.startswith(" ")):
            event = self._read_error(line, rank, clued)
        return self._notice if self._notice and event and event.failure == "lost_peer" else event

    def _advance(self) -> None:
        self._line += 1
        if self._summary and self._summary.is_over:
            self._summary = None
        if self._line - self._notice_line > _AFTERMATH_LINES:
            self._notice = None
        if self._line % _TRACEBACK_LINES == 0:
            oldest = self._line - _TRACEBACK_LINES
            self._tracebacks = {rank: open_ for rank, open_ in self._tracebacks.items() if open_.last_line > oldest}

    def _read_report(self, line: str) -> Event | None:
        if "ChildFailedError" in line and _ERROR_NAME.match(line):
            self._tracebacks.pop(None, None)
            self._summary = TorchrunSummary()
            stop, self._workers_stopped = self._workers_stopped, None
            return replace(stop, certain=True) if stop else error_event(line.rstrip(":"))
        event = launcher_report(line) or self._lsf.read(line)
        if event and "(exitcode" in line:
            self._workers_stopped = event if event.kind == "stop" else None
        return event

    def _read_error(self, line: str, rank: int | None, clued: bool) -> Event | None:
        if TRACEBACK in line and "\\n" not in line:  # one with its line breaks escaped is inside a string
            self._open_traceback(rank, line.count(TRACEBACK))
            return None
        if clued and (origin := self._origin_announced_in(line)):
            self._announced[rank] = origin
            return None
        owner = rank if rank in self._tracebacks else None  # a prefix may be lost from a line that was glued
        if traceback := self._tracebacks.get(owner):
            line = line.removeprefix(_GROUP_MARGIN)
            if _THREADS_FIRST_FRAME in line and traceback.origin == "main":
                traceback.origin = self._last_origin = "side_thread"
            if _names_the_error(line, traceback):
                self._close_traceback(owner)
                return _error_of(traceback, line, rank)
            traceback.after_frame = line.startswith(" ")
            if traceback.after_frame:  # source code, which may quote any error
                traceback.last_line = self._line
                return None
        return _fatal_line(line, rank) if clued else None

    def _origin_announced_in(self, line: str) -> _Origin | None:
        if CHAINED.search(line):
            return self._last_origin
        if _IN_A_THREAD in line:
            return "side_thread"
        return "handled" if _HANDLED.search(line) else None

    def _open_traceback(self, rank: int | None, count: int) -> None:
        traceback = self._tracebacks.setdefault(rank, _Traceback(self._line))
        traceback.last_line = self._line
        traceback.unanswered += count
        traceback.origin = self._last_origin = self._announced.pop(rank, "main")

    def _close_traceback(self, rank: int | None) -> None:
        traceback = self._tracebacks[rank]
        traceback.unanswered -= 1
        traceback.after_frame = False
        if not traceback.unanswered:
            del self._tracebacks[rank]


def _error_of(traceback: _Traceback, line: str, rank: int | None) -> Event | None:
    event = error_event(line.rstrip(":"), certain=False, rank=rank)
    if traceback.origin == "side_thread" and event.kind == "crash":
        return replace(event, failure="side_thread")
    return event if traceback.origin == "main" else None


def _is_quoted(line: str) -> bool:
    clue = _CLUE.search(line)
    if not clue or _ERROR_NAME.match(line):
        return False
    grammar_words = _GRAMMAR_WORD.findall(line, 0, clue.start())
    return len(grammar_words) >= _GRAMMAR_WORDS_IN_A_SENTENCE or bool(_LABELLED.search(line, 0, clue.start() + 1))


def _names_the_error(line: str, traceback: _Traceback) -> bool:
    """Other ranks print in between, so a name that does not look like an error's must come straight after a frame."""
    if _ERROR_NAME.match(line):
        return True
    return traceback.after_frame and bool(_ANY_CLASS_NAME.match(line)) and not _PROGRESS.match(line)


def _unglued(line: str, rank: int | None) -> tuple[str, int | None]:
    """The line without the progress bar before it, and the rank of a prefix that the bar hid."""
    if bar := _TQDM_BAR.match(line) or _KERAS_BAR.match(line):
        line = line[bar.end() :]
    if prefix := _RANK_PREFIX.match(line):
        return line[prefix.end() :], int(prefix[1])
    return line, rank


def _fatal_line(line: str, rank: int | None) -> Event | None:
    if line.startswith(("KeyboardInterrupt", "^C")):
        return Event("stop", "interrupted")
    if abort := _ABORT.search(line):
        line = line[abort.start() :].removeprefix("what():")
    elif not _FATAL.search(line):
        killed = _KILLED.search(line)
        return killed and error_event(killed[0], certain=False, rank=rank)
    if prefix := _CPP_LOG_PREFIX.search(line):
        line = line[prefix.end() :]
        rank = int(prefix[1]) if rank is None and prefix[1] else rank
    return error_event(" ".join(line.split()), certain=False, rank=rank)
