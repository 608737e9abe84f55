"""A job that makes no progress, as its stacks show it: at work on something else, standing still, or hung."""

from trainwatch_core.common.text import duration, sentence
from trainwatch_core.processes.record import Stall
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Evidence, Wording, at_step
from trainwatch_core.stability.finding import Finding

_HUNG = Wording("Hung {when}: no stack has moved for {seconds}.")
_NO_PROGRESS = Wording("No progress for over {seconds}, {when}.")
_SUSPECTS = Wording("{stacks}", "Look at that line. The other ranks only wait.")
_STILL = Wording("{stacks}", "See what that line waits for.")
_AT_WORK = Wording("{stacks}", "Nothing, if that is meant to take this long.")
_NO_STACKS = Wording("Its stacks cannot be read, so a hang cannot be told from slow work: {problem}.")


def find(stall: Stall, last_key: int | None, patience: float) -> Finding:
    """`patience` is how long it has lasted at the least."""
    key, stacks = last_key or 0, stall.stacks
    when = "before the first step" if last_key is None else f"after {at_step(key)}"
    seconds = duration(stall.still_seconds if stall.is_hang else patience)
    return Finding(
        "hang" if stall.is_hang else "stall",
        None,
        Span(key, key),
        (_HUNG if stall.is_hang else _NO_PROGRESS).of(when=when, seconds=seconds),
        "fatal" if stall.is_hang else "real",
        rank=stacks.suspects[0] if len(stacks.suspects) == 1 else None,
        causes=(_what_it_does(stall),),
        stacks=stacks if stacks.groups else None,
    )


def _what_it_does(stall: Stall) -> Evidence:
    stacks = stall.stacks
    if stacks.problem:
        return _NO_STACKS.of(problem=stacks.problem)
    wording = _AT_WORK if not stall.still_seconds else _SUSPECTS if stacks.suspects else _STILL
    return wording.of(stacks=sentence(stacks.summary))
