"""Keeps a function mode out of compiled code, which would trace it, guard on it and may fail on it.

Any forward pass may call a compiled function, and torch has no hook for that. But each such call turns Dynamo on as it
begins, and restores it as it ends, through one function. That function is wrapped for as long as probes are open.
"""

import sys
import threading
from types import FrameType
from typing import Any

import torch
from torch._dynamo import eval_frame
from torch.overrides import TorchFunctionMode

_dynamo: Any = eval_frame
_torchs_switch: Any = getattr(eval_frame, "_maybe_set_eval_frame", None)


class _ThreadState(threading.local):
    outermost_call: FrameType | None = None  # of the compiled code that is running
    lifted: tuple[tuple[int, TorchFunctionMode], ...] = ()  # the modes that it took off the stack, with their places


_thread = _ThreadState()
_shielded: list[TorchFunctionMode] = []


def shield(mode: TorchFunctionMode) -> None:
    """Until `unshield`, this mode is off the stack whenever compiled code runs."""
    if _torchs_switch is None:
        raise NotImplementedError(f"torch {torch.__version__} gives no way to keep them out of compiled code")
    _dynamo.skip_code(_switch.__code__)
    _shielded.append(mode)
    _dynamo._maybe_set_eval_frame = _switch


def unshield(mode: TorchFunctionMode) -> None:
    if mode in _shielded:
        _shielded.remove(mode)
    if not _shielded:
        _dynamo._maybe_set_eval_frame = _torchs_switch
        _thread.outermost_call = None


def withdraw(mode: TorchFunctionMode) -> None:
    """Ends a mode, wherever it is on the stack, and even while it is lifted."""
    _thread.lifted = tuple((place, other) for place, other in _thread.lifted if other is not mode)
    _push([other for other in _take_stack() if other is not mode])


def is_in_compiled_call() -> bool:
    """True also in the parts of such a call that run as plain Python, where `is_compiling()` is false."""
    return _thread.outermost_call is not None


def _switch(callback: object) -> object:
    earlier = torch._C._dynamo.eval_frame.set_eval_frame(None)  # or Dynamo would compile what we call here
    caller = sys._getframe(1)
    if _thread.outermost_call is None and callback is not None:
        _thread.outermost_call = caller
        _lift_modes()
    elif _thread.outermost_call is caller:
        _thread.outermost_call = None
        _put_modes_back()
    _torchs_switch(callback)
    return earlier


def _lift_modes() -> None:
    stack = _take_stack()
    _thread.lifted = tuple((place, mode) for place, mode in enumerate(stack) if mode in _shielded)
    _push([mode for mode in stack if mode not in _shielded])


def _put_modes_back() -> None:
    stack = _take_stack()
    for place, mode in _thread.lifted:
        stack.insert(place, mode)
    _thread.lifted = ()
    _push(stack)


def _take_stack() -> list[TorchFunctionMode]:
    """Empties it. The outermost mode comes first."""
    return [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())][::-1]


def _push(modes: list[TorchFunctionMode]) -> None:
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)
