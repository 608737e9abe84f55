"""What the parts of the Recorder hand to a row."""

from typing import Any

Fields = dict[str, Any]


class Measurement:
    """Numbers that may still be on their way from a device. A writer's thread asks for them, once and in order."""

    byte_count = 0  # what it holds on to, beyond a few numbers

    def is_ready(self) -> bool:
        return True

    def add_to(self, fields: Fields) -> None:
        """Adds its numbers to the row."""

    def events(self, fields: Fields) -> list[Fields]:
        """What is to be written after the finished row."""
        return []


class HostValues(Measurement):
    """Numbers that are on the host already. The caller's own, of the same names, come first."""

    def __init__(self, **numbers: float) -> None:
        self._numbers = numbers

    def add_to(self, fields: Fields) -> None:
        for name, number in self._numbers.items():
            fields.setdefault(name, number)


def rounded(number: float, digits: int = 7) -> float:
    """By default to the digits that float32 holds: the rest would make the log a quarter longer."""
    return float(f"{number:.{digits}g}")
