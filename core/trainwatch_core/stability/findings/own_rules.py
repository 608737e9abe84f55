"""The user's own rules, from `[[alert]]` in trainwatch.toml."""

from collections.abc import Iterator

from trainwatch_core import names
from trainwatch_core.common.arrays import Floats, Mask
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Effect, Finding
from trainwatch_core.stability.settings import OwnRule

_EFFECTS: dict[str, Effect] = {"info": "harmless", "warning": "real", "critical": "fatal"}  # the user is the judge
_CROSSED = Wording("{metric} is {value}, {side} your limit of {limit:g}, since {began}.")


def find(attempt: Attempt, rule: OwnRule, number: int) -> Iterator[Finding]:
    metric = names.find(rule.metric, attempt.run.series)
    logged = attempt.logged(metric)

    def is_outside(values: Floats) -> Mask:
        return (values > rule.above) | (values < rule.below)

    streaks = logged.episodes(logged.where(rule, lambda samples: is_outside(logged.values[samples])), rule.samples)
    for streak in logged.until_calm(streaks, lambda _, values: ~is_outside(values), rule.samples):
        value = float(logged.values[streak.raised])
        side, limit = ("above", rule.above) if value > rule.above else ("below", rule.below)
        evidence = _CROSSED.of(value=value, side=side, limit=limit)
        yield Finding("custom", metric, logged.span_of(streak), evidence, _EFFECTS[rule.severity], number=number)
