"""Reads training logs, judges them and inspects model and data files. Imports no UI library.

This import happens inside training processes, so everything that it offers is loaded on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainwatch_core.recording.recorder import Recorder
    from trainwatch_core.stability.fixed import StabilityValidator

__all__ = ["Recorder", "StabilityValidator"]

_MODULE_OF = {"Recorder": "recording.recorder", "StabilityValidator": "stability.fixed"}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
