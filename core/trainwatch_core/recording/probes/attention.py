"""Each layer's largest attention logit and its attention entropy, from a sample of the queries."""

import math
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from trainwatch_core.recording.complaints import Complaints
from trainwatch_core.recording.layers import ModuleLayers
from trainwatch_core.recording.measurement import Measurement
from trainwatch_core.recording.module_hooks import around_every_module, is_training_pass, unobserved
from trainwatch_core.recording.probes.compiled_calls import is_in_compiled_call, shield, unshield, withdraw
from trainwatch_core.recording.probes.layer_values import LayerValues
from trainwatch_core.recording.tensors import is_capturing_graph, local_part

_SEQUENCES, _QUERIES = 2, 32
_MASKED = -9000.0  # masks are written as -1e4, -1e9, the type's least value or -inf
_ATTENTION_AXES = 4  # batch, head, query, key
_SOFTMAX = (functional.softmax, torch.softmax, torch.Tensor.softmax)


class Attention(TorchFunctionMode):
    """While a module of the model runs on a sampled step, this sees each torch function that it calls."""

    def __init__(self, layers: ModuleLayers, complaints: Complaints) -> None:
        super().__init__()
        self._layers = layers.within
        self._complaints = complaints
        self._running: list[torch.nn.Module] = []
        self._found: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        self._thread: int | None = None  # the one that is watched, in a sampled step
        self._is_on = True
        shield(self)
        # The hooks stay between sampled steps: compiled code is compiled again whenever torch's hooks change.
        self._remove_hooks = around_every_module(self._enter, self._leave)

    def watch(self) -> None:
        if self._is_on:
            self._thread = threading.get_ident()  # a mode belongs to one thread

    def stop(self) -> None:
        self._stop_watching()
        self._remove_hooks()
        unshield(self)

    def _stop_watching(self) -> None:
        if self._running and self._thread == threading.get_ident():  # log() or Ctrl-C came inside a forward pass
            self._running.clear()
            withdraw(self)
        self._thread = None

    def take(self) -> list[Measurement]:
        self._stop_watching()
        found, self._found = self._found, {}
        if not found:
            return []
        return [
            LayerValues("attention_logit", list(found), [logit for logit, _ in found.values()]),
            LayerValues("attention_entropy", list(found), [entropy for _, entropy in found.values()]),
        ]

    def _enter(self, module: torch.nn.Module, *_: Any) -> None:
        if torch.compiler.is_compiling() or threading.get_ident() != self._thread or id(module) not in self._layers:
            return
        if is_training_pass() and not is_in_compiled_call():
            if not self._running:
                self.__enter__()  # type: ignore[no-untyped-call]
            self._running.append(module)

    def _leave(self, module: torch.nn.Module, *_: Any) -> None:
        if not torch.compiler.is_compiling() and self._running and self._running[-1] is module:
            self._running.pop()
            if not self._running:
                withdraw(self)

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is functional.scaled_dot_product_attention:
            self._measure(lambda: _logits_of_dot_product(*args, **kwargs))
        elif function in _SOFTMAX and self._running and _is_attention(self._running[-1]):
            self._measure(lambda: _logits_of_softmax(*args, **kwargs))
        elif function is functional.multi_head_attention_forward and hasattr(torch.overrides, "redispatch_function"):
            with self:  # its attention is a call further down, which a mode does not see by itself
                return torch.overrides.redispatch_function(function, types, args, kwargs)  # type: ignore[no-untyped-call]
        return function(*args, **kwargs)

    def _measure(self, logits_of_call: Callable[[], torch.Tensor | None]) -> None:
        layer = self._layers[id(self._running[-1])] if self._running else None
        if layer is None or layer in self._found or not self._is_on:
            return
        try:
            with unobserved(), torch._C._DisableAutocast():
                if not is_capturing_graph() and (logits := logits_of_call()) is not None and logits.numel():
                    self._found[layer] = _largest_and_entropy(logits)
        except Exception as error:
            self._is_on = False
            self._complaints.failed("measure the attention, so that probe is off", error)


def _is_attention(module: torch.nn.Module) -> bool:
    name = type(module).__name__.lower()
    return "attention" in name or "attn" in name


def _some_queries(count: int) -> slice:
    """Evenly spread, and ending with the last, which under a causal mask has the most to choose from."""
    stride = math.ceil(count / _QUERIES) or 1
    return slice((count - 1) % stride, None, stride)


def _sample(tensor: torch.Tensor, queries: slice = slice(None)) -> torch.Tensor:
    """The first sequences. An axis of one stays, as it may stand for all."""
    tensor = local_part(tensor)
    if tensor.ndim >= _ATTENTION_AXES:
        tensor = tensor[:_SEQUENCES]
    return tensor[..., queries, :] if tensor.ndim > 1 and tensor.shape[-2] > 1 else tensor


def _logits_of_dot_product(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """Takes the arguments of `scaled_dot_product_attention`."""
    query_count, queries = query.shape[-2], _some_queries(query.shape[-2])
    query, key = _sample(query, queries).float(), _sample(key).float()
    if enable_gqa:
        key = key.repeat_interleave(query.shape[-3] // key.shape[-3], dim=-3)
    logits = query @ key.transpose(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        places = torch.arange(query_count, device=logits.device)[queries, None]
        logits.masked_fill_(torch.arange(key.shape[-2], device=logits.device) > places, -math.inf)
    if attn_mask is not None:
        mask = _sample(attn_mask, queries)
        logits = logits.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else logits + mask
    return logits


def _logits_of_softmax(input: torch.Tensor, dim: int | None = None, *_: Any, **__: Any) -> torch.Tensor | None:
    if input.ndim < _ATTENTION_AXES - 1 or dim not in (-1, input.ndim - 1):
        return None
    return _sample(input, _some_queries(input.shape[-2])).float()


def _largest_and_entropy(logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The entropy is in nats: the mean over heads, and over the queries that are not padding."""
    largest = logits.amax(-1)
    is_real = largest > _MASKED
    entropies = torch.special.entr(logits.softmax(-1)).sum(-1)
    return largest.max(), entropies.where(is_real, 0.0).sum() / is_real.sum()
