"""Where the tensors lie in a file that torch.save wrote, found without torch and without loading them.

A trainer's checkpoint holds objects of its own classes, which `torch.load(weights_only=True)` refuses, and can be
larger than the memory that training leaves free. So the pickle is read as inert data, and the values are streamed.
"""

import functools
import io
import math
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from trainwatch_core.inspection.dtypes import DTYPES, widened
from trainwatch_core.inspection.files import FileError, reading, stamp_of_content
from trainwatch_core.inspection.inert_pickle import InertObject, PersistentId, Reference, load_inert, parts_of
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.tensors import CHUNK, FileSpan, Tensor, plain_span
from trainwatch_core.inspection.torch_zip import ZIP_MAGIC, Compressed, Extent, read_zip

FOREIGN = "is not a file that torch.save wrote"
_LEGACY_MAGIC = b"\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # a pickled number; before torch 1.6
_LEGACY_VERSION = 1001
# The functions that make a tensor, and the place of their `backward_hooks` argument.
_REBUILDERS = {"_rebuild_tensor": None, "_rebuild_tensor_v2": 5, "_rebuild_tensor_v3": 5, "_rebuild_qtensor": 6}
_DAMAGED = "cannot be read: its list of contents is broken"
_LONGEST_SHOWN_LIST = 64
_DTYPE_OF_NAME = {library_name: name for name, (library_name, _) in DTYPES.items()} | {
    "DoubleStorage": "F64",
    "FloatStorage": "F32",
    "HalfStorage": "F16",
    "BFloat16Storage": "BF16",
    "LongStorage": "I64",
    "IntStorage": "I32",
    "ShortStorage": "I16",
    "CharStorage": "I8",
    "ByteStorage": "U8",
    "UntypedStorage": "U8",
    "BoolStorage": "BOOL",
    "ComplexFloatStorage": "C64",
    "ComplexDoubleStorage": "C128",
}


@dataclass(frozen=True)
class Archive:
    tensors: Mapping[str, Tensor]
    plain_values: Mapping[str, object]
    places: Mapping[str, object]  # where each tensor's values lie; equal for tied ones
    sections: frozenset[object]  # the outermost keys that hold a dictionary

    @property
    def names(self) -> list[str]:
        return [*self.plain_values, *self.tensors]

    def whole_number(self, name: str) -> int | None:
        """A counter, which may have been saved as a tensor."""
        value, tensor = self.plain_values.get(name), self.tensors.get(name)
        if tensor and tensor.elements == 1 and tensor.chunks:
            value = widened(next(tensor.read(Progress()))).item()
        if isinstance(value, float) and value.is_integer():
            return int(value)
        return value if type(value) is int else None


def read_archive(path: Path, part: Extent | None = None) -> Archive:
    """Raises FileError, with the code "foreign" if the file does not even begin like torch's."""
    part = part or Extent(0, stamp_of_content(path).size)
    with reading(path), path.open("rb", buffering=0) as whole:
        file = io.BufferedReader(_Window(whole, part))
        beginning = file.peek()[:32]
        if not beginning.startswith(ZIP_MAGIC) and _LEGACY_MAGIC not in beginning:
            is_cut_short = ZIP_MAGIC.startswith(beginning) or (b"\x80\x02" + _LEGACY_MAGIC).startswith(beginning)
            raise FileError(path, "is truncated", "truncated") if is_cut_short else FileError(path, FOREIGN, "foreign")
        try:
            content, storages = _read_zip(path, file) if beginning.startswith(ZIP_MAGIC) else _read_legacy(path, file)
            if any(storage.offset + storage.length > part.length for storage in storages.values()):
                raise FileError(path, "is truncated", "truncated")
            in_file = {key: Extent(part.offset + offset, length) for key, (offset, length) in storages.items()}
            return _archive(path, content, in_file)
        except FileError:
            raise
        except Exception as error:  # a damaged pickle fails in any way at all
            raise FileError(path, _DAMAGED) from error


def _read_zip(path: Path, file: IO[bytes]) -> tuple[object, dict[str, Extent]]:
    if not zipfile.is_zipfile(file):
        raise FileError(path, "is truncated: its zip directory is missing", "truncated")
    try:
        records, storages = read_zip(file)
    except Compressed:
        raise FileError(path, "is compressed or TorchScript, so not as torch.save writes", "not_opened") from None
    if "data.pkl" not in records:
        raise FileError(path, FOREIGN, "foreign")
    if records.get("byteorder") == b"big":
        raise FileError(path, "was saved on a big-endian machine", "not_opened")
    if "version" not in records and ".data/version" not in records:
        raise FileError(path, _DAMAGED)
    return load_inert(io.BytesIO(records["data.pkl"])), storages


def _read_legacy(path: Path, file: IO[bytes]) -> tuple[object, dict[str, Extent]]:
    """Five pickles, and then each storage after its number of elements."""
    pickles: list[Any] = [load_inert(file) for _ in range(5)]
    _magic, version, _machine, content, keys = pickles
    if version != _LEGACY_VERSION:
        raise FileError(path, _DAMAGED)
    described = {part[2]: part for _, part in parts_of(content) if _is_storage(part) and isinstance(part, tuple)}
    storages = {}
    for key in keys:
        _, kind, _, _, elements, _view = described[key]
        if kind.name not in _DTYPE_OF_NAME:
            raise FileError(path, f"holds a {kind.name}, which cannot be read", "not_opened")
        stated = file.read(8)
        if len(stated) < 8:
            raise FileError(path, "is truncated", "truncated")
        if int.from_bytes(stated, "little") != elements:
            raise FileError(path, _DAMAGED)
        storages[key] = Extent(file.tell(), elements * DTYPES[_DTYPE_OF_NAME[kind.name]][1])
        file.seek(sum(storages[key]))
    return content, storages


def _is_storage(value: object) -> bool:
    """("storage", its class, its key, its device, its number of elements)"""
    return (
        isinstance(value, PersistentId)
        and len(value) >= 5
        and value[0] == "storage"
        and isinstance(value[1], Reference)
    )


def _archive(path: Path, content: object, storages: Mapping[str, Extent]) -> Archive:
    tensors: dict[str, Tensor] = {}
    plain_values: dict[str, object] = {}
    places = {}
    for name, value in parts_of(content):
        if value is None or isinstance(value, int | float | str):
            plain_values[name] = value
        elif _is_short_plain_list(value):
            plain_values[name] = repr(value)
        elif isinstance(value, InertObject) and value.maker == "_rebuild_meta_tensor_no_storage":
            shape = tuple(map(int, value.arguments[1]))
            tensors[name] = Tensor(name, shape, "meta", 0, math.prod(shape))
        elif arguments := _tensor_arguments(value):
            unique = f"{name}.{len(tensors)}" if name in tensors else name
            tensors[unique] = _tensor(path, unique or path.stem, arguments, storages)
            places[unique] = (arguments[0][2], *arguments[1:3])  # the storage, the first element and the shape
    outermost = content.items() if isinstance(content, dict) else ()
    sections = frozenset(key for key, value in outermost if isinstance(value, dict) and value)
    return Archive(tensors, plain_values, places, sections)


def _is_short_plain_list(value: object) -> bool:
    if not isinstance(value, list) or not 0 < len(value) <= _LONGEST_SHOWN_LIST:
        return False
    return all(isinstance(item, int | float | str) for item in value)


def _tensor_arguments(value: object) -> tuple[Any, ...] | None:
    """Raises ValueError for a call that torch cannot have written, which is all that shows without a checksum."""
    if not isinstance(value, InertObject):
        return None
    maker, arguments = Reference(value.module, value.maker), value.arguments
    if maker.name.startswith("_rebuild_from_type"):  # a subclass of Tensor, or a tensor with attributes
        maker, _, arguments, _ = arguments
    if maker.name not in _REBUILDERS:
        if arguments and _is_storage(arguments[0]) and not maker.module.startswith("torch_"):
            raise ValueError(f"{maker.name} makes no tensor")
        return None
    (_, storage_class, _, device, elements, *_), first, shape, strides, *_ = arguments
    hooks_place = _REBUILDERS[maker.name]
    hooks = None if hooks_place is None else arguments[hooks_place]
    if (
        (maker.module, storage_class.module.partition(".")[0]) != ("torch._utils", "torch")
        or not _is_storage(arguments[0])
        or not re.fullmatch(r"\w+(:\d+)?", device)
        or not all(type(number) is int and number >= 0 for number in (elements, first, *shape, *strides))
        or (hooks is not None and (hooks.module, hooks.maker) != ("collections", "OrderedDict"))
    ):
        raise ValueError("these are not a tensor's arguments")
    return arguments


def _tensor(path: Path, name: str, arguments: tuple[Any, ...], storages: Mapping[str, Extent]) -> Tensor:
    (_, storage_class, key, *_), first, shape, strides, *rest = arguments
    # Types that are newer than the storage classes, such as float8, come as one more argument.
    kind = next((item for item in rest if isinstance(item, Reference)), storage_class).name
    elements = math.prod(shape)
    if kind not in _DTYPE_OF_NAME:
        return Tensor(name, tuple(shape), kind, storages[key].length, elements)
    dtype = _DTYPE_OF_NAME[kind]
    item_bytes = DTYPES[dtype][1]
    reach = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True)) if elements else 0
    if reach and (first + reach) * item_bytes > storages[key].length:
        raise FileError(path, f"holds too few values for {name}", "truncated")
    span = plain_span(path, storages[key].offset + first * item_bytes, reach * item_bytes, dtype)
    is_in_order = all(shape[axis] == 1 or stride == math.prod(shape[axis + 1 :]) for axis, stride in enumerate(strides))
    chunks = span if is_in_order or not elements else functools.partial(_strided, span, shape, strides)
    return Tensor(name, tuple(shape), dtype, elements * item_bytes, elements, chunks)


def _strided(span: FileSpan, shape: tuple[int, ...], strides: tuple[int, ...]) -> Iterator[NDArray[Any]]:
    """A view, such as a transpose, is read whole to put its values in order."""
    stored = np.concatenate(list(span()))
    view = np.lib.stride_tricks.as_strided(stored, shape, [stride * stored.itemsize for stride in strides])
    for start in range(0, view.size, CHUNK):
        yield view.flat[start : start + CHUNK]


class _Window(io.RawIOBase):
    """A part of a file, as a file. torch.distributed.checkpoint writes many archives end to end."""

    def __init__(self, file: io.FileIO, part: Extent) -> None:
        self._file, self._part, self._position = file, part, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._part.length)[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._part.offset + self._position)
        count = self._file.readinto(memoryview(buffer)[: max(0, self._part.length - self._position)]) or 0
        self._position += count
        return count
