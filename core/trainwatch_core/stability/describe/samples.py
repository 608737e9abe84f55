"""The samples of one metric, and the places in them at which something holds."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar, cast

import numpy as np

from trainwatch_core.common.arrays import Floats, Growing, Ints, Mask
from trainwatch_core.runs.keys import step_of

MOST_EPISODES = 500  # of one rule in one attempt; past it, the first half and the latest are kept
_SLICE = 1 << 16  # samples that are worked on at once, which bounds memory
_FIRST_SLICE = 256
_REVIEWS = np.unique(np.geomspace(7, 1e12, 270).astype(np.int64))  # each is a tenth later than the one before
_RARE_AMONG, _RARE_ODDS = 256, 1e-6

Result = TypeVar("Result")


class Episode(NamedTuple):
    """Indices of samples."""

    first: int
    raised: int  # at which there was enough of it
    stop: int  # the first sample after it
    is_over: bool


class Span(NamedTuple):
    """Keys (see runs.keys)."""

    began: int
    raised: int
    ended: int | None = None


class Samples:
    """They only grow, so whatever has been worked out of them stays true, and is worked out once."""

    def __init__(self) -> None:
        self.keys: Ints = np.empty(0, np.int64)
        self.values: Floats = np.empty(0)
        self._hits: dict[Hashable, tuple[int, Growing[np.int64]]] = {}
        self._results: dict[Hashable, object] = {}
        self._reviewed: dict[Hashable, int] = {}

    def __len__(self) -> int:
        return len(self.values)

    def grow_to(self, keys: Ints, values: Floats) -> None:
        """All the samples so far."""
        self.keys, self.values = keys, values

    def key(self, sample: int) -> int:
        return int(self.keys[sample])

    def span_of(self, episode: Episode) -> Span:
        return Span(
            self.key(episode.first), self.key(episode.raised), self.key(episode.stop) if episode.is_over else None
        )

    def steps_between(self, first: int, last: int) -> int:
        return step_of(self.key(last)) - step_of(self.key(first))

    def count_before(self, key: int) -> int:
        return int(self.keys.searchsorted(key))

    def before(self, key: int, most: int) -> Floats:
        """The last values strictly before `key`. One at `key` itself may not have been read yet."""
        stop = self.count_before(key)
        return self.values[max(0, stop - most) : stop]

    def where(self, name: Hashable, test: Callable[[Ints], Mask]) -> Ints:
        """The samples that pass. Each is tested only once under a name, so the test may not look at later ones."""
        tested, hits = self._hits.get(name) or (0, Growing(np.int64))
        for start in range(tested, len(self), _SLICE):
            samples = np.arange(start, min(len(self), start + _SLICE))
            hits.extend(samples[test(samples)])
        self._hits[name] = len(self), hits
        return hits.items

    @property
    def nonfinite(self) -> Ints:
        return self.where("nonfinite", lambda samples: ~np.isfinite(self.values[samples]))

    def once(self, name: Hashable, compute: Callable[[], Result]) -> Result:
        """For what later samples cannot change."""
        if name not in self._results:
            self._results[name] = compute()
        return cast(Result, self._results[name])

    def first_review(self, name: Hashable, test: Callable[[int], bool], after: int = 0) -> int | None:
        """The first sample at which a test of the whole history passes. It is tried ever more seldom."""
        place = self._reviewed.get((name, after), int(_REVIEWS.searchsorted(after, "right")))
        while place >= 0 and _REVIEWS[place] < len(self):
            place = ~place if test(int(_REVIEWS[place])) else place + 1
        self._reviewed[name, after] = place  # negative once it has passed
        return int(_REVIEWS[~place]) if place < 0 else None

    def episodes(self, hits: Ints, times: int = 1, within: int = 0, calm: int = 1) -> list[Episode]:
        """Stretches with `times` hits among `within` samples, by default in a row. `calm` misses end one."""
        if len(hits) < times:
            return []
        edges = np.flatnonzero(np.diff(hits) > calm) + 1
        firsts, lasts = np.r_[0, edges], np.r_[edges, len(hits)] - 1
        is_dense = hits[times - 1 :] - hits[: len(hits) - times + 1] < max(times, within)
        dense = np.r_[np.flatnonzero(is_dense) + times - 1, len(hits)]
        raised = dense[dense.searchsorted(firsts + times - 1).clip(max=len(dense) - 1)]
        groups = np.flatnonzero(raised <= lasts)
        if len(groups) > MOST_EPISODES:
            groups = np.r_[groups[: MOST_EPISODES // 2], groups[-MOST_EPISODES // 2 :]]
        places = zip(*(hits[own[groups]].tolist() for own in (firsts, raised, lasts)), strict=True)
        return [Episode(first, at, last + 1, len(self) - last > calm) for first, at, last in places]

    def rare_streaks(self, hits: Ints, times: int) -> Iterator[Episode]:
        """Those of `times` hits in a row, or of as many more as it takes to rule out chance where hits are common."""
        for streak in self.episodes(hits, times):
            chance = max(_share_before(hits, streak.first, among) for among in (_RARE_AMONG, _RARE_AMONG // 16))
            needed = max(times, int(np.ceil(np.log(_RARE_ODDS) / np.log(chance)))) if chance else times
            if streak.first + needed <= streak.stop:
                yield streak._replace(raised=streak.first + needed - 1)

    def until_calm(
        self, episodes: Iterable[Episode], is_calm: Callable[[Episode, Floats], Mask], count: int
    ) -> Iterator[Episode]:
        """Each goes on until `count` values in a row are calm by its own measure, and absorbs any within it.

        A level follows its series, so a test against the level would end what has only become the new normal.
        """
        stop = 0
        for episode in episodes:
            if episode.first >= stop:
                calm = self.first_calm(episode.raised, partial(is_calm, episode), count)
                stop = len(self) if calm is None else calm
                yield episode._replace(stop=stop, is_over=calm is not None)

    def first_calm(self, after: int, is_calm: Callable[[Floats], Mask], count: int) -> int | None:
        """Where the first `count` calm samples in a row begin."""
        start, length = after + 1, max(_FIRST_SLICE, 2 * count)
        while start + count <= len(self):
            totals = np.r_[0, np.cumsum(is_calm(self.values[start : start + length]))]
            if len(found := np.flatnonzero(totals[count:] - totals[:-count] == count)):
                return start + int(found[0])
            start, length = start + length - count + 1, 2 * length
        return None


def _share_before(hits: Ints, sample: int, among: int) -> float:
    earlier, now = hits.searchsorted([sample - among, sample])
    return float(now - earlier) / max(1, min(sample, among))


def next_place(place: int, found: int, count: int) -> int:
    """Where to go on among `count` suspects. After very many episodes, it skips to the latest suspects."""
    return place if found < MOST_EPISODES // 2 else max(place, count - MOST_EPISODES // 2)
