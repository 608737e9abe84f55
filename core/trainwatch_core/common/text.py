"""Numbers and users' text, as people should read them."""

import itertools
import math
import re
from collections.abc import Iterable

# Control characters, direction overrides and lone surrogates: all that can move a cursor or break an encoder.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """One line that a terminal or an SVG shows literally: control characters are spelled as escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def number(value: float, digits: int = 3) -> str:
    """A measured value to `digits` significant digits, never without its exponent: 2.31, 41.2, 1,204, 1.8e-4."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    if value == 0:
        return "0"
    mantissa, _, exponent = f"{value:.{digits - 1}e}".partition("e")
    power = int(exponent)
    if -3 < power < max(6, digits):
        return f"{value:,.{max(0, digits - 1 - power)}f}"
    return f"{float(mantissa):.{digits}g}e{power}"


def count(value: float) -> str:
    """A count at any size: 950, 7.95K, 134.5M, 8.03B."""
    return _scaled(value, ("", "K", "M", "B", "T"), "")


def size(byte_count: float) -> str:
    """A size in decimal units: 512 B, 269.1 MB."""
    return _scaled(byte_count, ("B", "kB", "MB", "GB", "TB"), " ")


def _scaled(value: float, units: tuple[str, ...], gap: str) -> str:
    power = 0
    while abs(value) >= 999.95 and power < len(units) - 1:
        value, power = value / 1000, power + 1
    decimals = 0 if power == 0 else 2 if abs(value) < 9.995 else 1
    return f"{value:.{decimals}f}{gap}{units[power]}"


def duration(seconds: float) -> str:
    """A length of time in its two largest units: 12s, 40m, 3h 05m, 2d 4h."""
    whole = max(0, round(seconds))
    if whole < 60:
        return f"{whole}s"
    if whole < 600:
        return f"{whole // 60}m {whole % 60:02d}s"
    if whole < 3600:
        return f"{whole // 60}m"
    if whole < 86400:
        return f"{whole // 3600}h {whole % 3600 // 60:02d}m"
    return f"{whole // 86400:,}d {whole % 86400 // 3600}h"


def plural(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}" if amount == 1 else f"{amount:,} {noun}s"


def ranks_named(ranks: Iterable[int]) -> str:
    """As in "rank 1" and "ranks 0 and 2–7"."""
    ordered = sorted(set(ranks))
    parts = []
    for _, pairs in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        span = [str(rank) for _, rank in pairs]
        parts += span if len(span) < 3 else [f"{span[0]}–{span[-1]}"]
    listed = " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))
    return f"rank {listed}" if len(ordered) == 1 else f"ranks {listed}"


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."
