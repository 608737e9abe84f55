"""A model that is split over several files, as one report."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from trainwatch_core.common.text import plural
from trainwatch_core.inspection.files import FileError, read_json_object
from trainwatch_core.inspection.model import ModelReport, in_natural_order, missing_shard
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.tensors import Tensor

SHARD_NAME = re.compile(r"(?P<stem>.*)-(?P<number>\d{1,6})-of-(?P<count>\d{1,6})(?P<suffix>\.\w+)")
MOST_SHARDS = 10_000
Reader = Callable[[Path], ModelReport]


def numbered_shards(member: Path) -> list[Path]:
    """All the files that `name-00002-of-00005.ext` implies, present or not."""
    found = SHARD_NAME.fullmatch(member.name)
    if not found:
        return [member]
    count = int(found["count"])
    if count > MOST_SHARDS:
        raise FileError(member, f"is one of {count:,} shards; the limit is {MOST_SHARDS:,}")
    name = f"-{{:0{len(found['number'])}d}}-of-{found['count']}{found['suffix']}"
    paths = [member.with_name(found["stem"] + name.format(number)) for number in range(count + 1)]
    if not paths[0].exists():
        return paths[1:]
    return paths if paths[-1].exists() else paths[:-1]  # counted from 0, up to the last number or to the count


def read_shards(path: Path, shards: Sequence[Path], kind: str, read: Reader) -> ModelReport:
    """A shard that is missing or unreadable is a problem, and the rest are still reported."""
    parts, problems = [], []
    for shard in shards:
        try:
            if shard.exists():
                parts.append(read(shard))
            else:
                problems.append(missing_shard(shard))
        except FileError as error:
            parts.append(ModelReport.of_unreadable(error, kind))
    tensors: dict[str, Tensor] = {}
    for part in parts:
        problems += part.problems
        for tensor in part.tensors:
            if tensors.setdefault(tensor.name, tensor) is not tensor:
                problems.append(Problem("warning", "duplicate_tensor", tensor.name, f"is again in {part.path.name}"))
    metadata = dict(parts[0].metadata) if parts else {}
    for part in parts[1:]:
        metadata |= {key: value for key, value in part.metadata.items() if key not in metadata}
    return ModelReport(
        path=path,
        kind=kind,
        format=parts[0].format if parts else kind,
        size_bytes=sum(part.size_bytes for part in parts),
        problems=tuple(problems),
        facts=(("Shards", str(len(shards)) if len(parts) == len(shards) else f"{len(parts)} of {len(shards)}"),),
        tensors=in_natural_order(tensors.values()),
        metadata=metadata,
        array_readers={key: read for part in reversed(parts) for key, read in part.array_readers.items()},
        stamps=tuple(stamp for part in parts for stamp in part.stamps),
    )


def read_index(index: Path, kind: str, read: Reader) -> ModelReport:
    """Shards that the index does not list are ignored."""
    content = read_json_object(index)
    weight_map = content.get("weight_map")
    if not isinstance(weight_map, dict) or not all(isinstance(name, str) for name in weight_map.values()):
        raise FileError(index, "has no weight_map from tensor names to file names")
    names = sorted(set(weight_map.values()))
    if len(names) > MOST_SHARDS:
        raise FileError(index, f"lists {len(names):,} shards; the limit is {MOST_SHARDS:,}")
    report = read_shards(index, [index.parent / name for name in names], kind, read)
    absent = weight_map.keys() - {tensor.name for tensor in report.tensors}
    opened = {stamp.path for stamp in report.stamps}
    lost = sorted(name for name in absent if index.parent / weight_map[name] in opened)
    problems = report.problems
    if lost:
        message = f"is not in the shard that the index names ({plural(len(lost), 'such tensor')})"
        problems += (Problem("error", "missing_tensor", lost[0], message),)
    totals = content["metadata"] if isinstance(content.get("metadata"), dict) else {}
    declared = totals.get("total_parameters")
    return replace(
        report,
        problems=problems,
        tensors=in_natural_order([*report.tensors, *(Tensor(name, None, "missing", 0, 0) for name in absent)]),
        metadata=totals | report.metadata,
        declared_parameters=declared if absent and isinstance(declared, int) and 0 < declared < 2**63 else None,
    )
