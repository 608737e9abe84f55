"""Progress on standard error, for someone who is watching."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from trainwatch_core.inspection.progress import Progress


@contextmanager
def meter(doing: str) -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield Progress()
        return
    try:
        yield Progress(listener=lambda share: print(f"\r{doing} {share:4.0%}", end="", file=sys.stderr, flush=True))
    finally:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
