"""One safetensors file. The library decides what is valid; the header says where each tensor lies."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from trainwatch_core.common.text import size
from trainwatch_core.inspection.dtypes import DTYPES, viewed_as
from trainwatch_core.inspection.files import FileError, first_line, reading, stamp_of_content
from trainwatch_core.inspection.model import ModelReport, empty_weights, in_natural_order
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.tensors import CHUNK, Chunks, FileSpan, Tensor, plain_span

MOST_HEADER_BYTES = 100_000_000  # the library's own limit


def read_safetensors(path: Path) -> ModelReport:
    stamp = stamp_of_content(path)
    with reading(path), path.open("rb") as file:
        header_bytes = int.from_bytes(file.read(8), "little")
        if file.peek(1)[:1] not in (b"{", b" "):
            raise FileError(path, "is not a safetensors file: it does not begin with a JSON header")
        if header_bytes > MOST_HEADER_BYTES:
            raise FileError(path, f"claims a header of {size(header_bytes)}; the limit is {size(MOST_HEADER_BYTES)}")
        if 8 + header_bytes > stamp.size:
            raise FileError(path, f"is cut off inside its header, after {size(stamp.size)}", "truncated")
        header = file.read(header_bytes)
    refusal = _refusal(path, header, stamp.size)
    try:
        entries = json.loads(header)
        metadata = dict(entries.pop("__metadata__", None) or {})
        data_start = 8 + header_bytes
        tensors = [_tensor(path, name, entry, data_start, stamp.size) for name, entry in entries.items()]
        wanted = data_start + max((entry["data_offsets"][1] for entry in entries.values()), default=0)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise FileError(path, f"is not a valid safetensors file: {refusal or first_line(error)}") from error
    problems = empty_weights(tensors)
    if wanted > stamp.size and "incomplete" in str(refusal).lower():
        problems = (truncation(path, stamp.size, wanted), *problems)
    elif refusal:
        raise FileError(path, f"is not a valid safetensors file: {refusal}")
    return ModelReport(
        path=path,
        kind="safetensors",
        format="safetensors",
        size_bytes=stamp.size,
        problems=problems,
        tensors=in_natural_order(tensors),
        metadata=metadata,
        stamps=(stamp,),
    )


def truncation(path: Path, present: int, wanted: int) -> Problem:
    message = f"is truncated: the last {size(wanted - present)} of {size(wanted)} are missing"
    return Problem("error", "truncated", path.name, message)


@contextmanager
def _stand_in(path: Path, header: bytes, file_size: int) -> Iterator[str | Path]:
    """A sparse copy of the header. The library maps what it checks, and a mapped file that shrinks kills us."""
    if not hasattr(os, "memfd_create"):
        yield path
        return
    with os.fdopen(os.memfd_create("header"), "wb") as copy:
        copy.write(len(header).to_bytes(8, "little") + header)
        copy.truncate(file_size)
        yield f"/proc/self/fd/{copy.fileno()}"


def _refusal(path: Path, header: bytes, file_size: int) -> str | None:
    try:
        with reading(path), _stand_in(path, header, file_size) as copy, safe_open(copy, "np", backend="pread"):
            return None
    except SafetensorError as error:
        return first_line(error).removeprefix("Error while deserializing header: ")


def _tensor(path: Path, name: str, entry: dict[str, Any], data_start: int, file_size: int) -> Tensor:
    shape, dtype = tuple(map(int, entry["shape"])), str(entry["dtype"])
    start, stop = (data_start + int(offset) for offset in entry["data_offsets"])
    chunks: Chunks | None = None
    if stop <= file_size and dtype in DTYPES:
        chunks = plain_span(path, start, stop - start, dtype)
    elif stop <= file_size and dtype == "F4":
        chunks = FileSpan(path, start, stop - start, CHUNK // 2, _unpack_f4)
    return Tensor(name, shape, dtype, stop - start, math.prod(shape), chunks)


def _unpack_f4(data: NDArray[np.uint8]) -> NDArray[Any]:
    return viewed_as(np.stack((data & 15, data >> 4), axis=1).ravel(), "float4_e2m1fn")
