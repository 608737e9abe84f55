"""The fields of wandb_internal.proto that we read.

Joined records decode as one message, in which a repeated field collects what each record had. So one call to the
protobuf library reads thousands of records.
"""

from functools import cache
from typing import Any, Literal

from trainwatch_core.formats.protobuf_schema import Schema, message_classes, text_of

_SCHEMA: Schema = {
    "Records": {
        "history": (2, "repeated bytes"),
        "config": (5, "repeated Config"),
        "definitions": (12, "repeated Definition"),
        "run": (17, "repeated Run"),
        "exit": (18, "repeated Exit"),
        "preempting": (23, "repeated Nothing"),
        "output": (4, "repeated Output"),
        "raw_output": (13, "repeated Output"),
    },
    "History": {"items": (1, "repeated Item")},
    "Item": {"key": (1, "bytes"), "path": (2, "repeated bytes"), "json": (16, "bytes")},
    "Config": {"updates": (1, "repeated Item"), "removals": (2, "repeated Item")},
    "Run": {"config": (4, "Config"), "name": (8, "bytes")},
    "Definition": {"name": (1, "bytes"), "pattern": (2, "bytes"), "step_metric": (4, "bytes")},
    "Exit": {"code": (1, "int32")},
    "Output": {"text": (3, "bytes")},
    "Nothing": {},
}
SAMPLE_TYPES: dict[str, Literal["text", "images", "histogram"]] = {
    "table-file": "text",
    "incremental-table-file": "text",
    "image-file": "images",
    "images/separated": "images",
    "histogram": "histogram",
}


@cache
def messages() -> dict[str, Any]:
    return message_classes(_SCHEMA)


def key_of(item: Any) -> str:
    return text_of(b"/".join(item.path) or item.key)
