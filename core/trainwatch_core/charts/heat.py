"""Each layer's gradient norm against its own normal."""

import numpy as np

from trainwatch_core.charts.columns import columns_of
from trainwatch_core.charts.ruler import Ruler
from trainwatch_core.charts.viewport import Span
from trainwatch_core.common.arrays import Floats, Ints
from trainwatch_core.runs.series import SeriesView

RATIOS = (0.1, 0.33, 0.75, 1.33, 2, 3, 10, 100)  # the borders between shades
EMPTY, NONFINITE = -1, len(RATIOS) + 1


def normal_of(series: SeriesView) -> float:
    """The median of the first half of its history, which a blow-up that is still going on cannot move."""
    half = series.values[: max(1, len(series) // 2)]
    sample = half[:: max(1, len(half) // 512)]
    usable = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.median(usable)) if len(usable) else 1.0


def shades(series: SeriesView, ruler: Ruler, span: Span, count: int) -> Ints:
    """For each column, where its most unusual value falls among RATIOS."""
    ratios: Floats = np.full(count, np.nan)
    normal = normal_of(series)
    for part in (part for part in series.stretches if not part.abandoned):
        columns = columns_of(series, part, ruler, span, count)
        with np.errstate(all="ignore"):
            high, usual = columns.high / normal, columns.mean / normal
        # Noise alone lifts the maximum of a wide column, so it is shown only once it is striking.
        ratios[columns.places] = np.where(columns.nonfinite > 0, np.inf, np.where(high >= 3, high, usual))
    known = np.flatnonzero(~np.isnan(ratios))
    result = np.full(count, EMPTY)
    if len(known):
        covered = np.arange(known[0], known[-1] + 1)
        latest = ratios[known[np.searchsorted(known, covered, "right") - 1]]
        result[covered] = np.where(np.isinf(latest), NONFINITE, np.searchsorted(RATIOS, latest, "right"))
    return result
