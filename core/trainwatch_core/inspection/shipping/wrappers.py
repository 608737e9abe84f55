"""Names that a wrapper left in a saved model or adapter, so that no loader matches them."""

import re
from collections.abc import Sequence

from trainwatch_core.inspection.shipping.checklist import Checklist
from trainwatch_core.inspection.tensors import Tensor

_WRAPPERS = {
    "_orig_mod.": "torch.compile",
    "_fsdp_wrapped_module.": "FSDP",
    "_checkpoint_wrapped_module.": "activation checkpointing",
    "_forward_module.": "Lightning Fabric",
}
_PARALLEL = re.compile(r"(base_model\.model\.)?module\.")  # further in, `module` may be a model's own name


def check_wrappers(tensors: Sequence[Tensor], outcome: str, checklist: Checklist) -> bool:
    """Whether the names are free of them."""
    checklist.done("names")
    for prefix, wrapper in {**_WRAPPERS, "module.": "DistributedDataParallel or DeepSpeed"}.items():
        has_it = _PARALLEL.match if prefix == "module." else re.compile(rf"(?<![^.]){re.escape(prefix)}").search
        names = [tensor.name for tensor in tensors if prefix in tensor.name and has_it(tensor.name)]
        if names:
            fault = f"has the prefix {prefix} of {wrapper}, as {len(names):,} of {len(tensors):,} names do; {outcome}"
            fix = "Save the unwrapped model, or strip that from the names"
            checklist.add("error", "wrapper_prefix", names[0], fault, fix)
            return False
    return True


def check_merged(tensors: Sequence[Tensor], checklist: Checklist) -> bool:
    """Whether a whole model is free of PEFT's wrappers."""
    for tensor in tensors:
        if tensor.name.startswith("base_model.model.") or tensor.name.endswith(".base_layer.weight"):
            fault = "is named as inside a PEFT wrapper, so transformers will not match it and leaves the weight random"
            fix = "Call merge_and_unload(), and save the model that it returns"
            checklist.add("error", "unmerged_adapter", tensor.name, fault, fix)
            return False
    return True
