"""A fault of a GPU, and what to do about it. The actions follow NVIDIA's Xid catalog."""

from dataclasses import dataclass
from typing import Literal

Action = Literal["drain", "restart", "cool"]

# By Xid: what it means, and whether the GPU must leave service or the job need only start again.
_XIDS: dict[int, tuple[str, Action]] = {
    13: ("a graphics engine exception, usually the program's fault", "restart"),
    31: ("a memory page fault, usually the program's fault", "restart"),
    46: ("the GPU stopped processing", "drain"),
    48: ("a double-bit ECC error", "drain"),
    62: ("its internal controller halted", "drain"),
    64: ("a faulty memory row could not be remapped", "drain"),
    74: ("an NVLink error", "drain"),
    79: ("it has fallen off the bus", "drain"),
    94: ("a contained memory error", "restart"),
    95: ("an uncontained memory error", "drain"),
    109: ("a context switch timed out", "drain"),
    110: ("a security fault", "drain"),
    119: ("its system processor timed out", "drain"),
    120: ("an error in its system processor", "drain"),
    140: ("an unrecovered ECC error", "drain"),
    143: ("it failed to initialise", "drain"),
    **dict.fromkeys(range(144, 151), ("an NVLink error", "drain")),
}
# These follow another error, or report one that was mended.
_HARMLESS_XIDS = frozenset({43, 45, 63, 92})


@dataclass(frozen=True)
class GpuFault:
    gpu: int  # as in nvidia-smi
    what: str
    action: Action
    time: float
    is_over: bool = False  # only throttling ends


def xid_fault(gpu: int, xid: int, time: float) -> GpuFault | None:
    if xid in _HARMLESS_XIDS:
        return None
    meaning, action = _XIDS.get(xid, ("see the kernel's log", "restart"))
    return GpuFault(gpu, f"reported Xid {xid}: {meaning}", action, time)
