"""A caller's values as one row of the log, and that row as a line."""

import operator
import sys
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import orjson

from trainwatch_core import names
from trainwatch_core.common import strict_json
from trainwatch_core.names.meaning import qualifiers
from trainwatch_core.recording.complaints import Complaints
from trainwatch_core.recording.measurement import Fields, Measurement

if TYPE_CHECKING:
    import torch

_RESERVED = frozenset({"time", "rank", "run", "event"})
_IDENTITY = ("rank", "run")


def encode(fields: Fields) -> bytes:
    try:
        line = orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)  # the json module would double log()'s cost
        if b":null" not in line:  # how orjson writes NaN and Inf
            return line
    except orjson.JSONEncodeError:  # a lone surrogate, or an integer beyond 64 bits
        pass
    return f"{strict_json.dumps_verbatim(fields)}\n".encode()


def training_loss_among(metrics: Iterable[str]) -> str | None:
    """A total such as `loss` before a part such as `aux_loss`."""
    losses = [name for name in metrics if names.is_training_loss(name)]
    return next(filter(names.is_whole_loss, losses), losses[0] if losses else None)


def grad_norm_among(metrics: Iterable[str]) -> str | None:
    """The norm of all the gradients, and not of a part such as `grad_norm/encoder`."""
    return next((name for name in metrics if names.is_gradient_norm(name) and not qualifiers(name)), None)


class LogRow:
    """Flat, numeric fields. A tensor holds its place as None until its measurement fills it in."""

    def __init__(self, fields: Fields, complaints: Complaints) -> None:
        self.fields = fields
        self.tensors: dict[str, torch.Tensor] = {}
        self._complaints = complaints

    def update(self, values: Mapping[Any, Any], prefix: str = "") -> None:
        for key, value in values.items():
            name = f"{prefix}{key}"
            if name in _RESERVED:  # a duration called "time" or LoRA's "rank" would be read as the row's own
                name += "_value"
            if name == "step":
                continue
            if type(value) is float:
                self.fields[name] = value
            else:
                self.put(name, value)

    def put(self, name: str, value: Any) -> None:
        if value is None:
            return
        torch = sys.modules.get("torch")  # no one holds a tensor without having imported torch
        if torch is not None and isinstance(value, torch.Tensor):
            self._put_tensor(name, value)
        elif isinstance(value, Mapping):
            self.update(value, f"{name}/")
        elif isinstance(value, list | tuple) and len(value) == 1:  # as from scheduler.get_last_lr()
            self.put(name, value[0])
        else:
            try:
                self.fields[name] = _number(value)
            except Exception:
                self._leave_out(name, "is not a single number")

    def _put_tensor(self, name: str, tensor: "torch.Tensor") -> None:
        from trainwatch_core.recording.tensors import whole_on_this_rank

        whole = whole_on_this_rank(tensor)
        if whole is None:
            self._leave_out(name, "is spread over the ranks; pass its .full_tensor(), called on every rank")
        elif whole.numel() != 1 or whole.is_complex() or whole.is_meta:
            self._leave_out(name, "is not a single number")
        elif whole.is_cuda:
            self.fields[name] = None
            self.tensors[name] = whole
        else:
            self.fields[name] = _number(whole.item())

    def _leave_out(self, name: str, reason: str) -> None:
        self._complaints.once("value", f"{name!r} is left out of the log: it {reason}.")


def _number(value: Any) -> int | float:
    with suppress(TypeError):
        return int(operator.index(value))
    return float(value.item() if hasattr(value, "item") else value)


class AwaitedLine:
    """A row whose measurements have not all reached the host."""

    _finishing = threading.Lock()  # each destination's thread asks, and a measurement answers only once

    def __init__(self, fields: Fields, measurements: list[Measurement]) -> None:
        self.byte_count = sum(measurement.byte_count for measurement in measurements)
        self._fields = fields
        self._measurements = measurements
        self._text: bytes | None = None

    def is_ready(self) -> bool:
        return all(measurement.is_ready() for measurement in self._measurements)

    def encode(self) -> bytes:
        """The row and its events. Empty where probes were all that it held, and they have nothing to say."""
        with self._finishing:
            if self._text is None:
                self._text = b"".join(map(encode, self._finished()))
                self._measurements = []
            return self._text

    def _finished(self) -> list[Fields]:
        for measurement in self._measurements:
            measurement.add_to(self._fields)
        row = {name: value for name, value in self._fields.items() if value is not None}
        identity = {name: row[name] for name in _IDENTITY if name in row}
        events = [event | identity for measurement in self._measurements for event in measurement.events(row)]
        return [row, *events] if row.keys() - _RESERVED - {"step"} else events
