"""Writes samples into a folder beside the log, from a thread of its own.

They stay out of the log itself, which people share and send over sockets, and which is read whole at each opening.
"""

import atexit
import re
import threading
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainwatch_core.common import strict_json
from trainwatch_core.recording.complaints import Complaints
from trainwatch_core.recording.sample_values import images_in, picture_of, rows_of, size_of, snapshot_of

_BACKLOG_BYTES = 256_000_000
_CLOSING_SECONDS = 5
_LONGEST_NAME = 100


class SampleFiles:
    def __init__(self, log: Path, rank: int, complaints: Complaints) -> None:
        self._folder = log.with_suffix(".samples")
        self._rank_mark = f".rank{rank}" if rank else ""
        self._complaints = complaints
        self._backlog: deque[tuple[Callable[[], None], int]] = deque()  # each write, and the bytes that it holds
        self._backlog_bytes = 0
        self._changed = threading.Condition()
        self._is_closing = False
        self._written: Counter[str] = Counter()  # by this process, so that a resume replaces what it trains again
        self._thread = threading.Thread(target=self._run, name="trainwatch-samples", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def add_texts(self, step: Any, name: str, *columns: Any) -> None:
        """`columns` are the arguments of `rows_of`."""
        step, *kept = snapshot_of([step, *columns])
        self._put(lambda: self._write_rows(_stem(name, step), rows_of(*kept)), size_of(kept))

    def add_images(self, step: Any, name: str, images: Any, prompts: Any) -> None:
        step, *kept = snapshot_of([step, images_in(images), [prompts] if isinstance(prompts, str) else prompts])
        self._put(lambda: self._write_images(_stem(name, step), *kept), size_of(kept))

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._thread.is_alive():  # it is not in a forked child
            with self._changed:
                self._is_closing = True
                self._changed.notify()
            self._thread.join(_CLOSING_SECONDS)

    def _put(self, write: Callable[[], None], size: int) -> None:
        with self._changed:
            if self._backlog and self._backlog_bytes + size > _BACKLOG_BYTES:
                self._complaints.once("samples", f"{self._folder} is not keeping up, so some samples are dropped.")
                return
            self._backlog.append((write, size))
            self._backlog_bytes += size
            self._changed.notify()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog or self._is_closing)
                if not self._backlog:
                    return
                write, size = self._backlog.popleft()
                self._backlog_bytes -= size
            with self._complaints.instead_of_raising(f"write samples to {self._folder}"):
                self._folder.mkdir(parents=True, exist_ok=True)
                write()
            del write  # or its tensors would be held until the next call

    def _write_rows(self, stem: str, rows: list[dict[str, object]]) -> None:
        path = self._folder / f"{stem}{self._rank_mark}.jsonl"
        with path.open("a" if self._written[path.name] else "w") as file:
            file.write("".join(strict_json.dumps_verbatim(row) + "\n" for row in rows))
        self._written[path.name] += 1

    def _write_images(self, stem: str, images: list[Any], prompts: list[object] | None) -> None:
        from PIL.PngImagePlugin import PngInfo

        for image, prompt in zip(images, prompts or [""] * len(images), strict=True):
            path, notes = self._folder / f"{stem}_{self._written[stem]}{self._rank_mark}.png", PngInfo()
            notes.add_text("Description", str(prompt))
            unfinished = path.with_suffix(".part")
            picture_of(image).save(unfinished, "png", pnginfo=notes, compress_level=1)
            unfinished.replace(path)
            self._written[stem] += 1


def _stem(name: str, step: Any) -> str:
    plain_name = re.sub(r"[^\w-]+", "-", name)[:_LONGEST_NAME] or "samples"
    return f"{plain_name}_{int(step):06d}"
