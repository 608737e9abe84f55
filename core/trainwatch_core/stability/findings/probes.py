"""What the Recorder's probes show of a layer, against that layer's own past."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trainwatch_core import names
from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import FEWEST_SAMPLES
from trainwatch_core.stability.describe.samples import Episode, Samples
from trainwatch_core.stability.describe.windows import centre, centres, windows_before
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_RECENT_SAMPLES, _FEWEST_RECENT = 16, 12
_CALM_SAMPLES = 5


class _LayerRule(NamedTuple):
    kind: str
    family: str
    sentence: str
    is_wrong: Callable[[Floats, Floats], Mask]  # given the values, and what is normal for each
    in_a_row: int
    against_recent: bool = False  # for what grows in healthy training too, so that only a sudden change tells
    from_sample: int = FEWEST_SAMPLES


_UPDATES = "A step now moves the weights of {layer} by {after} of their size, up from {before}, since {began}."
_RULES = (
    _LayerRule(
        "attention_collapse",
        "attention_logit",
        "The largest attention logit of {layer} was {before} at {then:step}, and {after} at {now:step}.",
        lambda logits, normal: logits > np.maximum(100, 10 * normal),
        in_a_row=3,
    ),
    _LayerRule(
        "attention_collapse",
        "attention_entropy",
        "The attention entropy of {layer} was {before} at {then:step}, and {after} at {now:step}.",
        lambda entropies, normal: entropies < np.minimum(0.3, normal / 4),
        in_a_row=5,
    ),
    _LayerRule(
        "activation_growth",
        "activation",
        "The output of {layer} has grown from {before} to {after}, since {began}.",
        lambda sizes, normal: (normal > 0) & (sizes > 50 * normal),
        in_a_row=2,
        against_recent=True,
        from_sample=_FEWEST_RECENT,
    ),
    _LayerRule(
        "large_updates",
        "update_ratio",
        _UPDATES,
        lambda ratios, normal: (normal > 0) & (ratios > np.maximum(0.05, 10 * normal)),
        in_a_row=2,
        against_recent=True,
        from_sample=_FEWEST_RECENT,
    ),
    # Weights that are rewritten every ten steps keep nothing, however slowly it came to that. But beside weights that
    # start at zero, as LoRA's do, the first updates are all huge.
    _LayerRule(
        "large_updates",
        "update_ratio",
        _UPDATES,
        lambda ratios, normal: ratios > np.maximum(0.1, normal),
        in_a_row=3,
        from_sample=2 * FEWEST_SAMPLES,
    ),
)
PROBE_KINDS = tuple(dict.fromkeys(rule.kind for rule in _RULES))


def find(attempt: Attempt) -> list[Finding]:
    """The layer that went first speaks for those that follow it, until the last of them is calm."""
    found = [
        finding
        for metric in attempt.run.series
        for rule in _RULES
        if rule.family == names.classify(metric).family
        for finding in _of_layer(attempt.logged(metric), metric, rule)
    ]
    merged: list[Finding] = []
    latest: dict[str, int] = {}
    for finding in sorted(found, key=lambda finding: (finding.span.raised, finding.span.began)):
        place = latest.get(finding.kind)
        if place is None or ((ended := merged[place].span.ended) is not None and ended < finding.span.began):
            latest[finding.kind] = len(merged)
            merged.append(finding)
        elif ended is not None:
            span = merged[place].span._replace(ended=finding.span.ended and max(ended, finding.span.ended))
            merged[place] = replace(merged[place], span=span)
    return merged


def _of_layer(logged: Samples, metric: str, rule: _LayerRule) -> Iterator[Finding]:
    def normal(samples: Ints) -> Floats:
        """By default the layer's first samples: a pretrained layer may be sharp by nature."""
        if not rule.against_recent:
            return np.full(len(samples), centre(logged.values[:FEWEST_SAMPLES]))
        ends = np.maximum(samples - rule.in_a_row + 1, 1)
        return centres(windows_before(logged.values, ends, ends, _RECENT_SAMPLES))

    def is_wrong(samples: Ints) -> Mask:
        values = logged.values[samples]
        return (samples >= rule.from_sample) & np.isfinite(values) & rule.is_wrong(values, normal(samples))

    def is_calm(streak: Episode, values: Floats) -> Mask:
        return np.isfinite(values) & ~rule.is_wrong(values, normal(np.array([streak.first])))

    layer = names.classify(metric).layer or ""
    for streak in logged.until_calm(
        logged.episodes(logged.where(rule, is_wrong), rule.in_a_row), is_calm, _CALM_SAMPLES
    ):
        before, after = float(normal(np.array([streak.first]))[0]), float(logged.values[streak.raised])
        # A median may be a value that was never logged, so the first sample that is like it is quoted.
        typical = int(np.nanargmin(np.abs(logged.values[:FEWEST_SAMPLES] - before))) if np.isfinite(before) else 0
        evidence = Wording(rule.sentence).of(
            layer=names.short_layer(layer),
            before=before if rule.against_recent else float(logged.values[typical]),
            after=after,
            then=logged.key(typical),
            now=logged.key(streak.raised),
        )
        yield Finding(rule.kind, metric, logged.span_of(streak), evidence, layer=layer)
