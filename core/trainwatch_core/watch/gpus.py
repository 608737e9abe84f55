"""What the NVIDIA driver says about each GPU of this machine."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

# NVML's clock event bits. Idling, and a clock chosen for a display, are not throttling.
_THROTTLING = {
    0x002: "clock limit",
    0x004: "power cap",
    0x008: "hardware slowdown",
    0x010: "sync boost",
    0x020: "too hot",
    0x040: "too hot",
    0x080: "power brake",
    0x200: "board limit",
    0x400: "reliability limit",
}


@dataclass(frozen=True)
class MigInstance:
    """A slice of a GPU. The driver tells its memory, but not how busy it is."""

    index: int  # "Device" in `nvidia-smi -L`
    profile: str | None = None  # as "3g.40gb"
    memory_used: int | None = None  # bytes
    memory_total: int | None = None


@dataclass(frozen=True)
class GpuReading:
    """None is unknown: under MIG or in a container, the driver answers only some questions."""

    index: int  # as in nvidia-smi, whatever CUDA_VISIBLE_DEVICES says
    name: str | None = None
    utilisation: float | None = None  # percent
    memory_used: int | None = None  # bytes
    memory_total: int | None = None
    temperature: float | None = None  # °C
    power: float | None = None  # W
    power_limit: float | None = None
    throttling: tuple[str, ...] | None = None
    instances: tuple[MigInstance, ...] = ()


class GpuReader:
    """Never raises. The driver can take a while to answer, so read off the UI thread."""

    def __init__(self) -> None:
        self._nvml: Any = None
        self._may_start = True

    def read(self) -> tuple[GpuReading, ...]:
        """Empty without a driver, and after `close`."""
        if self._may_start:
            self._may_start = False
            self._nvml = _first_answer(_start_nvml)
        nvml = self._nvml
        if nvml is None:
            return ()
        return tuple(_read_device(nvml, index) for index in range(_first_answer(nvml.nvmlDeviceGetCount) or 0))

    def close(self) -> None:
        nvml, self._nvml, self._may_start = self._nvml, None, False
        if nvml is not None:
            _first_answer(nvml.nvmlShutdown)


def _start_nvml() -> Any:
    import pynvml

    pynvml.nvmlInit()
    return pynvml


def _read_device(nvml: Any, index: int) -> GpuReading:
    device = _first_answer(lambda: nvml.nvmlDeviceGetHandleByIndex(index))
    if device is None:
        return GpuReading(index)
    memory = _memory_of(nvml, device)
    return GpuReading(
        index=index,
        name=_first_answer(lambda: nvml.nvmlDeviceGetName(device)),
        utilisation=_first_answer(lambda: nvml.nvmlDeviceGetUtilizationRates(device).gpu),
        memory_used=None if memory is None else memory.used,
        memory_total=None if memory is None else memory.total,
        temperature=_first_answer(
            lambda: nvml.nvmlDeviceGetTemperatureV(device, nvml.NVML_TEMPERATURE_GPU),
            lambda: nvml.nvmlDeviceGetTemperature(device, nvml.NVML_TEMPERATURE_GPU),
        ),
        power=_first_answer(lambda: nvml.nvmlDeviceGetPowerUsage(device) / 1000),
        power_limit=_first_answer(lambda: nvml.nvmlDeviceGetEnforcedPowerLimit(device) / 1000),
        throttling=_first_answer(
            lambda: _reasons(nvml.nvmlDeviceGetCurrentClocksEventReasons(device)),
            lambda: _reasons(nvml.nvmlDeviceGetCurrentClocksThrottleReasons(device)),
        ),
        instances=_instances_of(nvml, device),
    )


def _instances_of(nvml: Any, device: Any) -> tuple[MigInstance, ...]:
    if _first_answer(lambda: nvml.nvmlDeviceGetMigMode(device)[0]) != nvml.NVML_DEVICE_MIG_ENABLE:
        return ()
    slots = _first_answer(lambda: nvml.nvmlDeviceGetMaxMigDeviceCount(device)) or 0
    return tuple(instance for slot in range(slots) if (instance := _read_instance(nvml, device, slot)))


def _read_instance(nvml: Any, device: Any, slot: int) -> MigInstance | None:
    """None for a slot that is empty, or that belongs to another job."""
    instance = _first_answer(lambda: nvml.nvmlDeviceGetMigDeviceHandleByIndex(device, slot))
    if instance is None:
        return None
    name = _first_answer(lambda: nvml.nvmlDeviceGetName(instance)) or ""  # as "NVIDIA H100 80GB HBM3 MIG 3g.40gb"
    memory = _memory_of(nvml, instance)
    return MigInstance(
        index=slot,
        profile=name.partition(" MIG ")[2] or None,
        memory_used=None if memory is None else memory.used,
        memory_total=None if memory is None else memory.total,
    )


def _memory_of(nvml: Any, device: Any) -> Any:
    # Version 2 leaves out the memory that the driver reserves, as nvidia-smi does.
    return _first_answer(
        lambda: nvml.nvmlDeviceGetMemoryInfo(device, nvml.nvmlMemory_v2),
        lambda: nvml.nvmlDeviceGetMemoryInfo(device),
    )


def _reasons(bits: int) -> tuple[str, ...]:
    return tuple(dict.fromkeys(reason for bit, reason in _THROTTLING.items() if bits & bit))


def _first_answer(*questions: Callable[[], T]) -> T | None:
    """Drivers and bindings of different ages have different spellings."""
    for question in questions:
        with suppress(Exception):  # besides NVMLError: a function that these bindings lack, a name that is not UTF-8
            return question()
    return None
