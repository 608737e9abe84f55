"""Settings of the interpreter and its libraries that suit a program which must start quickly beside a training job."""

import gc
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # the usual 700 only slows the start
_SWITCH_SECONDS = 0.0005  # or each return from polars waits 5 ms for whichever thread is running Python
_REUSED_BLOCK_BYTES = 16 << 20
_BLAS_SPIN, _SHORTEST_SPIN = "OPENBLAS_THREAD_TIMEOUT", "4"


def tune() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    sys.setswitchinterval(_SWITCH_SECONDS)
    # Having freed a block of this size, glibc keeps smaller ones for reuse. Or each piece of a log would take its
    # buffers from the kernel afresh, a page fault at a time.
    bytes(_REUSED_BLOCK_BYTES)
    _load_numpy_without_spinning()


def _load_numpy_without_spinning() -> None:
    """Its BLAS starts a thread for each core, and each would spin for a tenth of a second before it sleeps."""
    if _BLAS_SPIN in os.environ:
        return
    os.environ[_BLAS_SPIN] = _SHORTEST_SPIN
    try:
        importlib.import_module("numpy")
    finally:
        del os.environ[_BLAS_SPIN]  # a hook may start a job, which must not inherit it


@contextmanager
def lasting_objects() -> Iterator[None]:
    """What is made meanwhile, such as modules and classes, is never searched for garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
