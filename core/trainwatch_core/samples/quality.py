"""Figures on the completions of one step. They hold none of its text."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from trainwatch_core.samples.items import TextSample

_MOST_SAMPLES = 128
_SHORTEST_LOOP, _ENDING = 60, 1_000  # bytes
# Prose packs to about half of its size, and code or sums to a quarter. Any stream costs a few bytes more.
_PACKED_SHARE, _PACKING_COST = 0.1, 18
_LONG_TEXT = 40  # characters; shorter answers, such as a number, are often rightly the same


@dataclass(frozen=True)
class TextQuality:
    repeating_share: float
    commonest: int  # a checksum of the commonest completion
    commonest_share: float
    is_commonest_long: bool
    prompts: frozenset[int]  # their checksums
    identical_share: float  # of the groups, those whose completions are all one long text


def quality_of(samples: Sequence[TextSample]) -> TextQuality | None:
    """None if there are no completions."""
    groups: dict[str, list[str]] = defaultdict(list)
    for sample in samples[:_MOST_SAMPLES]:
        if sample.completion_turns or sample.prompt_turns:
            groups[sample.prompt].append(sample.completion.strip())
    texts = [text for group in groups.values() for text in group]
    if not texts:
        return None
    [(commonest, count)] = Counter(texts).most_common(1)
    several = [group for group in groups.values() if len(group) > 1]
    identical = sum(len(set(group)) == 1 and len(group[0]) >= _LONG_TEXT for group in several)
    return TextQuality(
        repeating_share=sum(map(repeats_itself, texts)) / len(texts),
        commonest=hash(commonest),
        commonest_share=count / len(texts),
        is_commonest_long=len(commonest) >= _LONG_TEXT,
        prompts=frozenset(map(hash, groups)),
        identical_share=identical / len(several) if several else 0.0,
    )


def repeats_itself(text: str) -> bool:
    """Whether it ends in a loop. Compression finds one in any script, and though a few tokens differ."""
    ending = text[-_ENDING:].encode(errors="replace")
    packed = zlib.compress(ending, wbits=-zlib.MAX_WBITS)
    return len(ending) >= _SHORTEST_LOOP and len(packed) < _PACKING_COST + _PACKED_SHARE * len(ending)
