"""The tokens of a data set, and what each limit on a row's length would cut."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.tables.profile import NumberSummary
from trainwatch_core.inspection.tables.row_tally import RowTally
from trainwatch_core.inspection.tables.table import TableReport, TokenTotals, Truncation

Integers = NDArray[np.int64]
_USUAL_LIMITS = [2**power for power in range(3, 25)]
_LIMITS_SHOWN = 5
_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class TokenSpans:
    """The sequences of some rows, and the stretches in them that are trained on."""

    rows: Integers
    lengths: Integers  # a line for each row, with a sequence for each of its sides
    owners: Integers  # for each stretch, its sequence's place in the flattened `lengths`
    starts: Integers
    ends: Integers


class TokenCounts:
    def __init__(self, max_tokens: int | None) -> None:
        self._max_tokens = max_tokens
        self.lengths = NumberSummary()
        self._total = self._supervised = 0
        limits = sorted({*_USUAL_LIMITS, *filter(None, [max_tokens])})
        self._cut = {limit: RowTally() for limit in limits}
        self._lost_reply = {limit: RowTally() for limit in limits}
        self._lost_supervised = dict.fromkeys(limits, 0)

    def add(self, spans: TokenSpans) -> None:
        longest = spans.lengths.max(axis=1)
        self.lengths.add(longest)
        self._total += int(spans.lengths.sum())
        self._supervised += int((spans.ends - spans.starts).sum())
        first_trained = np.full(spans.lengths.size, _NEVER)
        np.minimum.at(first_trained, spans.owners, spans.starts)
        first_trained[first_trained == _NEVER] = 0  # there is no reply to lose
        reply_begins = first_trained.reshape(spans.lengths.shape).max(axis=1)
        for limit in self._cut:
            if limit < longest.max(initial=0):
                self._cut[limit].add(spans.rows[longest > limit])
                self._lost_reply[limit].add(spans.rows[reply_begins >= limit])
                self._lost_supervised[limit] += int((spans.ends - np.clip(limit, spans.starts, spans.ends)).sum())

    def _at(self, limit: int) -> Truncation:
        return Truncation(limit, self._cut[limit].count, self._lost_reply[limit].count)

    def applied_to(self, report: TableReport, template: str | None) -> TableReport:
        limit = self._max_tokens
        if limit:
            report = replace(
                report, truncation=self._at(limit), checked=(*report.checked, f"a cut at {limit:,} tokens")
            )
        else:
            report = replace(report, not_checked=(*report.not_checked, "what would be cut (no --max-tokens)"))
        return replace(
            report,
            problems=(*report.problems, *self._problems(report.path.name)),
            lengths=self.lengths.distribution("lengths", "tokens"),
            tokens=self._totals(template),
        )

    def _totals(self, template: str | None) -> TokenTotals:
        """With the limits worth a thought: a few from below the median, the first that cuts nothing, and the user's."""
        cutting = sum(self._cut[limit].count > 0 for limit in _USUAL_LIMITS)
        cutting_most = sum(2 * self._cut[limit].count > self.lengths.count for limit in _USUAL_LIMITS)
        useful = _USUAL_LIMITS[max(0, cutting_most - 2) : cutting + 1]
        shown = {*useful[:_LIMITS_SHOWN], useful[-1], *filter(None, [self._max_tokens])}
        limits = tuple((self._at(limit), self._lost_supervised[limit]) for limit in sorted(shown))
        return TokenTotals(self._total, self._supervised, template, limits)

    def _problems(self, subject: str) -> Iterator[Problem]:
        if not (limit := self._max_tokens):
            return
        cut, lost = self._cut[limit], self._lost_reply[limit]
        if cut.count:
            yield cut.problem("cut_rows", subject, f"has {cut.in_words} that would be cut at {limit:,} tokens")
        if lost.count:
            message = f"has {lost.in_words} whose whole reply would be lost at {limit:,} tokens"
            yield lost.problem("lost_reply", subject, message)
