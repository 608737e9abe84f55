"""Is a merged model really its base plus an adapter?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trainwatch_core.common.text import plural
from trainwatch_core.inspection.differences.values import rounding_of, squared_norm
from trainwatch_core.inspection.dtypes import widened
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.tensors import Tensor

_SLACK = 0.1  # in the share of the update that a merged model holds
_SINGLE_BITS = 23  # of a float32's mantissa
_FAINT = 1e-5  # a relative change that is none, as when tiny BF16 values are stored as F16
_FACTOR_ROUNDING = 2**-7  # relative to the update, which may have been multiplied out in 16 bits


@dataclass(frozen=True)
class MergedTensor:
    """With the update U = expected − base, and the move M = merged − base. Sizes are squared norms."""

    name: str
    dtype: str
    rounding: float  # the most that the types of the base and the merged tensor allow
    precision: float  # the rounding that the merged values have really been through
    is_narrowed: bool  # that is coarser than the base's type, so that even a copy of the base would move
    size: float  # of the expected tensor
    merged_size: float
    update: float
    move: float
    product: float  # of U and M
    residue: float  # of M − U

    @property
    def relative_change(self) -> float:
        return math.sqrt(self.residue / self.size) if self.size else math.inf if self.residue else 0.0

    @property
    def is_as_expected(self) -> bool:
        return self.relative_change <= self.rounding

    @property
    def is_the_base(self) -> bool:
        return self.move <= (self.precision if self.is_narrowed else _FAINT) ** 2 * self.merged_size

    @property
    def rest(self) -> float:
        """The part of the move that no multiple of the update accounts for."""
        return self.move - self.product**2 / self.update if self.update else self.move

    @property
    def is_a_multiple(self) -> bool:
        return self.rest <= self.precision**2 * self.merged_size + _FACTOR_ROUNDING**2 * self.move


@np.errstate(all="ignore")
def measure(base: Tensor, expected: Tensor, merged: Tensor, progress: Progress) -> MergedTensor:
    sums = np.zeros(6)
    used_bits = 1 << _SINGLE_BITS
    base_chunks = base.read(progress) if base is not expected else None
    for expected_chunk, merged_chunk in zip(expected.read(progress), merged.read(progress), strict=True):
        wanted, found = widened(expected_chunk), widened(merged_chunk)
        start = widened(next(base_chunks)) if base_chunks else wanted
        is_same = (wanted == found) & ~np.isfinite(wanted)  # a mask's infinities
        if is_same.any():
            wanted, found, start = wanted[~is_same], found[~is_same], start[~is_same]
        update, move = wanted - start, found - start
        product = np.einsum("i,i", update, move).real
        sums += (*map(squared_norm, (wanted, found, update, move)), product, squared_norm(move - update))
        used_bits |= int(np.bitwise_or.reduce(found.real.astype(np.float32).view(np.uint32)))
    # A merge that was made in 16 bits and saved in a wider type leaves the low bits empty.
    last_place = (used_bits & -used_bits) / 2**_SINGLE_BITS
    rounding = rounding_of(base, merged)
    precision = min(rounding, max(rounding_of(merged), last_place))
    return MergedTensor(merged.name, merged.dtype, rounding, precision, precision > rounding_of(base), *sums.tolist())


def share_of_update(tensors: Sequence[MergedTensor]) -> float | None:
    """How much of the update the merged model holds: 1 for all of it, and 2 if it was merged twice."""
    update = sum(tensor.update for tensor in tensors)
    return sum(tensor.product for tensor in tensors) / update if update else None


def merge_fault(subject: str, tensors: Sequence[MergedTensor]) -> Problem | None:
    adapted = [tensor for tensor in tensors if tensor.update]
    share = share_of_update(adapted)
    if share is None:
        return Problem("warning", "untrained", subject, "cannot be judged: the adapter changes none of its tensors")
    holds = f"it holds {max(share, 0):.0%} of the update"
    if foreign := [tensor for tensor in tensors if not tensor.update and not tensor.is_as_expected]:
        fault = (
            f"was made from another base, or trained further: it differs in {plural(len(foreign), 'tensor')} that the "
            f"adapter leaves alone, such as {foreign[0].name}. Merge into the base that the adapter was trained on."
        )
        return Problem("error", "other_base", subject, fault)
    if odd := _moved_otherwise(adapted, share):
        fault = (
            f"differs from the base in a way that this adapter does not explain, in {plural(len(odd), 'tensor')}; "
            f"{holds}. It was merged with another adapter or another checkpoint, or into a quantised base. "
            "Compare it with the adapter that was merged, or merge this one into the unquantised base."
        )
        return Problem("error", "other_update", subject, fault)
    if share < _SLACK and all(tensor.is_the_base or tensor.is_as_expected for tensor in adapted):
        fault = "is the base alone: the update was lost, so it will act like the base. Merge again, in float32."
        return Problem("error", "update_lost", subject, fault)
    if bare := [tensor for tensor in adapted if not tensor.move and not tensor.is_as_expected]:
        fault = f"lacks the update in {plural(len(bare), 'tensor')}, such as {bare[0].name}. Merge it again."
        return Problem("error", "update_lost", subject, fault)
    if abs(share - 1) <= _SLACK:
        return None
    if share < 1 and all(tensor.is_as_expected for tensor in adapted):
        fault = f"has lost part of the update in rounding to {adapted[0].dtype}: {holds}. Merge and save it in float32."
        return Problem("warning", "update_lost", subject, fault)
    fault = (
        f"has the update at {share:.2g} times its scale, as after merging twice, with another alpha, or from another "
        "checkpoint of the same run. Compare it with the adapter that was merged, or merge again."
    )
    return Problem("error", "update_scaled", subject, fault)


def _moved_otherwise(adapted: Sequence[MergedTensor], share: float) -> list[MergedTensor]:
    """The tensors whose move is not this adapter's."""
    is_whole = abs(share - 1) <= _SLACK
    suspects = [tensor for tensor in adapted if not (is_whole and tensor.is_as_expected)]
    odd = [tensor for tensor in suspects if not tensor.is_a_multiple]
    if odd or share >= _SLACK:
        return odd
    # Another update may be smaller than rounding, but rounding alone does not move a copy of the base.
    moved = [tensor for tensor in adapted if not (tensor.is_the_base or tensor.is_as_expected)]
    return [tensor for tensor in moved if tensor.rest > tensor.move / 2]
