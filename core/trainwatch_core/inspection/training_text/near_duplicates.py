"""Texts that share most of their pairs of neighbouring words, found through MinHash and locality-sensitive hashing."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rensa import RMinHash, RMinHashLSH

LEAST_SIMILARITY = 0.7  # Jaccard's
MOST_INDEXED = 100_000  # texts, of about 2 kB each
_PERMUTATIONS, _BANDS, _SEED = 128, 32, 0
_LEAST_PAIRS = 8  # in a shorter text, one other word makes another question
_MOST_WORDS = 2_000
_BOILERPLATE_SHARE, _BOILERPLATE_TEXTS = 0.05, 8


def boilerplate_in(texts: Sequence[list[str]]) -> set[str]:
    """The pairs that many texts have, such as an instruction above each question. They make no two alike."""
    counts = Counter(pair for words in texts for pair in _pairs(words))
    least = max(_BOILERPLATE_TEXTS, _BOILERPLATE_SHARE * len(texts))
    return {pair for pair, count in counts.items() if count >= least}


def _pairs(words: list[str]) -> set[str]:
    return set(map(" ".join, itertools.pairwise(words[:_MOST_WORDS])))


class SimilarTexts:
    """Each text comes as its row, its words, and a hash of the images that it is about."""

    def __init__(self, boilerplate: set[str]) -> None:
        self._boilerplate = boilerplate
        self._index = RMinHashLSH(LEAST_SIMILARITY, _PERMUTATIONS, _BANDS)
        self._indexed: dict[int, tuple[Any, int]] = {}

    def add(self, texts: Iterable[tuple[int, list[str], int]]) -> None:
        for row, sketch, media in self._sketches(texts):
            self._index.insert(row, sketch)
            self._indexed[row] = sketch, media

    def matches(self, texts: Iterable[tuple[int, list[str], int]]) -> Iterator[tuple[int, int, float]]:
        """A row of these, one that was added, and their estimated similarity."""
        for row, sketch, media in self._sketches(texts):
            for other in self._index.query(sketch):
                its_sketch, its_media = self._indexed[other]
                if its_media == media and (similarity := sketch.jaccard(its_sketch)) >= LEAST_SIMILARITY:
                    yield row, other, similarity

    def _sketches(self, texts: Iterable[tuple[int, list[str], int]]) -> Iterator[tuple[int, Any, int]]:
        for row, words, media in texts:
            pairs = _pairs(words) - self._boilerplate
            if len(pairs) >= _LEAST_PAIRS:
                sketch = RMinHash(_PERMUTATIONS, _SEED)
                sketch.update(list(pairs))
                yield row, sketch, media
