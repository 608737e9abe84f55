"""How far single samples of a positive series reach by chance."""

from statistics import NormalDist

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints
from trainwatch_core.stability.describe.curve import Curve, doubt, extra_sigmas

_AMONG, _FEWEST = 4096, 16
_RANK = 3  # the third largest jump stands for the tail, so that an earlier real spike does not lengthen it
_LIGHT_REACH, _HEAVY_REACH = 2.5, 15  # times that jump
_BY_CHANCE = 1.2  # times what normal noise gives, which that jump may be with a light tail too
_SIGMAS_TO_P90 = 1.28


def chance_ratios(curve: Curve, samples: Ints, sigmas: float) -> Floats:
    """For each sample, the ratio to its level that chance may bring, going by the jumps before it.

    That is `sigmas` in ratios, and more where the largest jumps have outgrown normal noise.
    """
    # Nearby samples share one estimate, from the samples before them all.
    step = 2 ** np.maximum(np.log2(np.maximum(samples, 1)).astype(np.int64) - 4, 0)
    counts, places = np.unique(samples - samples % step, return_inverse=True)
    return np.array([_chance_ratio(curve, count, sigmas) for count in counts.tolist()])[places]


def _chance_ratio(curve: Curve, count: int, sigmas: float) -> float:
    earlier = np.arange(max(1, count - _AMONG), count)
    jumps = np.log(curve.values[earlier] / curve.level_before(earlier))
    jumps = jumps[np.isfinite(jumps)]
    if len(jumps) < _FEWEST:
        return float(np.exp(np.ptp(np.log(curve.values[: max(1, count)]))))
    jumps -= np.median(jumps)
    noise = np.sort(jumps)[len(jumps) * 9 // 10] / _SIGMAS_TO_P90
    # An excursion of many samples counts once.
    large = np.sort(np.where(np.r_[0, jumps[:-1]] < jumps / 2, jumps, 0))[-_RANK]
    heaviness = np.nan_to_num(large / (noise * NormalDist().inv_cdf(1 - (_RANK - 0.5) / len(jumps))))
    times = np.clip(_LIGHT_REACH * doubt(count) * (heaviness / _BY_CHANCE) ** 5, _LIGHT_REACH, _HEAVY_REACH)
    return float(max(np.exp((sigmas + extra_sigmas(count)) * doubt(count) * noise), 1 + times * np.expm1(large)))
