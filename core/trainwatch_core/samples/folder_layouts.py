"""The folders in which trainers keep samples, told by the names of their files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trainwatch_core.common.lenient_json import object_in
from trainwatch_core.inputs.recognition import head_of
from trainwatch_core.samples.items import SampleKind

RECORDERS_SUFFIX = ".samples"
_IMAGE = r"\.(?:png|jpe?g|webp|gif)"
_RANK = r"(?:\.rank(?P<rank>\d{1,9}))?"
_VERL_ROW = re.compile(rb'\s*\{\s*"input"\s*:\s*"')
_HEAD_BYTES = 1 << 13
_NAMES_TRIED = 8  # at each end of a listing


@dataclass(frozen=True)
class FileName:
    """`pattern` has the group `step`, and may have `name`, `slot`, `rank` and `epoch`."""

    kind: SampleKind
    pattern: re.Pattern[str]


FolderLayout = tuple[FileName, ...]

_TRL = (FileName("text", re.compile(r"completions_(?P<step>\d{5,12})\.parquet")),)
_VERL = (FileName("text", re.compile(r"(?P<step>\d{1,12})\.jsonl")),)
_KOHYA = (
    FileName(
        "images",
        re.compile(
            rf"(?:(?P<name>.+)_)?(?P<epoch>e)?(?P<step>\d{{6,9}})_(?P<slot>\d{{2,3}})_\d{{14}}(?:_\d+)?{_IMAGE}"
        ),
    ),
)
_AI_TOOLKIT = (FileName("images", re.compile(rf"\d{{13}}_+(?P<step>\d{{9}})_(?P<slot>\d{{1,4}}){_IMAGE}")),)
_RECORDER = (
    FileName("text", re.compile(rf"(?P<name>.+)_(?P<step>-?\d{{1,13}}){_RANK}\.jsonl")),
    FileName("images", re.compile(rf"(?P<name>.+)_(?P<step>-?\d{{1,13}})_(?P<slot>\d{{1,4}}){_RANK}\.png")),
)


def layout_of(folder: Path, file_names: Sequence[str]) -> FolderLayout | None:
    """A few names tell, as most folders hold no samples and some hold very many files."""
    if folder.name.endswith(RECORDERS_SUFFIX):
        return _RECORDER
    for name in dict.fromkeys([*file_names[:_NAMES_TRIED], *file_names[-_NAMES_TRIED:]]):
        for layout in (_TRL, _KOHYA, _AI_TOOLKIT):
            if layout[0].pattern.fullmatch(name):
                return layout
        # The logs of a sweep may be numbered too.
        if _VERL[0].pattern.fullmatch(name) and (head := head_of(folder / name, _HEAD_BYTES)):
            return _VERL if _is_a_rollout(head) else None
    return None


def _is_a_rollout(head: bytes) -> bool:
    """A row may be longer than the head."""
    row = object_in(head.partition(b"\n")[0].decode("utf-8-sig", "replace"))
    return bool(_VERL_ROW.match(head)) if row is None else {"input", "output"} <= row.keys()


def is_sample_file(layout: FolderLayout, name: str) -> bool:
    return any(file.pattern.fullmatch(name) for file in layout)
