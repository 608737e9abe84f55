"""The errors that ended a job, and those that it went on after."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from trainwatch_core.runs.events import Ending, first_failure
from trainwatch_core.runs.keys import attempt_of, first_key
from trainwatch_core.runs.run import Run
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Evidence, Wording, at_step
from trainwatch_core.stability.finding import Finding
from trainwatch_core.stability.known_errors import advice_on

# Whether the latest error ended the job: it did, it is too early to say, other output followed, or it did not.
Outcome = Literal["fatal", "pending", "unclear", "survived"]

_BUFFERED_ROWS = 200
_MEMORY_GROWTH = 1.15
_FEWEST_MEMORY_SAMPLES = 8

_CRASHED = Wording("Crashed {when}{where}: {error}")
_OUT_OF_MEMORY = Wording(
    _CRASHED.sentence, "Use a smaller batch with more accumulation, shorter sequences or gradient checkpointing."
)
_TIMED_OUT = Wording(
    _CRASHED.sentence, "The rank that timed out was waiting for another. Look for the one that printed no timeout."
)
_PENDING = Wording("An error was printed {when}, but the job may yet go on: {error}", "Look at the console.")
_UNCLEAR = Wording("An error was printed {when}, and no step follows: {error}", "Look at the console.")
_IN_A_THREAD = Wording("A background thread failed {when}, and no step follows: {error}", "Look at the console.")
_EARLIER_TRY = Wording("An earlier try ended {when}{where}: {error}", "Nothing, if its cause has been dealt with.")
_FEW_ROWS = Wording("Few rows follow an error {when}: {error}")
_WENT_ON = Wording("Went on after an error at {began}: {error}", "Nothing, if the script meant to handle it.")
_MEMORY_GREW = Wording(
    "{memory} had grown from {before} to {after} since {since:step}.",
    "Find what grows from step to step, such as a tensor kept with its graph. A smaller batch only delays this.",
)
_FELL_SILENT = Wording(
    "Rank {silent:count} had fallen silent.",
    "Look at rank {silent:count}: its node, its data loader and its last lines. The others only waited for it.",
)
_WENT_FIRST = Wording(
    "Rank {silent:count} went without a word.",
    "Look at rank {silent:count} and its node. The others only lost their connection to it.",
)


@dataclass(frozen=True)
class Crashes:
    past: tuple[Ending, ...] = ()  # training, or another job, came after them
    latest: Ending | None = None
    outcome: Outcome = "fatal"
    has_ended: bool = False


def find(run: Run, crashes: Crashes) -> list[Finding]:
    reports: dict[object, list[Ending]] = defaultdict(list)
    for ending in crashes.past:  # the ranks of one attempt die of one cause
        reports[ending if ending.writer is None else attempt_of(ending.key)].append(ending)
    findings = [_past(run, first_failure(endings), crashes.has_ended) for endings in reports.values()]
    if crashes.latest:
        findings.append(_latest(run, crashes.latest, crashes.outcome))
    return [replace(finding, number=number) for number, finding in enumerate(findings)]


def _fatal(run: Run, ending: Ending) -> Finding:
    failure, key = ending.event.failure, ending.key
    wordings = {"out_of_memory": _OUT_OF_MEMORY, "timeout": _TIMED_OUT}
    advice = advice_on(ending.event.message)
    wording = replace(_CRASHED, advice=advice) if advice else wordings.get(failure or "", _CRASHED)
    cause = _memory_growth(run, key) if failure == "out_of_memory" else None
    rank = _rank_of(run, ending)
    if failure == "timeout" and (silent := _silent_rank(run, ending)) is not None:
        cause, rank = _FELL_SILENT.of(silent=silent), silent
    if failure == "lost_peer":  # the rank that says so is not to blame
        rank = _silent_rank(run, ending)
        cause = None if rank is None else _WENT_FIRST.of(silent=rank)
    return Finding(
        *("crash", None, Span(key, key), _told(run, ending, wording), "fatal"),
        rank=rank,
        line=ending.line,
        is_old=ending.is_old,
        error=ending.event.message,
        causes=(cause,) if cause else (),
    )


def _rank_of(run: Run, ending: Ending) -> int | None:
    return ending.rank if len(run.ranks) > 1 else ending.event.rank


def _has_trained(run: Run, ending: Ending) -> bool:
    return bool(ending.key) or any(len(series) and series.keys.items[0] <= ending.key for series in run.series.values())


def _told(run: Run, ending: Ending, wording: Wording) -> Evidence:
    rank = _rank_of(run, ending)
    return wording.of(
        when=f"after {at_step(ending.key)}" if _has_trained(run, ending) else "before the first step",
        where="" if rank is None else f" on rank {rank}",
        error=ending.event.message or "no cause was logged",
    )


def _latest(run: Run, ending: Ending, outcome: Outcome) -> Finding:
    finding = _fatal(run, ending)
    if outcome == "fatal":
        return finding
    if outcome == "survived":
        return _survived(run, ending, ending.key)
    if ending.event.is_ambiguous:  # a tracker's word alone, and no error was printed
        return replace(finding, effect="real", evidence=ending.event.message, is_pending=outcome == "pending")
    unclear = _IN_A_THREAD if ending.event.failure == "side_thread" else _UNCLEAR
    wording = _PENDING if outcome == "pending" else unclear
    return replace(finding, effect="real", evidence=_told(run, ending, wording), is_pending=outcome == "pending")


def _past(run: Run, ending: Ending, has_ended: bool) -> Finding:
    loss = run.series.get(run.roles.loss or "")
    keys = loss.keys.items if loss else np.empty(0, np.int64)
    later = keys[np.searchsorted(keys, ending.key, "right") :]
    finding, ended = _fatal(run, ending), int(later[0]) if len(later) else ending.key
    has_restarted = len(later) and attempt_of(int(later[0])) != attempt_of(ending.key)
    span, is_printed = Span(ending.key, ending.key, ended), ending.writer is None
    if not is_printed and (ending.event.certain or has_restarted):  # the trainer itself logged its death
        return replace(finding, span=span)
    if has_restarted or (ending.event.certain and not len(later)):
        return replace(finding, span=span, effect="real", evidence=_told(run, ending, _EARLIER_TRY))
    if (ending.is_rarely_survived or ending.seems_uncaught) and len(later) < _BUFFERED_ROWS and not has_ended:
        # Python prints a traceback at once, but rows that wait in the buffer of its output only as it exits.
        return replace(finding, effect="real", evidence=_told(run, ending, _FEW_ROWS))
    return _survived(run, ending, ended)


def _survived(run: Run, ending: Ending, ended: int) -> Finding:
    span, evidence = Span(ending.key, ending.key, ended), _told(run, ending, _WENT_ON)
    return replace(_fatal(run, ending), span=span, evidence=evidence, effect="harmless", causes=())


def _memory_growth(run: Run, key: int) -> Evidence | None:
    memory = run.series.get(run.roles.memory or "")
    if not memory:
        return None
    start, stop = np.searchsorted(memory.keys.items, (first_key(attempt_of(key)), key + 1))
    if stop - start < _FEWEST_MEMORY_SAMPLES:
        return None
    tenths = np.array_split(memory.values.items[start:stop], min(10, stop - start))
    levels = [float(np.median(part)) for part in tenths]
    before, middle, after = levels[1], levels[len(levels) // 2], levels[-1]  # the first tenth fills caches
    if not (before < middle < after and after > _MEMORY_GROWTH * before):
        return None
    since = int(memory.keys.items[start + len(tenths[0])])
    return _MEMORY_GREW.of(memory=run.roles.memory or "", before=before, after=after, since=since)


def _silent_rank(run: Run, ending: Ending) -> int | None:
    """A collective fails on the ranks that reached it, so the cause is the one that says nothing."""
    waiting = ending.waiting_ranks | ({ending.rank} if ending.rank is not None else set())
    is_latest_attempt = attempt_of(ending.key) == attempt_of(run.last_key or 0)
    if is_latest_attempt and run.lone_laggard is not None and run.lone_laggard not in waiting:
        return run.lone_laggard
    silent = ({*run.ranks} if len(run.ranks) > 1 else set(range(max(waiting, default=0) + 1))) - waiting
    is_telling = len(run.ranks) > 1 or len(waiting) > 1
    return silent.pop() if len(silent) == 1 and is_telling else None
