"""A tokenizer, as a data set needs it: its template, and at which token a place in a text falls."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

from trainwatch_core.inspection.tables.chunks import storable
from trainwatch_core.inspection.tokenizer import load_tokenizer, tokenizer_file
from trainwatch_core.inspection.tokenizer_files import read_tokenizer_settings

_PIECE = 100_000  # characters; the library takes over a hundred bytes for each one that it is given at once
_AT_ONCE = 500_000
_LEAD_IN = 64  # characters; what stands further back has no say in how the next ones are split
_MOST_TOKENS_OF_A_CHARACTER = 4


class TextTokenizer:
    def __init__(self, path_or_name: str) -> None:
        file = tokenizer_file(path_or_name)
        self._loaded = load_tokenizer(file)
        self.settings = read_tokenizer_settings(file.parent)
        self.end_token = self.settings.special_tokens.get("eos_token", "")
        self.added_tokens = {token for token in (*self._loaded.added_tokens, self.end_token) if token.strip()}
        self.special_tokens = [token for token, is_special in self._loaded.added_tokens.items() if is_special]
        self.before_text, self.after_text = self._around_text()

    def _around_text(self) -> tuple[list[int], list[int]]:
        """The ids that it puts around a text unless told not to, such as a start token."""
        bare, whole = self.ids("a"), self._loaded.encode(["a"], add_special_tokens=True)[0].ids
        start = next((start for start in range(len(whole)) if whole[start : start + len(bare)] == bare), 0)
        return whole[:start], whole[start + len(bare) :]

    def ids(self, text: str) -> list[int]:
        return self._loaded.encode([storable(text)], add_special_tokens=False)[0].ids

    def counts(self, texts: Sequence[str]) -> list[int]:
        return [counts[0] for counts in self.counts_before([(text, [len(text)]) for text in texts])]

    def counts_before(self, texts: Sequence[tuple[str, Sequence[int]]]) -> list[list[int]]:
        """For each text, how many tokens stand before each of its places.

        Version 1 of the library gives no offsets. So each stretch between two places is encoded with a lead-in, whose
        own tokens are taken off again: the sum is what the whole text up to there would give.
        """
        edges = [sorted({*places, *range(0, len(text), _PIECE), 0}) for text, places in texts]
        stretches = (
            text[max(0, start - _LEAD_IN) : stop]
            for (text, _), its_edges in zip(texts, edges, strict=True)
            for start, end in itertools.pairwise(its_edges)
            for stop in (end, start)
        )
        lengths = self._lengths(stretches)
        counts = []
        for (_, places), its_edges in zip(texts, edges, strict=True):
            added = [next(lengths) - next(lengths) for _ in its_edges[1:]]
            before = dict(zip(its_edges, itertools.accumulate(added, initial=0), strict=True))
            counts.append([before[place] for place in places])
        return counts

    def _lengths(self, texts: Iterable[str]) -> Iterator[int]:
        batch, characters = [], 0
        for text in texts:
            batch.append(storable(text))
            characters += len(text)
            if characters >= _AT_ONCE:
                yield from map(len, self._loaded.encode(batch, add_special_tokens=False))
                batch, characters = [], 0
        yield from map(len, self._loaded.encode(batch, add_special_tokens=False))

    def pieces(self, ids: list[int]) -> list[str]:
        """The text of each token. A character of several tokens goes to the last of them."""
        pieces, lead_in, done = [], 0, 0
        for end in range(1, len(ids) + 1):
            text = self._loaded.decode(ids[lead_in:end])
            if text.endswith("\ufffd") and end - done < _MOST_TOKENS_OF_A_CHARACTER and end < len(ids):
                pieces.append("")
            else:
                pieces.append(text[len(self._loaded.decode(ids[lead_in:done])) :])
                lead_in, done = done, end
        return pieces


@functools.lru_cache(maxsize=1)
def tokenizer_named(path_or_name: str) -> TextTokenizer:
    """The Files tab asks for it with each row."""
    return TextTokenizer(path_or_name)
