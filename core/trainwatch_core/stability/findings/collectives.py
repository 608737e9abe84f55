"""Ranks that were not in the same collective. Where the job has crashed, that is the crash's cause."""

from dataclasses import replace

from trainwatch_core.common.text import ranks_named, sentence
from trainwatch_core.processes.collectives import Mismatch
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_MISMATCH = Wording(
    "{summary}",
    "Find what {who} did differently: a branch that only some ranks take, a batch more or less, or a wait of its own.",
)


def with_mismatch(crashes: list[Finding], mismatch: Mismatch | None, key: int) -> list[Finding]:
    if mismatch is None:
        return crashes
    who = ranks_named(mismatch.suspects) if mismatch.suspects else "each rank"
    evidence = _MISMATCH.of(summary=sentence(mismatch.summary), who=who)
    rank = mismatch.suspects[0] if len(mismatch.suspects) == 1 else None
    if not crashes or crashes[-1].span.ended is not None:
        return [*crashes, Finding("collective_mismatch", None, Span(key, key), evidence, rank=rank)]
    latest = crashes[-1]
    return [*crashes[:-1], replace(latest, causes=(evidence,), rank=latest.rank if rank is None else rank)]
