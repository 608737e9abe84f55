"""How a long list of metrics is ordered and grouped."""

from collections import Counter
from collections.abc import Sequence

from trainwatch_core.names.meaning import is_bookkeeping
from trainwatch_core.names.spelling import remembered, word_set, words

_DATA = word_set("tokens samples examples")
_COUNTING = word_set("train eval num total seen input")
_SECONDS = word_set("second sec")
BOOKKEEPING = "bookkeeping"


@remembered
def is_routine(name: str) -> bool:
    """True of times, counters and speeds, which say nothing of the model."""
    said = set(words(name))
    counts_data = bool(said & _DATA) and said <= _DATA | _COUNTING
    return is_bookkeeping(name) or counts_data or ("per" in said and bool(said & _SECONDS))


def grouped(names: Sequence[str], leading: Sequence[str]) -> dict[str, list[str]]:
    """By the longest prefix that each shares with another. Those of no group come first, under "", and routine last."""
    rest = [name for name in names if name not in leading and not is_routine(name)]
    sharing = Counter(prefix for name in rest for prefix in _prefixes(name))
    groups = {"": [name for name in names if name in leading]}
    for name in rest:
        groups.setdefault(next((prefix for prefix in _prefixes(name) if sharing[prefix] > 1), ""), []).append(name)
    groups[BOOKKEEPING] = [name for name in names if name not in leading and is_routine(name)]
    return {prefix: members for prefix, members in groups.items() if members}


def _prefixes(name: str) -> list[str]:
    """The longest first."""
    return [name[: place + 1] for place in reversed(range(len(name) - 1)) if name[place] == "/"]
