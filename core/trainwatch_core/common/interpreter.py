"""Two settings that save the command processor time, which it shares with a training job. Never for the Recorder."""

import gc
import importlib
import os

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # the usual 700 costs 6% more processor time in loading a long log
_BLAS_SPIN, _SHORTEST_SPIN = "OPENBLAS_THREAD_TIMEOUT", "4"


def tune() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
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
