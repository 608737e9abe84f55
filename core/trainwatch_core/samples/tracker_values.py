"""What W&B and trackio have in common: a logged object has a `_type`, and its row may lack the trainer's step."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trainwatch_core import names
from trainwatch_core.formats.tracker_rows import OWN_COUNTERS
from trainwatch_core.samples.items import Histogram, Sample

TYPE_MARK = b"_type"
OPENING_ROWS = 200  # among which the first training loss is looked for


def counter_in(row: Mapping[str, Any]) -> str | None:
    """The key under which a trainer logs its own step beside its loss. Empty if it has none; None without a loss."""
    if not any(map(names.is_training_loss, row)):
        return None
    counters = [key for key in row if key != "_step" and names.plain(key) in OWN_COUNTERS]
    return min(counters, key=lambda key: names.STEP_KEYS.index(names.plain(key)), default="")


def whole_number(value: object) -> int | None:
    return int(value) if isinstance(value, int) or (isinstance(value, float) and value.is_integer()) else None


def histograms_in(logged: Mapping[str, Any]) -> list[Sample]:
    """Empty if its bins do not fit its counts."""
    try:
        counts = np.array(logged["values"], np.float64)
        if packed := logged.get("packedBins"):  # as wandb.watch writes them
            edges = packed["min"] + packed["size"] * np.arange(len(counts) + 1.0)
        else:
            edges = np.array(logged["bins"], np.float64)
    except (KeyError, TypeError, ValueError, OverflowError):
        return []
    return [Histogram(edges, counts)] if counts.ndim == 1 and edges.shape == (len(counts) + 1,) else []
