"""The zip container that torch.save writes, checked as strictly as torch's own reader checks it."""

import io
import re
import struct
import zipfile
import zlib
from typing import IO, NamedTuple

ZIP_MAGIC = b"PK\x03\x04"
_ZIP64_MAGIC = b"PK\x06\x06"
_OWN_HEADER = struct.Struct("<4s2xHH16xHH")  # magic, flags, method, and the lengths of the name and the padding
_DIRECTORY_ENTRY = struct.Struct("<28x3H12x")  # the lengths of the name, the extra field and the comment
_END = struct.Struct("<4x4H10x")  # two disk numbers, and the count of members twice
_ZIP64_END = struct.Struct("<4xQ4x2I2Q16x8xQI")  # its size; the same four; its own offset; the count of disks
_ZIP64_END_SIZE = 44
_MOST_IN_END = 0xFFFF
_FOLDER_ATTRIBUTE = 0x10
_MOST_RECORD_BYTES = 1 << 30
_RECORD_FORMS = {
    "version": rb"\d+\s*",
    ".data/version": rb"\d+\s*",
    ".format_version": rb"\d+",
    ".storage_alignment": rb"\d+",
    ".data/serialization_id": rb"\d*",
    "byteorder": rb"little|big",
}


class Extent(NamedTuple):
    offset: int
    length: int


class ZipContent(NamedTuple):
    records: dict[str, bytes]  # the pickle, and the small files beside it
    storages: dict[str, Extent]


class Compressed(Exception):
    """Another program has packed the archive again."""


def read_zip(file: IO[bytes]) -> ZipContent:
    """Raises Compressed, or any other exception for a damaged archive."""
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        _check_directory(file, archive.start_dir, members)
        _check_end(file, len(members), archive.comment)
    extents = [_extent_of(file, member) for member in members]
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise Compressed
    has_checksums = any(member.CRC for member in members)  # torch can be told to write none
    content = ZipContent({}, {})
    for member, extent in zip(members, extents, strict=True):
        name = member.filename.partition("/")[2]
        if name.startswith("data/"):
            content.storages[name.removeprefix("data/")] = extent
        elif name == "data.pkl" or name in _RECORD_FORMS:
            file.seek(extent.offset)
            data = content.records[name] = file.read(min(extent.length, _MOST_RECORD_BYTES))
            _require(not has_checksums or zlib.crc32(data) == member.CRC)
            _require(name not in _RECORD_FORMS or re.fullmatch(_RECORD_FORMS[name], data))
    return content


def _require(condition: object) -> None:
    if not condition:
        raise zipfile.BadZipFile


def _check_directory(file: IO[bytes], start: int, members: list[zipfile.ZipInfo]) -> None:
    """Python's reader lets an entry claim more bytes than the directory has."""
    file.seek(start)
    for member in members:
        name_length, *lengths = _DIRECTORY_ENTRY.unpack(file.read(_DIRECTORY_ENTRY.size))
        _require(
            [name_length, *lengths] == [len(member.orig_filename.encode()), len(member.extra), len(member.comment)]
        )
        _require(member.volume == 0 and not (member.external_attr & _FOLDER_ATTRIBUTE and member.file_size))
        file.seek(name_length + sum(lengths), io.SEEK_CUR)


def _check_end(file: IO[bytes], count: int, comment: bytes) -> None:
    """Python's reader passes over most of the fields at an archive's end."""
    start = max(0, file.seek(0, io.SEEK_END) - _ZIP64_END.size - _END.size - len(comment))
    file.seek(start)
    tail = file.read().removesuffix(comment)
    _require(_END.unpack(tail[-_END.size :]) == (0, 0, min(count, _MOST_IN_END), min(count, _MOST_IN_END)))
    if tail.startswith(_ZIP64_MAGIC):
        _require(_ZIP64_END.unpack_from(tail) == (_ZIP64_END_SIZE, 0, 0, count, count, start, 1))


def _extent_of(file: IO[bytes], member: zipfile.ZipInfo) -> Extent:
    """A member is described twice, in the directory and before its bytes. The two must agree."""
    file.seek(member.header_offset)
    magic, flags, method, name_length, padding = _OWN_HEADER.unpack(file.read(_OWN_HEADER.size))
    _require((magic, flags, method) == (ZIP_MAGIC, member.flag_bits, member.compress_type))
    _require(file.read(name_length) == member.orig_filename.encode())
    _require(method != zipfile.ZIP_STORED or member.compress_size == member.file_size)
    return Extent(member.header_offset + _OWN_HEADER.size + name_length + padding, member.file_size)
