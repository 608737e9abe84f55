"""A tensor as a header describes it, and the way to its values."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainwatch_core.inspection.dtypes import DTYPES, viewed_as, widened
from trainwatch_core.inspection.files import FileError, reading
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.statistics import Statistics

CHUNK = 1 << 18  # values; every reader cuts here, so two tensors can be compared chunk by chunk
Chunks = Callable[[], Iterator[NDArray[Any]]]


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...] | None  # None when only an index names it
    dtype: str
    size_bytes: int
    parameters: int  # more than its elements when packed, none when it is bookkeeping
    chunks: Chunks | None = field(default=None, compare=False, repr=False)  # None when the values cannot be decoded
    stats: Statistics | None = None

    @property
    def elements(self) -> int:
        return 0 if self.shape is None else math.prod(self.shape)

    def read(self, progress: Progress) -> Iterator[NDArray[Any]]:
        """Flat chunks of the values. Raises FileError if the file has shrunk or gone."""
        for chunk in self.chunks() if self.chunks else ():
            progress.advance(chunk.size)
            yield chunk

    def load(self, progress: Progress) -> NDArray[np.float64]:
        """All values at once: for small tensors."""
        values: NDArray[np.float64] = np.concatenate([np.empty(0), *map(widened, self.read(progress))])
        return values.reshape(self.shape or ())

    def row(self, number: int) -> NDArray[np.float64]:
        """One row of a matrix, without reading the rest. Raises FileError."""
        if not isinstance(self.chunks, FileSpan) or not self.shape:
            raise FileError(Path(self.name), "cannot be read by rows", "not_opened")
        length = self.chunks.length // self.shape[0]
        part = replace(self.chunks, offset=self.chunks.offset + number * length, length=length)
        values: NDArray[np.float64] = np.concatenate([np.empty(0), *map(widened, part())])
        return values

    def to_json(self) -> dict[str, Any]:
        described = {"name": self.name, "shape": self.shape, "dtype": self.dtype, "parameters": self.parameters}
        return {**described, "stats": self.stats.to_json()} if self.stats else described


@dataclass(frozen=True)
class FileSpan:
    """Values in a file. They are read, never mapped: a mapped file that shrinks kills the process."""

    path: Path
    offset: int
    length: int
    chunk_bytes: int
    decode: Callable[[NDArray[np.uint8]], NDArray[Any]]

    def __call__(self) -> Iterator[NDArray[Any]]:
        with reading(self.path), self.path.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, self.length, self.chunk_bytes):
                wanted = min(self.chunk_bytes, self.length - start)
                data = file.read(wanted)
                if len(data) < wanted:
                    raise FileError(self.path, "shrank while it was being read", "truncated")
                yield self.decode(np.frombuffer(data, np.uint8))


def plain_span(path: Path, offset: int, length: int, dtype: str, swapped: bool = False) -> FileSpan:
    return FileSpan(path, offset, length, CHUNK * DTYPES[dtype][1], functools.partial(_decode_plain, dtype, swapped))


def _decode_plain(dtype: str, swapped: bool, data: NDArray[np.uint8]) -> NDArray[Any]:
    library_name, itemsize = DTYPES[dtype]
    return viewed_as(data.view(f"u{itemsize}").byteswap() if swapped else data, library_name)
