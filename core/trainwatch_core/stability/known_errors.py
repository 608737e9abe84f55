"""What to do about the errors that training jobs often die of."""

import re

# The first match wins, so the particular comes before the general.
_ADVICE = {
    r"(?:insufficient|out of) shared memory|\bshm\b|killed by signal: Bus error|unable to write to file </torch_": (
        "The loader's workers ran out of shared memory. Enlarge /dev/shm (docker run --shm-size), or use fewer workers."
    ),
    r"No space left|quota exceeded|StreamWriter failed|unexpected pos \d|not enough free disk|os error (?:28|122)\b": (
        "The disk is probably full, or over its quota. Free some space, and keep fewer checkpoints."
    ),
    r"loss scale (?:is )?already at minimum|minimum loss scale": (
        "The gradients overflow at every loss scale. Train in bf16, or go back to before the overflows began and"
        " lower the learning rate."
    ),
    r"Loss is (?:nan|inf)|returned nan values|probability tensor contains|found NaN|is non-finite": (
        "The numbers went bad before this. Look at the last batches, and try bf16 or a lower learning rate."
    ),
    r"oom[-_]?kill|exceeded .{0,20}memory limit|TERM_MEMLIMIT|job killed: [pv]{0,2}mem\b|task \d+: Out Of Memory"
    r"|DefaultCPUAllocator|std::bad_alloc|^MemoryError|Cannot allocate memory"
    r"|Unable to allocate .{0,20} for an array": (
        "The machine ran out of memory, not the GPU. Ask for more, use fewer loader workers, or hold less data at once."
    ),
    r"^Killed\b(?! by)|(?:\d|signal:) Killed\b|SIGKILL|code (?:= )?(?:137|-9)\b": (
        "Something killed it, most often because the machine ran out of memory. Ask dmesg or the scheduler."
    ),
    r"uncorrectable|fallen off the bus|GPU is lost|node failure": (
        "This is a hardware fault. Report the node, and start the job on another."
    ),
    r"device-side assert|index out of range in self|Target -?\d+ is out of bounds": (
        "Most often a label or token id is beyond the model's classes or vocabulary. The same batch on the CPU, or with"
        " CUDA_LAUNCH_BLOCKING=1, shows the line."
    ),
    r"illegal memory access|unspecified launch failure": (
        "Run with CUDA_LAUNCH_BLOCKING=1 to find the kernel. If it happens on one GPU only, suspect that GPU."
    ),
    r"no kernel image|driver version is insufficient|driver on your system is too old": (
        "This build does not fit the GPU or its driver. Install one that does."
    ),
    r"Expected to have finished reduction": (
        "Some parameters got no gradient. Freeze them, or give DDP find_unused_parameters=True."
    ),
    r"Too many open files|received 0 items of ancdata": (
        "Raise the limit on open files (ulimit -n), or use fewer loader workers."
    ),
    r"Address already in use|EADDRINUSE": "Another job has that port. End it, or choose another master port.",
    r"StreamReader failed|HeaderTooLarge|MetadataIncompleteBuffer|incomplete metadata": (
        "The file that it loads is damaged or was cut short. Use an earlier checkpoint, or fetch the file again."
    ),
}
_PATTERNS = {re.compile(pattern, re.IGNORECASE): advice for pattern, advice in _ADVICE.items()}


def advice_on(error: str) -> str | None:
    return next((advice for pattern, advice in _PATTERNS.items() if pattern.search(error)), None)
