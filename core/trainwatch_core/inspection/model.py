"""The report on a model or an adapter, whatever its file format."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from trainwatch_core.inspection.files import FileError, Stamp, natural_key
from trainwatch_core.inspection.lora import Adapter, LoraModule
from trainwatch_core.inspection.module_tree import LayerGrid, Node, layer_grid, module_tree, parameters_by_role
from trainwatch_core.inspection.report import Problem, Report
from trainwatch_core.inspection.tensors import Tensor

VALUES_NOT_READ = "values (not scanned)"
INCOMPLETE = {"truncated", "missing_shard", "missing_tensor", "missing_weights", "lfs_pointer", "empty_file"}
INCOMPLETE |= {"corrupt", "unreadable", "not_opened"}


@dataclass(frozen=True)
class DtypeShare:
    dtype: str
    tensors: int
    parameters: int
    size_bytes: int


@dataclass(frozen=True, kw_only=True)
class ModelReport(Report):
    tensors: tuple[Tensor, ...] = ()  # in natural order
    metadata: dict[str, Any] = field(default_factory=dict)
    stamps: tuple[Stamp, ...] = ()
    declared_parameters: int | None = None  # an index's total, which stands in while shards are missing
    is_count_known: bool = True  # not where weights are packed in an unknown way
    format_keys: dict[str, Any] = field(default_factory=dict)  # what this format adds to the JSON
    array_readers: dict[str, Callable[[], object]] = field(default_factory=dict, compare=False, repr=False)
    adapter: Adapter | None = None
    modules: tuple[LoraModule, ...] = ()
    scanned: bool = False

    @classmethod
    def of_unreadable(cls, error: FileError, kind: str) -> "ModelReport":
        size_bytes = error.path.stat().st_size if error.path.is_file() else 0
        return cls(path=error.path, kind=kind, format=kind, size_bytes=size_bytes, problems=(Problem.of(error),))

    @property
    def is_whole(self) -> bool:
        """Whether every tensor is there to be read."""
        return not any(problem.code in INCOMPLETE for problem in self.problems)

    def whole_array(self, key: str) -> list[Any]:
        """An array of a GGUF's metadata, which holds only the start of a long one. Raises FileError."""
        value = self.array_readers[key]() if key in self.array_readers else self.metadata.get(key)
        return value if isinstance(value, list) else []

    @cached_property
    def parameter_count(self) -> int | None:
        if not self.is_count_known:
            return None
        return self.declared_parameters or sum(tensor.parameters for tensor in self.tensors)

    @cached_property
    def tree(self) -> Node:
        return module_tree(self.tensors)

    @cached_property
    def roles(self) -> list[tuple[str, int]]:
        return parameters_by_role(self.tensors)

    @cached_property
    def layer_maps(self) -> dict[str, LayerGrid]:
        """What a scan found, by layer and module: the size of an adapter's updates, or the spread of weights."""
        if self.adapter:
            maps = {
                "‖ΔW‖": {m.name: m.delta_norm for m in self.modules if m.delta_norm is not None},
                "Effective rank": {m.name: m.effective_rank for m in self.modules if m.effective_rank is not None},
            }
        else:
            matrices = [(t.name, t.stats) for t in self.tensors if t.stats and t.parameters and len(t.shape or ()) > 1]
            maps = {"Weight std": {name: s.std if s.finite == s.count else math.nan for name, s in matrices}}
        return {title: grid for title, values in maps.items() if (grid := layer_grid(values))}

    @cached_property
    def dtypes(self) -> list[DtypeShare]:
        """Largest first."""
        groups = defaultdict(list)
        for tensor in self.tensors:
            if tensor.shape is not None:
                groups[tensor.dtype].append(tensor)
        shares = [
            DtypeShare(dtype, len(group), sum(t.parameters for t in group), sum(t.size_bytes for t in group))
            for dtype, group in groups.items()
        ]
        return sorted(shares, key=lambda share: (-share.parameters, share.dtype))

    def to_json(self) -> dict[str, Any]:
        described = {
            **super().to_json(),
            "tensor_count": len(self.tensors),
            "parameter_count": self.parameter_count,
            **self.format_keys,
            "dtypes": [asdict(share) for share in self.dtypes],
            "metadata": self.metadata,
        }
        if self.adapter:
            described |= {"adapter": self.adapter.to_json(), "modules": [module.to_json() for module in self.modules]}
        return {**described, "tensors": [tensor.to_json() for tensor in self.tensors]}


def in_natural_order(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    return tuple(sorted(tensors, key=lambda tensor: natural_key(tensor.name)))


def empty_weights(tensors: Iterable[Tensor]) -> tuple[Problem, ...]:
    """Sharded training (ZeRO-3, FSDP) leaves flat placeholders when weights are saved without being gathered."""
    problems = []
    for tensor in tensors:
        if tensor.shape == (0,) and tensor.name.endswith("weight"):
            message = "is empty, as ZeRO-3 and FSDP leave it, so it will not load. Gather the weights when saving."
            problems.append(Problem("error", "empty_tensor", tensor.name, message))
        elif tensor.elements == 0 and len(tensor.shape or ()) > 1:
            message = "has no elements; were sharded weights saved ungathered?"
            problems.append(
                Problem("error" if "lora" in tensor.name else "warning", "empty_tensor", tensor.name, message)
            )
    return tuple(problems)


def missing_shard(path: Path) -> Problem:
    return Problem("error", "missing_shard", path.name, "is missing")
