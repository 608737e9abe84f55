"""A last line with no ending may stop inside a number, and 2.0312 is a poor reading of 2.0312e-04.

People also save whole files without a last line ending, so the number is compared with those above it.
"""

import re

RECENT_BYTES = 1 << 14  # of the lines above
_NUMBER = re.compile(rb"([-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d*)?)")
_NUMBERS_THAT_SHOW_A_WIDTH = 5


def ends_in_a_cut_number(line: bytes, recent: bytes) -> bool:
    """Whether it ends in a number that lacks the exponent of the one above it, or is shorter than all above it."""
    *words, rest = _NUMBER.split(line[-RECENT_BYTES:])
    if rest or not words:
        return False
    place, above = len(words) - 1, []
    for earlier in map(_NUMBER.split, recent.splitlines()):
        if len(earlier) > place and _labels(earlier[:place]) == _labels(words):
            above.append(earlier[place].lower().lstrip(b"+-"))
    number = words[place].lower().lstrip(b"+-")
    if above and _exponent_width(number) < _exponent_width(above[-1]):
        return True
    return len(above) >= _NUMBERS_THAT_SHOW_A_WIDTH and len(number) < min(map(len, above))


def _labels(words: list[bytes]) -> list[bytes]:
    """What stands between the numbers, however it is padded."""
    return [label.strip() for label in words[::2]]


def _exponent_width(number: bytes) -> int:
    return len(number) - number.index(b"e") if b"e" in number else 0
