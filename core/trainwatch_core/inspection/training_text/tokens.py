"""Lengths in tokens."""

from collections.abc import Callable, Iterator

from trainwatch_core.inspection.tokenizer import load_encoder

CountTokens = Callable[[list[str]], list[int]]
_PIECE = 100_000  # characters; the library takes over a hundred bytes for each one that it is given at once
_AT_ONCE = 500_000


def token_counter(path_or_name: str) -> CountTokens:
    encode = load_encoder(path_or_name)

    def count(texts: list[str]) -> list[int]:
        counts = [0] * len(texts)
        for owners, pieces in _batches(texts):
            for owner, encoding in zip(owners, encode(pieces, add_special_tokens=False), strict=True):
                counts[owner] += len(encoding)
        return counts

    return count


def _batches(texts: list[str]) -> Iterator[tuple[list[int], list[str]]]:
    """Pieces of the texts, each with the index of its text."""
    owners: list[int] = []
    pieces: list[str] = []
    characters = 0
    for owner, text in enumerate(texts):
        for start in range(0, len(text), _PIECE):
            owners.append(owner)
            pieces.append(text[start : start + _PIECE].encode(errors="replace").decode())
            characters += len(pieces[-1])
            if characters >= _AT_ONCE:
                yield owners, pieces
                owners, pieces, characters = [], [], 0
    yield owners, pieces
