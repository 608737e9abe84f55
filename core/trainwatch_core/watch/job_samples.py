"""Keeps a job's library of samples in step with what discovery finds, at no cost to a job that has none."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from trainwatch_core.discovery.logs import Log
from trainwatch_core.discovery.plans import RunPlan
from trainwatch_core.samples.folders import SampleFolder
from trainwatch_core.samples.library import SampleLibrary
from trainwatch_core.samples.store import SampleStore

_PROBE_SECONDS = 5
_FORMATS = ("tfevents", "wandb", "trackio")


class JobSamples:
    def __init__(self) -> None:
        self.library = SampleLibrary()
        self.has_any = False
        self._stores: dict[object, SampleStore[Any]] = {}
        self._logs: list[Log] = []
        self._plan: RunPlan | None = None
        self._probed: object = None  # how the logs stood when they were last searched to their end
        self._probed_at = -math.inf

    def follow(self, plan: RunPlan) -> None:
        self._plan = plan
        self._logs = [log for log in (*plan.lesser, *plan.metrics) if log.format_name in _FORMATS]
        self.has_any |= bool(plan.sample_folders)
        # A folder comes last, and so wins over a tracker's copy of its table, which may hold fewer rows.
        makers: dict[object, Callable[[], SampleStore[Any]]] = {
            **{log.identity: partial(_store_in, log) for log in self._logs},
            **{path: partial(SampleFolder, path, layout) for path, layout in plan.sample_folders.items()},
        }
        if list(makers) != list(self._stores):
            self._stores = {key: self._stores.get(key) or make() for key, make in makers.items()}
            self.library.stores = list(self._stores.values())

    def probe(self, now: float) -> bool:
        """Searches a piece of the logs that no parser tells us of. Returns whether more is waiting."""
        untold = [log for log in self._logs if log.store or (self._plan and log in self._plan.lesser)]
        stamps = [(log.size, log.last_write) for log in untold]
        if self.has_any or not untold or stamps == self._probed or now - self._probed_at < _PROBE_SECONDS:
            return False
        has_more = self.library.scan([self._stores[log.identity] for log in untold])
        if not has_more:
            self._probed, self._probed_at = stamps, now
        self.has_any = bool(self.library.sets())
        return has_more


def _store_in(log: Log) -> SampleStore[Any]:
    if log.stored:
        from trainwatch_core.samples.trackio_media import TrackioSamples

        return TrackioSamples(log.path, log.stored.key)
    if log.format_name == "wandb":
        from trainwatch_core.samples.wandb_media import WandbSamples

        return WandbSamples(log.path)
    from trainwatch_core.samples.event_files import EventSamples

    return EventSamples(log.path)
