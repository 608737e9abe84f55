"""What one event of TensorBoard holds: scalars, settings, or the start of a resumed session."""

import re
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainwatch_core.common.lenient_json import object_in
from trainwatch_core.formats.protobuf_schema import Schema, decoded, message_classes, text_of

# From event.proto, summary.proto, tensor.proto and the hparams plugin.
_SCHEMA: Schema = {
    "Event": {"time": (1, "double"), "step": (2, "int64"), "summary": (5, "Summary"), "session": (7, "Session")},
    "Session": {"status": (1, "int32")},
    "Summary": {"values": (1, "repeated Value")},
    "Value": {
        "tag": (1, "bytes"),
        "simple": (2, "float"),
        "image": (4, "Image"),
        "histogram": (5, "Histogram"),
        "tensor": (8, "Tensor"),
        "metadata": (9, "Metadata"),
    },
    "Image": {"encoded": (4, "bytes")},
    "Histogram": {
        "low": (1, "double"),
        "high": (2, "double"),
        "limits": (6, "repeated double"),
        "counts": (7, "repeated double"),
    },
    "Metadata": {"plugin": (1, "Plugin")},
    "Plugin": {"name": (1, "bytes"), "content": (2, "bytes")},
    "Tensor": {
        "dtype": (1, "int32"),
        "content": (4, "bytes"),
        "floats": (5, "repeated float"),
        "doubles": (6, "repeated double"),
        "ints": (7, "repeated int32"),
        "strings": (8, "repeated bytes"),
        "longs": (10, "repeated int64"),
        "halves": (13, "repeated int32"),
        "unsigned_ints": (16, "repeated uint32"),
        "unsigned_longs": (17, "repeated uint64"),
    },
    "Hparams": {"start": (3, "HparamsStart")},
    "HparamsStart": {"entries": (1, "repeated Hparam")},
    "Hparam": {"key": (1, "bytes"), "value": (2, "HparamValue")},
    "HparamValue": {"number": (2, "double"), "text": (3, "bytes"), "flag": (4, "bool")},
}
_BFLOAT16, _HALF = 14, 19
# Each of TensorFlow's types: its bytes in `content`, and the field that holds it otherwise.
_TENSOR_TYPES = {
    1: ("<f4", "floats"),
    2: ("<f8", "doubles"),
    3: ("<i4", "ints"),
    4: ("u1", "ints"),
    5: ("<i2", "ints"),
    6: ("i1", "ints"),
    9: ("<i8", "longs"),
    17: ("<u2", "ints"),
    22: ("<u4", "unsigned_ints"),
    23: ("<u8", "unsigned_longs"),
    _BFLOAT16: ("<u2", "halves"),
    _HALF: ("<u2", "halves"),
}
_SESSION_START = 1
_SETTINGS_TAGS = ("args", "arguments", "config", "hparams", "hyperparameters", "params")
_TABLE_ROW = re.compile(r"^\|\s*([^|\n]*\w[^|\n]*?)\s*\|\s*([^|\n]*?)\s*\|\s*$", re.MULTILINE)
_OF_A_MODEL = re.compile(r"^(?:sample|generation|generated|completion|prediction)(?:s|_text)?$")
_ONE_ARGUMENT = re.compile(r".{1,200}")


@cache
def _classes() -> dict[str, Any]:
    return message_classes(_SCHEMA)


def event_in(record: bytes) -> Any:
    return decoded(_classes()["Event"], record)


def starts_a_session(event: Any) -> bool:
    """`SummaryWriter(purge_step=…)` writes this: what came at or after its step is being trained again."""
    return bool(event.session.status == _SESSION_START)


def scalar_in(value: Any) -> float | None:
    if value.HasField("simple"):
        return float(value.simple)
    tensor = value.tensor
    if tensor.dtype not in _TENSOR_TYPES or value.metadata.plugin.name not in (b"", b"scalars"):
        return None
    stored_as, field = _TENSOR_TYPES[tensor.dtype]
    is_packed = len(tensor.content) == np.dtype(stored_as).itemsize
    numbers = np.frombuffer(tensor.content, stored_as) if is_packed else getattr(tensor, field)
    if len(numbers) != 1:
        return None
    if tensor.dtype == _HALF:
        return float(np.uint16(numbers[0] & 0xFFFF).view(np.float16))
    if tensor.dtype == _BFLOAT16:  # the upper half of a float32
        return float(np.uint32((int(numbers[0]) & 0xFFFF) << 16).view(np.float32))
    return float(numbers[0])


def numbers_in(tensor: Any) -> NDArray[Any]:
    if tensor.dtype not in _TENSOR_TYPES:
        return np.empty(0)
    stored_as, field = _TENSOR_TYPES[tensor.dtype]
    count = len(tensor.content) // np.dtype(stored_as).itemsize
    return np.frombuffer(tensor.content, stored_as, count) if count else np.array(getattr(tensor, field))


def describes_the_run(value: Any, is_before_training: bool) -> bool:
    """Whether a text summary holds settings, and so is nothing that the model wrote."""
    tag = text_of(value.tag).removesuffix("/text_summary")
    is_argument = is_before_training and tag.isidentifier() and not any(b"\n" in text for text in value.tensor.strings)
    return tag.lower().endswith(_SETTINGS_TAGS) or (is_argument and not _OF_A_MODEL.search(tag))


def settings_in(value: Any, is_before_training: bool) -> dict[str, object]:
    if value.metadata.plugin.name == b"hparams":
        hparams = decoded(_classes()["Hparams"], value.metadata.plugin.content)
        return {text_of(entry.key): _hparam(entry.value) for entry in hparams.start.entries} if hparams else {}
    if len(value.tensor.strings) != 1:
        return {}
    tag, text = text_of(value.tag).removesuffix("/text_summary"), text_of(value.tensor.strings[0])
    if tag.lower() in _SETTINGS_TAGS:
        return _settings_in_text(text)
    is_one_argument = is_before_training and tag.isidentifier() and _ONE_ARGUMENT.fullmatch(text)  # as Megatron's are
    return {tag: text} if is_one_argument and not _OF_A_MODEL.search(tag) else {}


def _hparam(value: Any) -> object:
    if value.HasField("number"):
        return int(value.number) if value.number.is_integer() else value.number
    return value.flag if value.HasField("flag") else text_of(value.text)


def _settings_in_text(text: str) -> dict[str, object]:
    """Hugging Face writes JSON, and CleanRL a Markdown table."""
    return object_in(text) or dict(_TABLE_ROW.findall(text)[1:])
