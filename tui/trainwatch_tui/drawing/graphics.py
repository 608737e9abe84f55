"""Images through kitty's graphics protocol, by its Unicode placeholders.

A placeholder is a character like any other, so the image scrolls, clips and vanishes with the text around it.
"""

import base64

from trainwatch_core.charts.raster import Cells
from trainwatch_core.samples.pictures import Picture

_PLACEHOLDER = "\U0010eeee"
# The protocol's combining marks for the numbers from 0 on.
_MARK_RANGES = (
    *((0x305, 0x305), (0x30D, 0x30E), (0x310, 0x310), (0x312, 0x312), (0x33D, 0x33F), (0x346, 0x346)),
    *((0x34A, 0x34C), (0x350, 0x352), (0x357, 0x357), (0x35B, 0x35B), (0x363, 0x36F), (0x483, 0x487)),
    *((0x592, 0x595), (0x597, 0x599), (0x59C, 0x5A1), (0x5A8, 0x5A9), (0x5AB, 0x5AC), (0x5AF, 0x5AF)),
)
_MARKS = [chr(code) for first, last in _MARK_RANGES for code in range(first, last + 1)]
_CHUNK = 4096
_FIRST_ID = 0x747700  # frames keep their ids, so the terminal never holds more than one screen of them


def placed(picture: Picture, frame: int, columns: int, rows: int) -> tuple[str, list[Cells]]:
    """What to write to the terminal, and the lines that then show the image."""
    number, rows = _FIRST_ID + frame, min(rows, len(_MARKS))
    data = base64.b64encode(picture.encoded("png")).decode()
    chunks = [data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK)]
    # q=2 forbids an answer, which would arrive as key presses.
    opening = f"a=T,U=1,f=100,i={number},c={columns},r={rows},"
    upload = "".join(
        f"\x1b_G{'' if place else opening}q=2,m={int(place < len(chunks) - 1)};{chunk}\x1b\\"
        for place, chunk in enumerate(chunks)
    )
    # A cell with no marks continues the one to its left.
    texts = (_PLACEHOLDER + _MARKS[row] + _MARKS[0] + _PLACEHOLDER * (columns - 1) for row in range(rows))
    return upload, [[(text, f"#{number:06x}")] for text in texts]
