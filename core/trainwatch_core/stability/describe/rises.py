"""Where a curve's level lies above its best by more than chance explains."""

from collections.abc import Callable, Iterator

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints
from trainwatch_core.stability.describe.curve import (
    FEWEST_SAMPLES,
    OPENING,
    WIDEST_WINDOW,
    Curve,
    doubt,
    extra_sigmas,
    window_at,
)
from trainwatch_core.stability.describe.shifts import LEVEL_SIGMAS, Shift, shifts_at

_NOISE_GROWTH = 3  # a blow-up brings noise of its own, which must not hide it
_LEARNT = 1.7  # times the level, which each of the first samples was
_STILL_CLIMBING = 1.05  # times the level of half a run ago
# An average strays by up to so many times its roughness. A rough one must have a short memory, or its batches would be
# noisier than any are, so past a point only the root of its roughness counts.
_WANDER, _SHORT_WANDER = 45, 5.5


def rises_from_best(
    curve: Curve,
    least_rise: Callable[[Ints, Ints], Floats],
    since: int = 0,
    may_be_averaged: bool = False,
    is_dense: bool = False,
) -> Iterator[Shift]:
    """Where the level is above its best by `least_rise(best's reading, reading)`, and by more than noise can explain.

    The best is looked for from sample `since` on.
    """
    readings = np.flatnonzero(curve.seen - window_at(curve.seen) >= since)
    if not len(readings):
        return
    levels = curve.levels[readings]
    if not (levels - np.minimum.accumulate(levels) > least_rise(readings[_origins(levels)], readings)).any():
        return  # as in most runs, and then no noise need be measured
    origins = _origins(_safe_levels(curve, readings, may_be_averaged and not since, is_dense))
    lines = least_rise(readings[origins], readings)
    seen = curve.seen[readings]
    is_apart = (origins >= 0) & (seen - window_at(seen) >= seen[origins])
    high = np.flatnonzero(is_apart & (levels - levels[origins] > lines))
    readings, origins, lines = readings[high], readings[origins[high]], lines[high]
    chance = chance_rise(curve, origins, readings, may_be_averaged, is_dense)
    is_clear = ~(curve.levels[readings] - curve.levels[origins] <= chance)
    yield from shifts_at(curve, readings[is_clear], origins[is_clear], lines[is_clear])


def _origins(levels: Floats) -> Ints:
    """For each place, that of the best level so far, or -1."""
    is_best = levels < np.minimum.accumulate(np.r_[np.inf, levels[:-1]])
    return np.maximum.accumulate(np.where(is_best, np.arange(len(levels)), -1))


def _safe_levels(curve: Curve, readings: Ints, may_be_averaged: bool, is_dense: bool) -> Floats:
    """As candidates for the best. A level of few samples may be luck, so it is taken to be a little worse."""
    levels, seen = curve.levels[readings].copy(), curve.seen[readings]
    early = np.flatnonzero(window_at(seen) < WIDEST_WINDOW)
    noise = np.nan_to_num(curve.noise(_thinned(readings[early])))
    errors = noise * (window_at(seen[early]) ** -0.5 - WIDEST_WINDOW**-0.5)
    levels[early] += np.minimum(LEVEL_SIGMAS / 2 * errors, np.abs(levels[early]) / 4)
    if is_dense:  # the first few batches may all be lucky
        levels[seen < OPENING // 4] = np.inf
    if may_be_averaged:  # an average climbs from zero, and has no level until it stops
        is_climbing = curve.levels[readings] > _STILL_CLIMBING * curve.level_before(seen // 2)
        levels[(is_climbing & (curve.levels[readings] > 0)) | (seen < 2)] = np.inf
    return levels


def _thinned(readings: Ints) -> Ints:
    """Noise changes slowly and is costly to measure, so neighbours may share one measure of it."""
    return np.where(readings < OPENING, readings, readings - readings % (OPENING // 2))


def chance_rise(curve: Curve, origins: Ints, readings: Ints, may_be_averaged: bool, is_dense: bool = False) -> Floats:
    """How far chance may lift the level from each origin to its reading."""
    most_growth = _NOISE_GROWTH * doubt(curve.seen[origins])
    noise = np.fmin(curve.noise(readings), most_growth * curve.noise(origins))
    sigmas = (LEVEL_SIGMAS + 2 * extra_sigmas(curve.seen[readings])) * doubt(curve.seen[readings])
    rise: Floats = sigmas * noise / np.sqrt(window_at(curve.seen[origins]))
    return np.fmax(rise, _wander(curve, origins, readings, is_dense)) if may_be_averaged else rise


def _wander(curve: Curve, origins: Ints, readings: Ints, is_dense: bool) -> Floats:
    """How far the level may stray if the curve is an average. NaN where it is none."""
    then, size = curve.roughness(origins), np.abs(curve.levels[origins])
    roughness = np.fmax(then, np.fmin(curve.roughness(readings), 2 * then))
    wander = np.minimum(_WANDER * roughness, _SHORT_WANDER * np.sqrt(roughness * size)) * doubt(curve.seen[origins])
    has_memory = curve.has_memory(readings) | curve.has_memory(curve.reading_before(curve.seen[readings] * 3 // 4))
    # It is a diffusion loss, which is mostly noise, that wanders so far. The steep opening of one that has come down a
    # long way only looks like memory and roughness.
    has_learnt = curve.values[:FEWEST_SAMPLES].min() > _LEARNT * size
    if is_dense:
        is_early = curve.seen[readings] < 2 * OPENING  # too early to be sure of no memory
        has_memory |= is_early & ~has_learnt
        is_capped = is_early & has_learnt & (curve.seen[origins] > OPENING // 2)
        wander = np.where(is_capped, np.minimum(wander, size), wander)
    else:
        wander = np.minimum(wander, 2 * size)
        has_memory &= ~has_learnt | (curve.has_memory(origins) & (curve.seen[origins] >= OPENING))
    return np.where(has_memory, wander, np.nan)
