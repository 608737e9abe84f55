"""Chooses among the copies of trainer_state.json in a Hugging Face output folder."""

import math
from contextlib import suppress
from pathlib import Path

from trainwatch_core.common.paths import status_of
from trainwatch_core.discovery.layout import CHECKPOINT, STATE_FILE

_SAVED_TOGETHER_SECONDS = 5


class NewestStates:
    """At first the furthest copy, and from then on whichever was written last."""

    def __init__(self) -> None:
        self._written: dict[Path, dict[Path, float]] = {}
        self._chosen: dict[Path, Path] = {}

    def newest(self, run_folder: Path, entry_names: list[str]) -> Path | None:
        paths = [run_folder / name / STATE_FILE for name in entry_names if CHECKPOINT.fullmatch(name)]
        copies = {path: status.st_mtime for path in paths if (status := status_of(path))}
        if STATE_FILE in entry_names:
            with suppress(OSError):
                final = (run_folder / STATE_FILE).stat().st_mtime
                if final > max(copies.values(), default=0) - _SAVED_TOGETHER_SECONDS:  # or an earlier run left it
                    copies[run_folder / STATE_FILE] = final
        if not copies:
            return None
        seen, self._written[run_folder] = self._written.get(run_folder, {}), copies
        fresh = [path for path, written in copies.items() if seen.get(path) != written]
        if fresh or self._chosen[run_folder] not in copies:
            self._chosen[run_folder] = max(fresh or copies, key=_progress)
        return self._chosen[run_folder]


def _progress(state: Path) -> float:
    match = CHECKPOINT.fullmatch(state.parent.name)
    return int(match[1]) if match else math.inf
