"""The collective at which each rank stood when a job timed out, and the ranks that were not with the others."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from trainwatch_core.common.text import ranks_named
from trainwatch_core.processes.frames import Frame

_TIMEOUT = re.compile(r"Rank (\d{1,9})\] Watchdog caught collective operation timeout: \w+\(SeqNum=(\d+), OpType=(\w+)")
_GLOBAL_RANK = re.compile(r"\[rank(\d{1,9})\]")  # the other is the rank within its group
_GROUPS_NAMED = 3


@dataclass(frozen=True)
class Collective:
    rank: int
    number: int  # counts up alike on all the ranks of a process group
    operation: str
    is_pending: bool = True  # otherwise it is the last that the rank completed
    group: str = ""
    caller: Frame | None = None


@dataclass(frozen=True)
class Mismatch:
    summary: str
    suspects: tuple[int, ...]  # none where it is one rank's word against another's
    is_stuck: bool  # some rank still waited, or they differ in what should be the same collective


def in_timeout_line(line: str) -> Collective | None:
    if not (found := _TIMEOUT.search(line)):
        return None
    prefix = _GLOBAL_RANK.search(line, 0, found.start())
    return Collective(int((prefix or found)[1]), int(found[2]), found[3])


def mismatch_among(collectives: Iterable[Collective]) -> Mismatch | None:
    """In the process group in which most ranks wait. None if its ranks agree."""
    by_group: dict[str, dict[int, Collective]] = defaultdict(dict)
    for collective in collectives:
        by_group[collective.group].setdefault(collective.rank, collective)
    groups = sorted(by_group.values(), key=lambda ranks: -sum(each.is_pending for each in ranks.values()))
    return next(filter(None, (_mismatch_in(list(ranks.values())) for ranks in groups)), None)


def _mismatch_in(collectives: list[Collective]) -> Mismatch | None:
    alike: dict[tuple[int, str], list[Collective]] = defaultdict(list)
    for collective in sorted(collectives, key=lambda each: each.rank):
        alike[collective.number, collective.operation].append(collective)
    if len(alike) < 2:
        return None
    furthest = max(each.number for each in collectives)
    absent = [same for same in alike.values() if same[0].number < furthest and not same[0].is_pending]
    usual, count = Counter((each.number, each.operation) for each in collectives).most_common(1)[0]
    has_majority = 2 * count > len(collectives)
    odd = absent or [same for place, same in alike.items() if has_majority and place != usual]
    ordered = [*odd, *(same for same in alike.values() if same not in odd)]
    summary = "; ".join(_clause(same, same in absent, same in odd) for same in ordered[:_GROUPS_NAMED])
    suspects = tuple(sorted(each.rank for same in odd for each in same))
    is_stuck = any(each.is_pending for each in collectives) or len({number for number, _ in alike}) < len(alike)
    return Mismatch(summary, suspects, is_stuck)


def _clause(same: list[Collective], is_absent: bool, is_odd: bool) -> str:
    first, who = same[0], ranks_named(each.rank for each in same)
    if is_absent:
        return f"{who} got no further than collective {first.number}"
    place = f", from {first.caller}" if first.caller else ""
    other = "another collective, " if is_odd else ""
    return f"{who} {'was' if len(same) == 1 else 'were'} in {other}{first.operation} (number {first.number}{place})"
