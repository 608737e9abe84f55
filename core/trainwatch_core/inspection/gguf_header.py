"""The GGUF header. Long arrays are skipped by length, which is why a large vocabulary opens at once."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from trainwatch_core.common.text import size
from trainwatch_core.inspection.files import FileError, reading

MOST_HEADER_BYTES = 256_000_000
MOST_STRING_BYTES = 64_000_000
MOST_ENTRIES = 250_000  # of each: metadata keys, tensors, nested arrays
MOST_STRINGS = 16_000_000
MOST_NESTING = 8
MOST_DIMENSIONS = 8
LONGEST_UNFOLDED = 64
_KEPT_OF_FOLDED = 8
_WINDOW = 1 << 20

_STRING, _ARRAY = 8, 9
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}


@dataclass(frozen=True)
class TensorEntry:
    name: str
    shape: tuple[int, ...]  # in torch's order
    type_id: int
    offset: int  # from the start of the data


@dataclass(frozen=True)
class Header:
    version: int
    big_endian: bool
    metadata: dict[str, Any]  # a long array is {"length": …, "first": […]}
    tensors: list[TensorEntry]
    end: int
    long_arrays: dict[str, range]  # the bytes that each takes


def read_header(file: BinaryIO, file_size: int, path: Path) -> Header:
    return _HeaderParser(file, file_size, path).header()


def read_long_array(path: Path, place: range, big_endian: bool) -> list[Any]:
    """Of strings or numbers. `place` comes from a header that has been held to the limits."""
    with reading(path), path.open("rb") as file:
        file.seek(place.start)
        data = file.read(len(place))
    order = ">" if big_endian else "<"
    try:
        type_id, length = struct.unpack_from(f"{order}IQ", data)
        offset = struct.calcsize(f"{order}IQ")
        if type_id != _STRING:
            return list(struct.unpack_from(f"{order}{length}{_SCALARS[type_id]}", data, offset))
        texts, length_at = [], struct.Struct(f"{order}Q").unpack_from
        for _ in range(length):
            start = offset + 8
            offset = start + length_at(data, offset)[0]
            texts.append(data[start:offset].decode("utf-8", "backslashreplace"))
        return texts
    except (struct.error, KeyError, OverflowError) as error:
        raise FileError(path, "has an array that is not of strings or numbers, or that changed meanwhile") from error


class _HeaderParser:
    def __init__(self, file: BinaryIO, file_size: int, path: Path) -> None:
        self._file, self._size, self._path = file, file_size, path
        self._order = "<"
        self._position = 0
        self._arrays = 0

    def header(self) -> Header:
        if self._size < 4 or self._bytes(4) != b"GGUF":
            raise FileError(self._path, "is not a GGUF file: it does not begin with GGUF")
        raw_version = self._bytes(4)
        big_endian = raw_version[:2] == b"\0\0"
        self._order = ">" if big_endian else "<"
        (version,) = struct.unpack(self._order + "I", raw_version)
        if version not in (2, 3):
            raise FileError(self._path, f"is GGUF version {version}; versions 2 and 3 are supported")
        tensor_count = self._count("Q", "tensors", MOST_ENTRIES)
        key_count = self._count("Q", "metadata keys", MOST_ENTRIES)
        metadata, long_arrays = {}, {}
        for _ in range(key_count):
            key, type_id, start = self._string(), self._scalar("I"), self._position
            metadata[key] = self._value(type_id, 0)
            if isinstance(metadata[key], dict):
                long_arrays[key] = range(start, self._position)
        tensors = [self._tensor() for _ in range(tensor_count)]
        return Header(version, big_endian, metadata, tensors, self._position, long_arrays)

    def _tensor(self) -> TensorEntry:
        name = self._string()
        dimensions = [self._scalar("Q") for _ in range(self._count("I", "dimensions", MOST_DIMENSIONS))]
        return TensorEntry(name, tuple(reversed(dimensions)), self._scalar("I"), self._scalar("Q"))

    def _value(self, type_id: int, depth: int) -> Any:
        if type_id == _STRING:
            return self._string()
        if type_id == _ARRAY:
            return self._array(depth + 1)
        return self._scalar(self._code(type_id))

    def _array(self, depth: int) -> Any:
        self._arrays += 1
        if depth > MOST_NESTING or self._arrays > MOST_ENTRIES:
            raise FileError(self._path, f"is over the limit of {MOST_ENTRIES:,} arrays, nested {MOST_NESTING} deep")
        type_id = self._scalar("I")
        length = self._count("Q", "array items", MOST_STRINGS if type_id == _STRING else MOST_HEADER_BYTES)
        kept = length if length <= LONGEST_UNFOLDED else _KEPT_OF_FOLDED
        first = [self._value(type_id, depth) for _ in range(kept)]
        if type_id == _STRING:
            self._skip_strings(length - kept)
        elif type_id == _ARRAY:
            for _ in range(length - kept):
                self._array(depth + 1)
        else:
            self._advance((length - kept) * struct.calcsize(self._order + self._code(type_id)))
            self._file.seek(self._position)
        return first if kept == length else {"length": length, "first": first}

    def _skip_strings(self, remaining: int) -> None:
        length_at = struct.Struct(self._order + "Q").unpack_from
        while remaining:
            window = self._file.read(_WINDOW)
            offset, last = 0, len(window) - 8
            if last < 0:
                raise self._cut_off()
            while remaining and offset <= last:
                offset += 8 + length_at(window, offset)[0]
                remaining -= 1
            self._advance(offset)
            self._file.seek(self._position)

    def _code(self, type_id: int) -> str:
        if type_id not in _SCALARS:
            raise FileError(self._path, f"is corrupt: unknown value type {type_id} before byte {self._position:,}")
        return _SCALARS[type_id]

    def _count(self, code: str, things: str, limit: int) -> int:
        count: int = self._scalar(code)
        if count > limit:
            raise FileError(self._path, f"claims {count:,} {things} at byte {self._position:,}; the limit is {limit:,}")
        return count

    def _string(self) -> str:
        return self._bytes(self._count("Q", "bytes of text", MOST_STRING_BYTES)).decode(errors="backslashreplace")

    def _scalar(self, code: str) -> Any:
        layout = self._order + code
        value = struct.unpack(layout, self._bytes(struct.calcsize(layout)))[0]
        return float(f"{value:.7g}") if code == "f" else value  # 1e-05 as it was written, not 9.999999747e-06

    def _bytes(self, length: int) -> bytes:
        self._advance(length)
        data = self._file.read(length)
        if len(data) < length:
            raise self._cut_off()
        return data

    def _advance(self, length: int) -> None:
        self._position += length
        if self._position > self._size:
            raise self._cut_off()
        if self._position > MOST_HEADER_BYTES:
            raise FileError(self._path, f"has a header over the limit of {size(MOST_HEADER_BYTES)}")

    def _cut_off(self) -> FileError:
        return FileError(self._path, f"is corrupt or cut off: its header runs past its {size(self._size)}")
