"""Listens to the driver for Xid events, uncorrected ECC errors and overheating. No GPU or no answer means no fault."""

import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from trainwatch_core.hardware.faults import GpuFault, xid_fault

_PAUSE_SECONDS = 2
_LAST_LOOK_SECONDS = 1
_HOT_SECONDS = 30  # GPUs brush their limit all the time
_THERMAL_SLOWDOWN = 0x020 | 0x040  # NVML's clock event bits, of software and of hardware
_OFF_THE_BUS = 79
_MOST_EVENTS_AT_ONCE = 100


class FaultWatch:
    def __init__(self, job_pids: Callable[[], Collection[int]]) -> None:
        self._job_pids = job_pids
        self._faults: dict[tuple[int, str], GpuFault] = {}  # by GPU and sort; an Xid often comes hundreds of times
        self._own: set[int] = set()
        self._ecc_errors: dict[int, int] = {}
        self._hot_since: dict[int, float] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="gpu-faults", daemon=True)
        self.faults: tuple[GpuFault, ...] = ()

    def start(self) -> None:
        """In a thread, as a broken GPU can make the driver wait for ever."""
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def last_look(self) -> tuple[GpuFault, ...]:
        """The fault that killed the job may be only a moment old."""
        self.stop()
        if self._thread.is_alive():
            self._thread.join(_LAST_LOOK_SECONDS)
        return self.faults

    def _watch(self) -> None:
        if not self.connect():
            return
        self.look(time.time())
        while not self._stopping.is_set():
            self._stopping.wait(_PAUSE_SECONDS)
            self.look(time.time())

    def connect(self) -> bool:
        import pynvml

        self._nvml: Any = pynvml
        self._devices: dict[int, Any] = {}
        self._events: Any = None
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            for index in range(pynvml.nvmlDeviceGetCount()):
                with suppress(pynvml.NVMLError):
                    self._devices[index] = pynvml.nvmlDeviceGetHandleByIndex(index)
            self._events = pynvml.nvmlEventSetCreate()
            for device in self._devices.values():
                with suppress(pynvml.NVMLError):
                    pynvml.nvmlDeviceRegisterEvents(device, pynvml.nvmlEventTypeXidCriticalError, self._events)
        return bool(self._devices)

    def look(self, now: float) -> None:
        self._read_xids(now)
        for index, device in self._devices.items():
            for question in (self._read_owner, self._read_ecc, self._read_heat):
                try:
                    question(index, device, now)
                except self._nvml.NVMLError as error:
                    if error.value == self._nvml.NVML_ERROR_GPU_IS_LOST:
                        self._add_xid(index, _OFF_THE_BUS, now)
        # In a container the driver's process ids are not ours, and then every GPU that we can see counts.
        self.faults = tuple(fault for fault in self._faults.values() if fault.gpu in self._own or not self._own)

    def _read_xids(self, now: float) -> None:
        with suppress(self._nvml.NVMLError):  # a timeout says that there are no more
            for _ in range(_MOST_EVENTS_AT_ONCE if self._events else 0):
                event = self._nvml.nvmlEventSetWait_v2(self._events, 0)
                self._add_xid(self._nvml.nvmlDeviceGetIndex(event.device), event.eventData, now)

    def _add_xid(self, index: int, xid: int, now: float) -> None:
        if fault := xid_fault(index, xid, now):
            self._faults.setdefault((index, f"xid {xid}"), fault)

    def _read_owner(self, index: int, device: Any, _now: float) -> None:
        if index not in self._own:
            users = {process.pid for process in self._nvml.nvmlDeviceGetComputeRunningProcesses(device)}
            if not users.isdisjoint(self._job_pids()):
                self._own.add(index)

    def _read_ecc(self, index: int, device: Any, now: float) -> None:
        nvml = self._nvml
        count = nvml.nvmlDeviceGetTotalEccErrors(
            device, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
        )
        if count > self._ecc_errors.setdefault(index, count):
            self._faults.setdefault((index, "ecc"), GpuFault(index, "had an uncorrected ECC error", "drain", now))

    def _read_heat(self, index: int, device: Any, now: float) -> None:
        try:
            reasons = self._nvml.nvmlDeviceGetCurrentClocksEventReasons(device)
        except self._nvml.NVMLError_FunctionNotFound:  # a driver from before 535
            reasons = self._nvml.nvmlDeviceGetCurrentClocksThrottleReasons(device)
        known = self._faults.get((index, "heat"))
        if not reasons & _THERMAL_SLOWDOWN:
            self._hot_since.pop(index, None)
            if known:
                self._faults[index, "heat"] = replace(known, is_over=True)
        elif now - self._hot_since.setdefault(index, now) >= _HOT_SECONDS:
            fault = GpuFault(index, "is too hot, and has slowed itself down", "cool", known.time if known else now)
            self._faults[index, "heat"] = fault
