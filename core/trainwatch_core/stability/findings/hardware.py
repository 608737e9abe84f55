"""What the NVIDIA driver reported of the job's GPUs. The job may well run on, so it is no crash by itself."""

from trainwatch_core.hardware.faults import Action, GpuFault
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_FAULT = "GPU {gpu:count} of {host} {what}."
# The sentence has the action too, as the advice that is shown may be that of a crash.
_WORDINGS: dict[Action, Wording] = {
    "drain": Wording(
        f"{_FAULT} Drain this node.", "Have {host} drained and its GPU reset, and resume on another node."
    ),
    "restart": Wording(f"{_FAULT} The node is fit for use.", "Just restart the job. There is no need to drain {host}."),
    "cool": Wording(_FAULT, "Have its cooling checked, and drain {host} if it lasts. A restart will not help."),
}


def find(fault: GpuFault, host: str, span: Span) -> Finding:
    return Finding("hardware", None, span, _WORDINGS[fault.action].of(gpu=fault.gpu, host=host, what=fault.what))
