"""Cuts text into pieces, at every line end and redraw, without a Python loop over its bytes.

The skeleton of a piece is its text with each run of digits as one `0` and each run of spaces as one space. Pieces
with the same skeleton have their numbers in the same places of it.
"""

import re

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.formats.transcript import ANSI_BYTES

NESTED = "\x01"  # stands for the cursor moving up, which follows a progress bar that is drawn below another
_CURSOR_UP = b"\x1b[A"
_CRLF = re.compile(rb"\r(?<!\r\r)\r*+\n")
_THOUSANDS = re.compile(rb",(?=\d{3}(?!\d))(?:(?<=[^\d.:]\d,)|(?<=[^\d.:]\d\d,)|(?<=[^\d.:]\d{3},))")
_LONGEST_NUMBER = 40
_MOST_EXACT_DIGITS = 15
_ZERO, _SPACE, _NEWLINE, _RETURN = b"0 \n\r"


def join_thousands(text: bytes) -> bytes:
    """`41,575` becomes `41_575`, which is as long, and is one number."""
    return _THOUSANDS.sub(b"_", text)


class SplitText:
    def __init__(self, data: bytes) -> None:
        self.text = _cleaned(data)
        self._joined = join_thousands(self.text)
        # The only comma left in a number is the one in a logger's seconds.
        self._bytes = np.frombuffer(self._joined.replace(b",", b".") + bytes(_LONGEST_NUMBER), np.uint8)
        self._origins, skeleton = _skeleton(np.frombuffer(self._joined, np.uint8))
        self._ends = np.flatnonzero((skeleton == _NEWLINE) | (skeleton == _RETURN))
        self._starts = np.concatenate(([0], self._ends[:-1] + 1))
        self.ends_line: Mask = skeleton[self._ends] == _NEWLINE
        self.is_empty: Mask = self._starts == self._ends
        self.is_wipe: Mask = (self._starts + 1 == self._ends) & (skeleton[self._starts] == _SPACE)  # drawn over a bar
        self.lines: Ints = np.cumsum(self.ends_line) - self.ends_line
        self.skeletons = skeleton.tobytes().replace(b"\r", b"\n").split(b"\n")[:-1]

    def __len__(self) -> int:
        return len(self.skeletons)

    def piece(self, index: int) -> str:
        return self.text[self._bounds(index)].decode(errors="replace")

    def joined_piece(self, index: int) -> str:
        """With its thousands joined, and encoding back to the very same bytes."""
        return self._joined[self._bounds(index)].decode(errors="surrogateescape")

    def _bounds(self, index: int) -> slice:
        return slice(self._origins[self._starts[index]], self._origins[self._ends[index]])

    def in_skeleton(self, index: int, offsets: Ints) -> Ints:
        """Where these bytes of a piece are in its skeleton."""
        origins = self._origins[self._starts[index] : self._ends[index] + 1]
        return np.asarray(np.searchsorted(origins, origins[0] + offsets))

    def numbers(self, indexes: Ints, starts: Ints, ends: Ints) -> Floats:
        """One number from each of these pieces, given where it starts and ends in the skeleton."""
        first = self._origins[self._starts[indexes] + starts]
        lengths = self._origins[self._starts[indexes] + ends] - first
        width = int(lengths.max())
        if width > _LONGEST_NUMBER:
            spans = zip(first.tolist(), lengths.tolist(), strict=True)
            return np.array([float(self._bytes[start : start + length].tobytes()) for start, length in spans])
        if (ends - starts == 1).all() and width <= _MOST_EXACT_DIGITS:
            return self._whole_numbers(first, lengths, width)
        cells = np.lib.stride_tricks.sliding_window_view(self._bytes, width)[first]
        cells *= np.arange(width) < lengths[:, None]
        with np.errstate(over="ignore"):
            return cells.view(f"S{width}").ravel().astype(np.float64)

    def _whole_numbers(self, first: Ints, lengths: Ints, width: int) -> Floats:
        values = np.zeros(len(first))
        for place in range(width):
            values = np.where(place < lengths, values * 10 + (self._bytes[first + place] - _ZERO), values)
        return values


def _cleaned(data: bytes) -> bytes:
    if b"\x1b" in data or b"\x08" in data:
        data = ANSI_BYTES.sub(b"", data.replace(_CURSOR_UP, NESTED.encode()).replace(b"\x08", b""))
    if b"\n" in data and b"\r\n" in data:
        data = _CRLF.sub(b"\n", data)
    return data if data.endswith((b"\n", b"\r")) else data + b"\n"


def _skeleton(text: "np.typing.NDArray[np.uint8]") -> tuple[Ints, "np.typing.NDArray[np.uint8]"]:
    """The place in the text of each byte of the skeleton, and the skeleton."""
    is_digit = text - np.uint8(_ZERO) < 10
    # The first two digits after a letter are kept as they are: `top1` and `top5` are different names.
    ends_name = ((text | np.uint8(0x20)) - np.uint8(ord("a")) < 26) | (text == ord("@"))
    in_name = is_digit[1:] & ends_name[:-1]
    in_name[1:] |= in_name[:-1] & is_digit[2:]
    is_digit[1:] &= ~in_name
    is_space = text == _SPACE
    is_kept = np.ones(len(text), bool)
    is_kept[1:] = ~((is_digit[1:] & is_digit[:-1]) | (is_space[1:] & is_space[:-1]))
    origins = np.flatnonzero(is_kept)
    levelled = text - (text - np.uint8(_ZERO)) * is_digit
    return origins, levelled.take(origins)
