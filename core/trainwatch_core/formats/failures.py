"""What an error message says about how a job ended, whether a console or the Recorder reports it."""

import re

from trainwatch_core.common.secrets import masked_text
from trainwatch_core.formats.batch import Event, Failure

MESSAGE_CHARACTERS = 300

# The first match wins. An NCCL timeout also aborts the communicator, and Slurm's "Out Of Memory" is a launcher's line.
_FAILURES: dict[Failure, str] = {
    "out_of_memory": (
        r"(?i:out of memory)|MemoryError|ResourceExhaustedError|RESOURCE_EXHAUSTED|_STATUS_ALLOC_FAILED"
        r"|can't allocate memory|oom[-_]kill|exceeded (?:job |virtual )?memory limit"
        r"|std::bad_alloc|OOMKilled|TERM_MEMLIMIT|TERM_SWAP|job killed: [pv]{0,2}mem\b"
    ),
    "timeout": (
        r"Watchdog caught collective|due to a collective timeout|watchdog got stuck"
        r"|Timed out waiting \d+ms for|monitoredBarrier|RendezvousTimeoutError"
        r"|Dist\w{1,40}Error: .{0,500}(?i:time ?d? ?out)"
    ),
    "lost_peer": (
        r"Connection closed by peer|(?:gloo|NCCL|nccl).{0,500}(?:Connection reset|Broken pipe|closed by remote peer)"
        r"|ncclRemoteError|remote process exit|NCCL communicator was aborted"
        r"|DistNetworkError|RendezvousConnectionError"
    ),
    "launcher_report": (
        r"ChildFailedError|Process(?:Exited|Raised)Exception|CalledProcessError: Command '\['[^']*python"
        r"|^(?:srun|torchrun|DeepSpeed|Lightning|mpirun): |^Slurm: task failure|^LSF: exit|^The command ended"
        r"|^terminate called after throwing"  # the line below it has the error
    ),
}
_PATTERNS = {failure: re.compile(pattern) for failure, pattern in _FAILURES.items()}

# A shell reports death by a signal as 128 plus its number, and Python as the number's negative.
_EXIT_CODE = r"(?:SystemExit:|\b(?:exit ?code|exit status|return code|with code):?(?: =)?) "
_INTERRUPTED = re.compile(
    rf"^[\w.]*KeyboardInterrupt\b|SignalException.{{0,200}}signal: 2\b|{_EXIT_CODE}(?:130|-2)\b"
    r"|(?i:signal).{0,5}SIGINT\b|^srun: .*: Interrupt$"
)
_TERMINATED = re.compile(
    rf"^[\w.]*(?:SignalException|SIGTERMException)\b|{_EXIT_CODE}(?:143|-15)\b|(?i:signal).{{0,5}}SIGTERM\b"
    r"|killed by signal: Terminated|^srun: .*: Terminated$"
)


def failure_of(message: str) -> Failure | None:
    return next((failure for failure, pattern in _PATTERNS.items() if pattern.search(message)), None)


def error_event(message: str, certain: bool = True, rank: int | None = None) -> Event:
    """A stop if the error only says that somebody asked the job to end, and otherwise a crash."""
    if _INTERRUPTED.search(message):
        return Event("stop", "interrupted", rank=rank)
    if _TERMINATED.search(message):
        return Event("stop", "terminated", certain=certain, rank=rank)
    shown = masked_text(message)[:MESSAGE_CHARACTERS]
    return Event("crash", shown, certain=certain, rank=rank, failure=failure_of(message))
