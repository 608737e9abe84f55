"""What every input offers. Nothing above this package asks which kind it has."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from trainwatch_core.formats.base import BarProgress
from trainwatch_core.formats.batch import Batch
from trainwatch_core.formats.transcript import Transcript


@dataclass(frozen=True)
class Reading:
    """One piece of an input, and how the input stood after it."""

    format: str

    # What this piece brought.
    batches: tuple[Batch, ...] = ()
    size: int = 0  # in bytes, or an estimate of them; more than 0 is a sign of life
    rewound: bool = False  # the rows start from the top again, and may repeat what was read

    # How things stand.
    backlog: int = 0  # in the unit of `size`
    has_more: bool = False  # the next read would bring something at once
    has_ended: bool = False  # nothing more can ever arrive, as from a closed pipe
    last_write: float | None = None  # Unix time, where the input keeps it
    skipped: int = 0  # lines or records that could not be read, since the last rewind
    settings: Mapping[str, object] = field(default_factory=dict)  # nested and unmasked; a new object when they change
    run_name: str | None = None
    transcript: Transcript | None = None  # the job's console text
    progress: BarProgress | None = None  # from a progress bar in that text
    has_samples: bool = False  # text, images or histograms lie among its rows
    doubts: tuple[str, ...] = ()  # what was guessed or left unread
    notice: str | None = None  # why nothing arrives, in words for the screen
    complaint: str | None = None  # why what arrived holds no metrics


class Input(ABC):
    name: str
    has_history: bool  # what it holds at first was written before we came, unlike what a pipe or socket brings

    @abstractmethod
    def read(self) -> Reading:
        """The next piece, without waiting. Raises TrainwatchError if the input is refused."""

    def discard(self) -> None:  # noqa: B027 - most inputs have no writer that could be kept waiting
        """Called in place of `read` once the input has been refused."""

    @abstractmethod
    def close(self) -> None: ...
