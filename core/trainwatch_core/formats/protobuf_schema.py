"""Message classes for the few fields that we read, so that no tracker or TensorFlow has to be installed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trainwatch_core.common.arrays import Ints
from trainwatch_core.formats.spans import numbers_at

Schema = Mapping[str, Mapping[str, tuple[int, str]]]


def message_classes(schema: Schema) -> dict[str, Any]:
    """Each field is a number and a type, such as `(2, "repeated bytes")` or the name of another message."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="schema.proto")
    for name, fields in schema.items():
        message = file.message_type.add(name=name)
        for field_name, (number, declared) in fields.items():
            repeated, _, kind = declared.rpartition(" ")
            field = message.field.add(name=field_name, number=number)
            field.label = kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL
            if kind in schema:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in schema}


def decoded(kind: Any, data: bytes) -> Any:
    """None if the bytes are no such message."""
    from google.protobuf.message import DecodeError

    try:
        return kind.FromString(data)
    except DecodeError:
        return None


def varints_at(data: bytes, offsets: Ints) -> tuple[Ints, Ints]:
    """The number at each offset, and where it ends."""
    codes = numbers_at(data, offsets, "u1")
    values, stops, goes_on = (codes & 0x7F).astype(np.int64), offsets + 1, codes >= 0x80
    for shift in range(7, 64, 7):
        if not goes_on.any():
            break
        codes = numbers_at(data, stops, "u1") * goes_on
        values |= (codes & 0x7F).astype(np.int64) << shift
        stops, goes_on = stops + goes_on, codes >= 0x80
    return values, stops


def text_of(data: bytes) -> str:
    return data.decode(errors="replace")
