"""Whether the terminal can be given images. One that cannot would fill their place with rubbish."""

import os
import re
import select
import termios
import tty
from collections.abc import Mapping

_TERMINALS = ("xterm-kitty", "xterm-ghostty")  # TERM, unlike other variables, comes along over SSH
_IN_THE_WAY = ("TMUX", "STY", "ZELLIJ", "TRAINWATCH_NO_GRAPHICS")  # a multiplexer would swallow the image
_FIRST_WITH_PLACEHOLDERS = {b"kitty": (0, 28), b"ghostty": (1, 0)}
# Every terminal answers the second question, so one that ignores the first keeps nobody waiting.
_QUESTIONS = b"\x1b[>0q\x1b[c"
_VERSION, _LAST_ANSWER = re.compile(rb">\|(kitty|ghostty)[ (](\d+)\.(\d+)"), re.compile(rb"\x1b\[\?[\d;]*c")
_PATIENCE_SECONDS = 2


def has_graphics(colour_system: str | None, environment: Mapping[str, str] = os.environ) -> bool:
    """Call it before the app reads the keyboard. An image's id is sent as a true colour, so that is needed too."""
    is_likely = environment.get("TERM") in _TERMINALS and not any(name in environment for name in _IN_THE_WAY)
    version = _VERSION.search(_answers()) if is_likely and colour_system == "truecolor" else None
    return version is not None and (int(version[2]), int(version[3])) >= _FIRST_WITH_PLACEHOLDERS[version[1]]


def _answers() -> bytes:
    before, answers = termios.tcgetattr(0), b""
    try:
        tty.setcbreak(0, termios.TCSANOW)
        os.write(2, _QUESTIONS)
        while not _LAST_ANSWER.search(answers) and select.select([0], [], [], _PATIENCE_SECONDS)[0]:
            if not (more := os.read(0, 256)):
                break
            answers += more
    finally:
        termios.tcsetattr(0, termios.TCSANOW, before)
    return answers
