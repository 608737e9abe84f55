"""The words of a text, without its letter case, spacing or punctuation."""

from collections.abc import Sequence

import polars as pl

from trainwatch_core.inspection.tables.chunks import storable

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"  # each character counts as a word
_WORD = rf"\d+(?:[.,]\d+)*|[{_UNSPACED}]|[\p{{L}}\p{{M}}--{_UNSPACED}]+|[\p{{Sm}}\p{{Sc}}\p{{So}}]"
# Among numbers these marks are no punctuation: 6 - 2, 6 * 2 and 6 / 2 are three questions.
_OPERATORS = {
    r"([\d)])\s*-\s*([\d(])": "$1−$2",
    r"([\d)])\s*\*\s*([\d(])": "$1×$2",
    r"([\d)])\s*/\s*([\d(])": "$1÷$2",
    r"(^|[\s(=])-(\d)": "$1−$2",
}


def words_of(texts: Sequence[str]) -> pl.Series:
    """A list for each text."""
    folded = pl.Series(map(storable, texts), dtype=pl.String).str.normalize("NFKC").str.to_lowercase()
    for pattern, with_symbol in _OPERATORS.items():
        folded = folded.str.replace_all(pattern, with_symbol)
    return folded.str.extract_all(_WORD)


def wordings(words: pl.Series) -> list[str]:
    """Each text's words run together, so that "don't" is "dont". Only numbers stay apart."""
    return words.list.join(" ").str.replace_all(r"(\d) (\d)", "$1|$2").str.replace_all(" ", "", literal=True).to_list()
