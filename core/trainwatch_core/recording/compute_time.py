"""How long a rank works on its own, which names a straggler: under DDP all ranks' whole steps take equally long.

DDP waits for the other ranks at the very end of backward(), so the clock runs from one log() to a gradient hook.
It is paused for the waits in between that `peer_waits` knows.
"""

import time
from collections import deque
from typing import Any

import torch

from trainwatch_core.recording.tensors import is_capturing_graph

_MOST_AWAITED = 64
_MOST_MOMENTS = 64  # an evaluation gathers without end

Moment = Any  # seconds on the host, or a CUDA event


class ComputeClock:
    def __init__(self) -> None:
        self._device: torch.device | None = None
        self._moments: list[Moment] = []  # of the step under way: at these the clock started and stopped in turn
        self._steps: deque[list[Moment]] = deque(maxlen=_MOST_AWAITED)

    def start(self, device: torch.device) -> None:
        self._device, self._moments = device, [_now(device)]

    def pause(self) -> None:
        if len(self._moments) % 2 and len(self._moments) < _MOST_MOMENTS:
            self._mark()

    def resume(self) -> None:
        if self._moments and not len(self._moments) % 2:
            self._mark()

    def _mark(self) -> None:
        try:
            self._moments += [_now(self._device)] if self._device and not is_capturing_graph() else []
        except Exception:  # this runs inside the trainer's own call, which will meet a broken device by itself
            self._moments = []

    def stop(self, device: torch.device) -> None:
        """Only the first backward() counts: under accumulation, later ones may follow a wait."""
        if len(self._moments) % 2:
            self._steps.append([*self._moments, _now(device)])
        self._moments = []

    def seconds(self) -> float | None:
        """Of the latest step that the device has finished. On CUDA that is usually the step before this one."""
        seconds = None
        while self._steps and (isinstance(self._steps[0][-1], float) or self._steps[0][-1].query()):
            moments = self._steps.popleft()
            seconds = sum(map(_between, moments[::2], moments[1::2]))
        return None if seconds is None else round(seconds, 6)


def _between(began: Moment, ended: Moment) -> float:
    return float(ended - began if isinstance(ended, float) else began.elapsed_time(ended) / 1000)


def _now(device: torch.device) -> Moment:
    if device.type != "cuda":
        return time.perf_counter()
    # The host runs ahead of a CUDA device and waits in unrelated places, so its clock says nothing there.
    event: Any = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    event.record(torch.cuda.current_stream(device))
    return event
