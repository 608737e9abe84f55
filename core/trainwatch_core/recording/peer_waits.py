"""Tells the compute clock when a library waits for the other ranks in the middle of a step.

Neither library has a hook for that, so while a clock listens, these methods are wrapped in their classes. An instance
is left as it is, and can be copied and saved as before.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, Protocol

import torch

_WAITING_METHODS = (
    ("torch.nn.parallel.distributed", "DistributedDataParallel", "_sync_buffers"),  # before each forward pass
    ("accelerate", "Accelerator", "gather"),  # Hugging Face's Trainer counts the tokens of all ranks
)


class WaitListener(Protocol):
    """Neither method may raise."""

    def pause(self) -> None: ...

    def resume(self) -> None: ...


_listeners: list[WaitListener] = []
_originals: dict[tuple[type, str], Callable[..., Any]] = {}


def listen(listener: WaitListener) -> None:
    _listeners.append(listener)
    for module, class_name, name in _WAITING_METHODS:
        owner = getattr(sys.modules.get(module), class_name, None)
        if owner is not None and hasattr(owner, name) and (owner, name) not in _originals:
            _originals[owner, name] = getattr(owner, name)
            setattr(owner, name, _announced(_originals[owner, name]))


def forget(listener: WaitListener) -> None:
    if listener in _listeners:
        _listeners.remove(listener)
    while _originals and not _listeners:
        (owner, name), original = _originals.popitem()
        setattr(owner, name, original)


def _announced(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def announced(*arguments: Any, **options: Any) -> Any:
        for listener in _listeners:
            listener.pause()
        result = method(*arguments, **options)
        for listener in _listeners:
            listener.resume()
        return result

    untraced: Callable[..., Any] = torch.compiler.disable(announced)  # type: ignore[no-untyped-call]
    return untraced
