"""The report on a file that torch.save wrote. Nothing is unpickled, so it needs no torch and runs no code."""

import re
from dataclasses import replace
from pathlib import Path

from trainwatch_core.inspection.files import FileError, stamp_of_content
from trainwatch_core.inspection.model import ModelReport, empty_weights, in_natural_order
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.torch_archive import FOREIGN, Archive, read_archive

SUFFIXES = (".pt", ".pth", ".ckpt", ".bin")
WEIGHTS_KEYS = ("state_dict", "model_state_dict", "model", "module", "model_state", "net")
_STATE_FILE = re.compile(r"(optimizer|scheduler|scaler|rng_state)(_\d+)?|.*_optim_states")


def read_torch(path: Path) -> ModelReport:
    stamp = stamp_of_content(path)
    try:
        archive = read_archive(path)
    except FileError as error:
        if error.code == "foreign":
            raise FileError(path, f"is damaged, or {FOREIGN}") from error
        raise
    weights_prefix = _weights_prefix(archive)
    optimizers = tuple({name.partition("param_groups.")[0] for name in archive.names if "param_groups." in name})
    holds_only_state = bool(_STATE_FILE.fullmatch(path.stem.lower()))
    # `_metadata` is where a state dict notes the version of each module.
    metadata = {name: value for name, value in archive.plain_values.items() if "._metadata." not in f".{name}"}
    tensors, counted = [], set()
    for name, tensor in archive.tensors.items():
        is_weight = name.startswith(weights_prefix) and not name.startswith(optimizers) and not holds_only_state
        if not is_weight and tensor.shape == () and tensor.chunks:  # counters, and a best score that begins as inf
            metadata[name] = tensor.load(Progress()).real.item()
            continue
        place = archive.places.get(name, name)  # tied weights lie in one place, and count once
        parameters = tensor.parameters if is_weight and place not in counted else 0
        if is_weight:
            counted.add(place)
        tensors.append(replace(tensor, name=tensor.name.removeprefix(weights_prefix), parameters=parameters))
    return ModelReport(
        path=path,
        kind="torch",
        format="PyTorch",
        size_bytes=stamp.size,
        # DeepSpeed's own checkpoint has placeholders by design: the weights lie with the optimizer.
        problems=tuple(
            replace(problem, severity="warning") if path.stem.endswith("_model_states") else problem
            for problem in empty_weights(tensors)
        ),
        tensors=in_natural_order(tensors),
        metadata=metadata,
        stamps=(stamp,),
    )


def _weights_prefix(archive: Archive) -> str:
    """A training checkpoint keeps its weights under one key, beside everything else."""
    return next((f"{key}." for key in WEIGHTS_KEYS if key in archive.sections), "")
