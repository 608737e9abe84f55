"""The Recorder: the few lines that a training loop adds."""

import sys
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from trainwatch_core.recording.batch_items import items_of
from trainwatch_core.recording.batches import Batches, MicroBatch
from trainwatch_core.recording.endings import is_clean_exit
from trainwatch_core.recording.journal import DEFAULT_FILE, Destination, Journal
from trainwatch_core.recording.measurement import Measurement
from trainwatch_core.recording.rows import grad_norm_among, training_loss_among

if TYPE_CHECKING:
    import torch

    from trainwatch_core.recording.instruments import Instruments
    from trainwatch_core.recording.probes.probes import Probes
    from trainwatch_core.recording.sample_files import SampleFiles


class Recorder:
    """Writes a training log that trainwatch-tui can follow. It never raises into training or makes it wait.

    Args:
        destinations: Files, `tcp://HOST:PORT` or `unix:PATH`, in any mix. The default is `run.jsonl`.
        model: Adds `grad_norm`, per-layer norms and GPU memory to each step's row with the training loss.
        scaler: The `GradScaler`, if any: norms are recorded unscaled, and `loss_scale` is added.
        total_steps: For progress and the time left.
        run: The run's name. Over a socket the default is the name of the file, or else of the script.
        config: The run's settings: a mapping, a namespace or a dataclass. Secrets are masked.
        probes: Also records each layer's activations, attention and updates. It needs `model`.
    """

    _journal: Journal | None = None
    _instruments: "Instruments | None" = None
    _probes: "Probes | None" = None
    _sample_files: "SampleFiles | None" = None
    _uncompiled: Callable[..., None] | None = None
    _handled_at_start: BaseException | None = None  # the whole training may be inside an `except` block

    def __init__(
        self,
        *destinations: Destination,
        model: "torch.nn.Module | None" = None,
        scaler: "torch.amp.GradScaler | None" = None,
        total_steps: int | None = None,
        run: str | None = None,
        config: object = None,
        probes: bool = False,
    ) -> None:
        self._journal = Journal(destinations or (DEFAULT_FILE,), total_steps, run, config)
        self._handled_at_start = sys.exception()
        self._measured_step: object = None
        self._batches = Batches()
        if model is not None or scaler is not None:
            with self._journal.complaints.instead_of_raising("read the model"):
                from trainwatch_core.recording.instruments import Instruments

                self._instruments = Instruments(model, scaler, self._journal)
        if probes and model is None:
            self._journal.complaints.once("probes", "probes=True needs model=, so there are no probes.")
        elif probes and model is not None:
            with self._journal.complaints.instead_of_raising("start the probes"):
                from trainwatch_core.recording.probes.probes import Probes

                self._probes = Probes(model, self._journal.complaints)

    @property
    def dropped(self) -> int:
        """How many rows were lost because a destination was full, absent or stuck, summed over destinations."""
        return 0 if self._journal is None else self._journal.dropped

    def log(self, step: int, metrics: Mapping[str, Any] | None = None, **named: Any) -> None:
        """Records numbers or one-element tensors. With a model, call it after backward() and before clipping."""
        if self._journal is not None:
            self._caller()(self._record, self._journal, step, metrics, named)

    def batch(self, items: Any) -> None:
        """Tells of a micro-batch, as ids, texts or a tensor. It is written only if its step's loss is unusual."""
        if self._journal is not None:
            self._caller()(self._keep, self._journal, items)

    def samples(
        self,
        step: int,
        prompts: Any,
        completions: Any,
        rewards: Any = None,
        cut: Any = None,
        name: str = "completions",
    ) -> None:
        """Records what the model wrote, as texts or lists of messages.

        Args:
            prompts: One for each completion, or for each group of them that follow one another.
            rewards: A number for each completion, or a mapping from each part's name to such numbers.
            cut: For each completion, whether it hit the length limit.
            name: Tells sets of samples apart, such as those of validation.
        """
        self._caller()(self._add_samples, lambda files: files.add_texts(step, name, prompts, completions, rewards, cut))

    def images(self, step: int, images: Any, prompts: Any = None, name: str = "images") -> None:
        """Records what the model drew: Pillow's images, arrays or tensors. Keep their order from step to step."""
        self._caller()(self._add_samples, lambda files: files.add_images(step, name, images, prompts))

    def close(self) -> None:
        """Logs the run as finished and flushes. While an error is being handled, as in `finally`, it logs that."""
        error = sys.exception()
        ends_the_loop = "Stop" in type(error).__name__ or is_clean_exit(error)  # StopIteration, EarlyStopping
        self.__exit__(None, None if ends_the_loop or error is self._handled_at_start else error, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._instruments is not None:
            self._instruments.close()
            self._instruments = None  # lets go of the model
        if self._probes is not None:
            self._probes.close()
            self._probes = None
        if self._journal is not None:
            self._journal.close(error)
        if self._sample_files is not None:
            self._sample_files.close()

    def __getstate__(self) -> dict[str, object]:
        """A copy, such as a spawned data loader gets with its data set, records nothing."""
        return {}

    def _caller(self) -> Callable[..., None]:
        """Called from a compiled function, the Recorder itself would be traced, again for every step."""
        if self._uncompiled is None and "torch._dynamo" in sys.modules:
            self._uncompiled = sys.modules["torch"].compiler.disable(_call)
        return self._uncompiled or _call

    def _keep(self, journal: Journal, items: Any) -> None:
        if journal.is_open:
            with journal.complaints.instead_of_raising("keep the batch"):
                self._batches.add(MicroBatch(items_of(items)))

    def _add_samples(self, add: Callable[["SampleFiles"], None]) -> None:
        journal = self._journal
        if journal is None or not journal.is_open:
            return
        if journal.file is None:
            journal.complaints.once("samples", "samples are kept beside a log file, so give the Recorder one.")
            return
        with journal.complaints.instead_of_raising("keep the samples"):
            if self._sample_files is None:
                from trainwatch_core.recording.sample_files import SampleFiles

                self._sample_files = SampleFiles(journal.file, journal.process.rank, journal.complaints)
            add(self._sample_files)

    def _record(self, journal: Journal, step: int, metrics: Mapping[str, Any] | None, named: Mapping[str, Any]) -> None:
        if not journal.is_open:
            return
        try:
            row = journal.row(step, named) if metrics is None else journal.row(step, metrics, named)
            measurements: list[Measurement] = []
            known_step = row.fields.get("step")  # None while it is on a device
            is_new_step = known_step is None or known_step != self._measured_step
            has_more = self._instruments is not None or self._batches.has_any
            if has_more and is_new_step and training_loss_among(row.fields) is not None:
                self._measured_step = known_step
                measurements = self._end_step(has_grad_norm=grad_norm_among(row.fields) is not None)
            journal.write(row, measurements)
        except Exception as error:
            journal.complaints.failed("record a row", error)

    def _end_step(self, has_grad_norm: bool) -> list[Measurement]:
        probed = self._probes.end_step() if self._probes else []
        measured = self._instruments.measure(has_grad_norm) if self._instruments else []
        return [*measured, *probed, *self._batches.end_step()]


def _call(function: Callable[..., None], *arguments: object) -> None:
    function(*arguments)
