"""A line that was read, and its layout: which of its numbers count, and which are metrics."""

from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from math import floor, isfinite, isnan, nan

from trainwatch_core import names
from trainwatch_core.common import limits
from trainwatch_core.formats.console import labels


class LineKind(Enum):
    REPORT = auto()  # it has metrics
    HEADING = auto()  # `Epoch 3/50`, or `Validating...`: it speaks for the lines below it
    BAR = auto()  # a progress bar without figures
    OVERFLOW = auto()  # loss scaling skipped a step
    CELL = auto()  # one name and its value, in a box
    BORDER = auto()  # of a box
    PROSE = auto()  # a sentence, such as those of a model's answer
    UNREAD = auto()  # it has figures that we could not name


@dataclass(eq=False)
class Layout:
    """The lines of one shape share it. Numbers are given by their slot: their place among the numbers of the line."""

    kind: LineKind = LineKind.REPORT
    metrics: dict[str, int] = field(default_factory=dict)
    averages: dict[str, int] = field(default_factory=dict)  # `Loss: 0.5 (0.6)`: the running mean follows the value

    step: int | None = None
    total: int | None = None
    epoch: int | None = None
    epochs: int | None = None
    step_unit: int = 1  # 1000 for `step:12K`
    counter: str = ""  # what the step is called. Lines that call it the same are taken to count the same thing.
    counts_batches: bool = False  # such a counter is expected to start again in each epoch
    candidates: dict[int, str] = field(default_factory=dict)  # integers that may prove to be the step

    rank: int | None = None
    done: int | None = None  # a progress bar's count
    of: int | None = None
    date: tuple[int, ...] = ()

    label: str = ""  # of a cell in a box
    is_evaluation: bool = False  # the line says so, though the names in it may be those of training
    is_plain: bool = False  # one such line is enough to believe it
    is_terse: bool = False  # it is neither a sentence nor a list of settings
    is_dictionary: bool = False
    is_keras: bool = False
    is_training_bar: bool = False  # as far as its description tells
    mentions_loss: bool = False
    has_decimals: bool = False
    has_decimal_epoch: bool = False

    was_read: bool = False
    has_led: bool = False  # such a line has set the step

    @property
    def has_counter(self) -> bool:
        return self.step is not None or self.epoch is not None

    @cached_property
    def main_metric(self) -> str:
        return next(iter(self.losses or self.metrics))

    @cached_property
    def losses(self) -> list[str]:
        """The training losses, the plainest first."""
        found = [] if self.is_evaluation or self.ends_training else filter(names.is_training_loss, self.metrics)
        return sorted(found, key=lambda name: not names.is_whole_loss(name))

    @cached_property
    def ends_training(self) -> bool:
        """Hugging Face's closing summary, whose `train_loss` is the mean of the whole run."""
        return "train_runtime" in self.metrics and "loss" not in self.metrics

    @cached_property
    def roles(self) -> set[str]:
        found = (names.classify(name).role for name in self.metrics)
        return {role for role in found if role and role != "bookkeeping"}

    @cached_property
    def is_about_training(self) -> bool:
        """Whether it has a word that the answer to a sum would hardly have. `cost` is none."""
        has_score = any(labels.measures_quality(name) and not names.is_loss(name) for name in self.metrics)
        says_so = self.mentions_loss or self.is_evaluation or self.epoch is not None or self.done is not None
        return says_so or has_score or bool(self.roles - {"loss"})

    @cached_property
    def validates(self) -> bool:
        """Whether it tells of validation, and not of training."""
        return self.is_evaluation or (not self.losses and any(map(names.is_validation, self.metrics)))

    @cached_property
    def lasting(self) -> dict[str, int]:
        """The figures that a training bar goes on showing long after they were measured."""
        if self.done is None or self.is_evaluation or self.is_keras:
            return {}
        return {name: slot for name, slot in self.metrics.items() if names.is_validation(name) or "_epoch" in name}

    @property
    def current(self) -> dict[str, int]:
        if not self.lasting:
            return self.metrics
        return {name: slot for name, slot in self.metrics.items() if name not in self.lasting}


@dataclass(slots=True)
class LineReport:
    """NaN stands for a counter that the line does not have."""

    layout: Layout
    values: list[float]  # by slot
    line: int
    count: float = nan
    total: float = nan
    epoch: float = nan
    epochs: float = nan
    done: float = nan
    of: float = nan
    rank: float = nan
    time: float = nan
    is_fresh: bool = True  # false of a bar that shows the figures of an earlier step
    stays: bool = True  # false of text that was drawn over
    follows_wipe: bool = False  # a bar that was wiped to make way for some text, and is back without it
    news: dict[str, int] = field(default_factory=dict)  # the lasting figures of a bar that have changed
    borrowed_counter: str = ""  # what its count is called, if that came from another line

    @property
    def counter(self) -> str:
        return "" if isnan(self.count) else self.borrowed_counter or self.layout.counter

    @property
    def is_counted(self) -> bool:
        return not (isnan(self.count) and isnan(self.epoch))

    @property
    def loss(self) -> float:
        losses = self.layout.losses
        return self.values[self.layout.metrics[losses[0]]] if losses else nan

    def take_counters(self) -> None:
        """For a layout that was not known when the numbers were cut out."""
        layout = self.layout
        if layout.step is not None and abs(count := self.values[layout.step]) < limits.STEP:
            self.count = floor(count)
        if layout.epoch is not None and isfinite(epoch := self.values[layout.epoch]):
            self.epoch = epoch
