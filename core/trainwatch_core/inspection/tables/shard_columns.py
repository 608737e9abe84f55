"""Shards whose columns differ. We read them together, but the datasets library refuses the folder."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from trainwatch_core.common.text import plural
from trainwatch_core.inspection.files import FileError
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.tables.table import TableReport, is_numeric

_NAMES_LISTED = 5
_IN_WORDS = {"String": "text", "Categorical": "text", "List": "a list", "Array": "a list", "Struct": "an object"}
_IN_WORDS |= {"Object": "an object", "Boolean": "a boolean"}


def check_alike(folder: Path, first: TableReport, other: TableReport) -> None:
    """Files that share few of their columns are not shards of one set."""
    names = [{column.key for column in shard.columns} for shard in (first, other)]
    if 2 * len(names[0] & names[1]) <= min(map(len, names)):
        cause = f"is not one data set: {first.path.name} and {other.path.name} have different columns"
        raise FileError(folder, cause, "not_a_model")


def differences(shards: Sequence[TableReport]) -> Iterator[Problem]:
    splits = defaultdict(list)  # those that `save_to_disk` puts in folders of their own may differ in their columns
    for shard in shards:
        splits[shard.path.parent].append(shard)
    for split in splits.values():
        yield from _other_columns(split)
    yield from _other_types(shards)


def _other_columns(shards: Sequence[TableReport]) -> Iterator[Problem]:
    files_by_names: defaultdict[frozenset[str], list[str]] = defaultdict(list)
    for shard in shards:
        files_by_names[_names_in(shard)].append(shard.path.name)
    usual = max(files_by_names, key=lambda names: len(files_by_names[names]))
    for names, (file, *alike) in files_by_names.items():
        if names != usual:
            found = [
                f"{verb} {_listed(odd)}" for verb, odd in (("adds", names - usual), ("lacks", usual - names)) if odd
            ]
            message = f"has other columns than {files_by_names[usual][0]}: it {' and '.join(found)}"
            message += f", as with {plural(len(alike), 'more file')}" if alike else ""
            yield Problem("warning", "different_columns", file, message)


def _names_in(shard: TableReport) -> frozenset[str]:
    """In JSON, whether a nested key occurs in a file is a matter of chance."""
    nested = [] if shard.format.startswith("JSON") else [path for each in shard.columns for path in each.field_kinds]
    return frozenset([column.key for column in shard.columns] + [path for path in nested if not path.endswith("[]")])


def _listed(names: frozenset[str]) -> str:
    more = f" and {len(names) - _NAMES_LISTED:,} more" if len(names) > _NAMES_LISTED else ""
    return ", ".join(sorted(names)[:_NAMES_LISTED]) + more


def _other_types(shards: Sequence[TableReport]) -> Iterator[Problem]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    first_file: dict[tuple[str, str], str] = {}
    for shard in shards:
        for path, kind in _kinds_in(shard):
            counts[path][kind] += 1
            first_file.setdefault((path, kind), shard.path.name)
    for path, kinds in counts.items():
        if len(kinds) > 1:
            found = (f"{kind} in {first_file[path, kind]}" for kind, _ in kinds.most_common())
            yield Problem("warning", "mixed_types", path, f"changes its type: it is {', but '.join(found)}")


def _kinds_in(shard: TableReport) -> Iterator[tuple[str, str]]:
    for column in shard.columns:
        dtypes = {column.key: column.dtype.partition("(")[0], **column.field_kinds}
        for path, dtype in dtypes.items():
            if dtype != "Null" and column.nulls != shard.rows:
                yield path, "a number" if is_numeric(dtype) else _IN_WORDS.get(dtype, dtype)
