"""What every source offers."""

from abc import ABC, abstractmethod


class Source(ABC):
    """Bytes stay in a source until they are consumed, so a half-written line is simply looked at again."""

    name: str
    has_history = False  # it holds what was written before we came, as a file does
    notice: str | None = None  # why nothing arrives, in words for the screen
    ended = False
    generation = 0  # rises whenever the bytes start again from the top
    last_write: float | None = None
    backlog = 0  # bytes known to lie beyond the last peek

    @abstractmethod
    def peek(self, limit: int) -> bytes:
        """Up to `limit` bytes that have not been consumed."""

    @abstractmethod
    def consume(self, size: int) -> None: ...

    @abstractmethod
    def close(self) -> None: ...
