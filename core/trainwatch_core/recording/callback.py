"""What the framework callbacks share: a log that opens with each training run, once the ranks are known."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from trainwatch_core.recording.batch_items import items_of
from trainwatch_core.recording.batches import Batches, MicroBatch
from trainwatch_core.recording.complaints import Complaints
from trainwatch_core.recording.config import recordable
from trainwatch_core.recording.instruments import Instruments
from trainwatch_core.recording.journal import DEFAULT_FILE, Destination, Journal
from trainwatch_core.recording.measurement import Fields, Measurement
from trainwatch_core.recording.probes.probes import Probes


class RecordedTraining:
    """One call of `train()` or `fit()`."""

    def __init__(self, journal: Journal, instruments: Instruments, probes: Probes | None) -> None:
        self.journal = journal
        self.instruments = instruments
        self.batches = Batches()
        self.measurements: list[Measurement] = []  # of the latest optimizer step, until its loss is known
        self.at_end: list[Callable[[], None]] = [instruments.close, *([probes.close] if probes else [])]
        self._probes = probes

    def log(self, step: int, *metrics: Mapping[str, Any], measurements: Sequence[Measurement] = ()) -> None:
        if self.journal.is_open:
            with self.journal.complaints.instead_of_raising("record a row"):
                self.journal.write(self.journal.row(step, *metrics), measurements)

    def take_measurements(self) -> list[Measurement]:
        measurements, self.measurements = self.measurements, []
        return measurements

    def end_step(self) -> list[Measurement]:
        return [*(self._probes.end_step() if self._probes else []), *self.batches.end_step()]


class RecordingCallback:
    """Takes the Recorder's `destinations`, `run`, `probes` and `config`, which adds to the framework's own settings."""

    def __init__(
        self, *destinations: Destination, run: str | None = None, config: object = None, probes: bool = False
    ) -> None:
        self._destinations = destinations
        self._run = run
        self._config = config
        self._has_probes = probes
        self._training: RecordedTraining | None = None
        self._written_to: Sequence[Destination] = ()

    def __getstate__(self) -> dict[str, Any]:
        # Threads do not pickle, and a copy must not write.
        return {**self.__dict__, "_training": None, "_written_to": ()}

    def batch(self, items: Any) -> None:
        """As `Recorder.batch`."""
        if self._training is not None:
            with self._training.journal.complaints.instead_of_raising("keep the batch"):
                self._training.batches.add(MicroBatch(items_of(items)))

    def _begin(
        self,
        folder: str,
        model: torch.nn.Module | None,
        scaler: Any,
        total_steps: int | None,
        settings: Callable[[], Mapping[str, Any]],
        clip_limit: float | None = None,
    ) -> RecordedTraining:
        self._end(has_ending=False)  # one that never reported its end is being retried, as by auto_find_batch_size
        self._written_to = self._destinations or (_default_file(folder),)
        journal = Journal(
            self._written_to, total_steps, self._run, self._all_settings(settings), is_told_of_finish=True
        )
        probes = Probes(model, journal.complaints) if self._has_probes and model is not None else None
        self._training = RecordedTraining(journal, Instruments(model, scaler, journal, clip_limit), probes)
        return self._training

    def _all_settings(self, of_framework: Callable[[], Mapping[str, Any]]) -> Fields:
        settings: Fields = {}
        with Complaints().instead_of_raising("read the trainer's settings"):
            settings |= of_framework()
        with Complaints().instead_of_raising("read the config"):
            settings |= {} if self._config is None else recordable(self._config)
        return settings

    def _end(self, error: BaseException | None = None, has_ending: bool = True) -> None:
        training, self._training = self._training, None
        if training is not None:
            for close in training.at_end:
                close()
            training.journal.close(error, has_ending)

    def _log_after_the_end(self, step: int, metrics: Mapping[str, Any]) -> None:
        """An evaluation that follows training belongs to the same run."""
        if self._written_to:
            journal = Journal(self._written_to, None, self._run, is_a_postscript=True)
            with journal.complaints.instead_of_raising("record a row"):
                journal.write(journal.row(step, metrics))
            journal.close()


def _default_file(folder: str) -> Path:
    if "://" not in folder:
        return Path(folder) / DEFAULT_FILE
    Complaints().once("remote", f"{folder} is no local folder, so the log is ./{DEFAULT_FILE}.")
    return Path(DEFAULT_FILE)
