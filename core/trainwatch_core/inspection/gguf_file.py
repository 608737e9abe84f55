"""GGUF models and adapters, whole or split."""

import functools
import itertools
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainwatch_core.inspection.adapters import as_gguf_adapter
from trainwatch_core.inspection.dtypes import DTYPES
from trainwatch_core.inspection.files import FileError, reading, stamp_of_content
from trainwatch_core.inspection.gguf_header import TensorEntry, read_header, read_long_array
from trainwatch_core.inspection.model import ModelReport, empty_weights, in_natural_order
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.safetensors_file import truncation
from trainwatch_core.inspection.shards import numbered_shards, read_shards
from trainwatch_core.inspection.tensors import CHUNK, Chunks, FileSpan, Tensor, plain_span

# id: name, values in a block, bytes in a block. Ours, as the gguf package lacks 42 and 43 and is wrong about 9.
_TYPES = {
    0: ("F32", 1, 4), 1: ("F16", 1, 2), 2: ("Q4_0", 32, 18), 3: ("Q4_1", 32, 20), 6: ("Q5_0", 32, 22),
    7: ("Q5_1", 32, 24), 8: ("Q8_0", 32, 34), 9: ("Q8_1", 32, 36), 10: ("Q2_K", 256, 84), 11: ("Q3_K", 256, 110),
    12: ("Q4_K", 256, 144), 13: ("Q5_K", 256, 176), 14: ("Q6_K", 256, 210), 15: ("Q8_K", 256, 292),
    16: ("IQ2_XXS", 256, 66), 17: ("IQ2_XS", 256, 74), 18: ("IQ3_XXS", 256, 98), 19: ("IQ1_S", 256, 50),
    20: ("IQ4_NL", 32, 18), 21: ("IQ3_S", 256, 110), 22: ("IQ2_S", 256, 82), 23: ("IQ4_XS", 256, 136),
    24: ("I8", 1, 1), 25: ("I16", 1, 2), 26: ("I32", 1, 4), 27: ("I64", 1, 8), 28: ("F64", 1, 8),
    29: ("IQ1_M", 256, 56), 30: ("BF16", 1, 2), 34: ("TQ1_0", 256, 54), 35: ("TQ2_0", 256, 66),
    39: ("MXFP4", 32, 17), 40: ("NVFP4", 64, 36), 41: ("Q1_0", 128, 18), 42: ("Q2_0", 64, 18), 43: ("F8_E4M3", 1, 1),
}  # fmt: skip
_WITHOUT_DEQUANTISER = {"Q8_1", "Q8_K", "Q1_0", "Q2_0"}


def read_gguf(path: Path) -> ModelReport:
    report = _read_part(path)
    parts = report.metadata.get("split.count")
    if isinstance(parts, int) and parts > 1:
        whole = read_shards(path, numbered_shards(path), "gguf", _read_part)
        report = replace(whole, format_keys=report.format_keys)
        if len(report.stamps) < parts and not report.has_errors:
            message = f"is one of {parts} parts, but is not named like name-00001-of-{parts:05d}.gguf"
            report = replace(report, problems=(*report.problems, Problem("error", "missing_shard", path.name, message)))
    report = _described(report)
    return as_gguf_adapter(report) if report.metadata.get("general.type") == "adapter" else report


def _read_part(path: Path) -> ModelReport:
    stamp = stamp_of_content(path)
    with reading(path), path.open("rb") as file:
        header = read_header(file, stamp.size, path)
    alignment = header.metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1:
        raise FileError(path, "is corrupt: general.alignment is not a positive whole number")
    data_start = header.end + -header.end % alignment
    entries = sorted(header.tensors, key=lambda entry: entry.offset)
    starts = [data_start + entry.offset for entry in entries]
    tensors, wanted = [], 0
    for entry, (start, following) in zip(entries, itertools.pairwise([*starts, stamp.size]), strict=True):
        tensor = _tensor(path, entry, start, max(0, following - start), header.big_endian)
        wanted = max(wanted, start + tensor.size_bytes)
        tensors.append(tensor if start + tensor.size_bytes <= stamp.size else replace(tensor, chunks=None))
    problems = [truncation(path, stamp.size, wanted)] if wanted > stamp.size else []
    for type_id, name in {entry.type_id: entry.name for entry in entries if entry.type_id not in _TYPES}.items():
        problems.append(Problem("warning", "unknown_type", name, f"has type id {type_id}, which is not known"))
    return ModelReport(
        path=path,
        kind="gguf",
        format=f"GGUF v{header.version}" + (", big-endian" if header.big_endian else ""),
        size_bytes=stamp.size,
        problems=(*problems, *empty_weights(tensors)),
        tensors=in_natural_order(tensors),
        metadata=header.metadata,
        array_readers={
            key: functools.partial(read_long_array, path, place, header.big_endian)
            for key, place in header.long_arrays.items()
        },
        stamps=(stamp,),
        format_keys={"version": header.version},
    )


def _tensor(path: Path, entry: TensorEntry, start: int, room: int, big_endian: bool) -> Tensor:
    elements = math.prod(entry.shape)
    if elements >= 2**63:
        raise FileError(path, f"is corrupt: {entry.name[:80]} has an impossible shape")
    if entry.type_id not in _TYPES:
        return Tensor(entry.name, entry.shape, f"type {entry.type_id}", room, elements)
    dtype, block_values, block_bytes = _TYPES[entry.type_id]
    if elements % block_values:
        raise FileError(path, f"is corrupt: {entry.name[:80]} is not a whole number of {dtype} blocks")
    length = elements // block_values * block_bytes
    chunks: Chunks | None = None
    if dtype in DTYPES:
        chunks = plain_span(path, start, length, dtype, swapped=big_endian)
    elif dtype not in _WITHOUT_DEQUANTISER and not big_endian:
        decode = functools.partial(_dequantise, entry.type_id)
        chunks = FileSpan(path, start, length, CHUNK // block_values * block_bytes, decode)
    return Tensor(entry.name, entry.shape, dtype, length, elements, chunks)


@np.errstate(all="ignore")
def _dequantise(type_id: int, blocks: NDArray[np.uint8]) -> NDArray[Any]:
    from gguf.constants import GGMLQuantizationType
    from gguf.quants import dequantize

    return dequantize(blocks, GGMLQuantizationType(type_id)).ravel()


def _described(report: ModelReport) -> ModelReport:
    metadata = report.metadata
    architecture = metadata.get("general.architecture")
    tokens = metadata.get("tokenizer.ggml.tokens")
    vocab_size = metadata.get(f"{architecture}.vocab_size")
    if isinstance(tokens, dict | list):
        vocab_size = tokens["length"] if isinstance(tokens, dict) else len(tokens)
    context_length = metadata.get(f"{architecture}.context_length")
    data_bits = 8 * sum(tensor.size_bytes for tensor in report.tensors)
    bits_per_weight = data_bits / report.parameter_count if report.parameter_count else None
    facts = {
        "Name": metadata.get("general.name"),
        "Architecture": architecture,
        "Layers": metadata.get(f"{architecture}.block_count"),
        "Context": context_length,
        "Vocabulary": vocab_size,
        "Bits/weight": bits_per_weight and f"{bits_per_weight:.2f}",
    }
    shown = [(label, f"{value:,}" if isinstance(value, int) else str(value)) for label, value in facts.items() if value]
    keys = {
        "architecture": architecture,
        "context_length": context_length,
        "vocab_size": vocab_size,
        "bits_per_weight": bits_per_weight,
    }
    return replace(report, facts=(*shown, *report.facts), format_keys=report.format_keys | keys)
