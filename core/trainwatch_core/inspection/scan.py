"""Reading every value of a model: statistics, and the problems that only values show."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from trainwatch_core.common.text import plural
from trainwatch_core.inspection.dtypes import as_floats
from trainwatch_core.inspection.files import FileError
from trainwatch_core.inspection.lora import FACTOR, LoraModule, is_measurable, measured
from trainwatch_core.inspection.model import VALUES_NOT_READ, ModelReport
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.statistics import Statistics, statistics_of
from trainwatch_core.inspection.tensors import Tensor


@dataclass
class _Scanned:
    """Of one tensor, or of one LoRA module and its two factors."""

    statistics: dict[str, Statistics] = field(default_factory=dict)
    module: LoraModule | None = None
    problem: Problem | None = None


def scan(report: ModelReport, progress: Progress | None = None, threads: int = 1) -> ModelReport:
    """The report with statistics. A file that shrinks or changes meanwhile is a problem, not an exception."""
    progress = progress or Progress()
    progress.begin(sum(tensor.elements for tensor in report.tensors if tensor.chunks))
    measurable = [module for module in report.modules if is_measurable(module)]
    factors = {factor.name for module in measurable for factor in (module.down, module.up)}
    parts: list[Tensor | LoraModule] = [t for t in report.tensors if t.chunks and t.name not in factors]
    parts += measurable
    with _one_blas_thread() if measurable else nullcontext(), ThreadPoolExecutor(threads) as pool:
        run = pool.map if threads > 1 else map  # the pool starts no thread unless it is used
        results = list(run(partial(_read, progress=progress), parts))

    statistics = {name: stats for found in results for name, stats in found.statistics.items()}
    by_name = {found.module.name: found.module for found in results if found.module}
    tensors = tuple(replace(tensor, stats=statistics.get(tensor.name)) for tensor in report.tensors)
    modules = tuple(by_name.get(module.name, module) for module in report.modules)
    problems = [
        *report.problems,
        *(found.problem for found in results if found.problem),
        *(problem for tensor in tensors for problem in _value_problems(tensor)),
        *_untrained(modules),
        *_doubts(report),
    ]
    report = replace(report, tensors=tensors, modules=modules, problems=tuple(dict.fromkeys(problems)), scanned=True)
    return _with_values_checked(report)


def _with_values_checked(report: ModelReport) -> ModelReport:
    not_checked = [item for item in report.not_checked if item != VALUES_NOT_READ]
    unread = sum(tensor.stats is None for tensor in report.tensors)
    if unread:
        not_checked.append(f"the values of {plural(unread, 'tensor')} (they cannot be read)")
    checked = ["the other values" if unread else "every value"] if unread < len(report.tensors) else []
    return replace(report, checked=(*report.checked, *checked), not_checked=tuple(not_checked))


def _one_blas_thread() -> AbstractContextManager[object]:
    """On a machine that is busy training, BLAS's own threads spend minutes waiting for one another."""
    from threadpoolctl import threadpool_limits

    limit: AbstractContextManager[object] = threadpool_limits(1, user_api="blas")
    return limit


def _read(part: Tensor | LoraModule, progress: Progress) -> _Scanned:
    try:
        if isinstance(part, LoraModule):
            return _read_module(part, progress)
        return _Scanned({part.name: statistics_of(part.read(progress))})
    except FileError as error:
        return _Scanned(problem=Problem.of(error))


def _read_module(module: LoraModule, progress: Progress) -> _Scanned:
    """Each factor is read once, for its statistics and for the update."""
    statistics, matrices = {}, []
    for factor in (module.down, module.up):
        chunks = list(factor.read(progress))
        statistics[factor.name] = statistics_of(chunks)
        matrices.append(as_floats(np.concatenate(chunks)).reshape(factor.shape or ()))
    if any(stats.finite < stats.count for stats in statistics.values()):
        return _Scanned(statistics, replace(module, delta_norm=math.nan, effective_rank=math.nan))
    return _Scanned(statistics, measured(module, *matrices))


def _untrained(modules: tuple[LoraModule, ...]) -> list[Problem]:
    idle = [module.name for module in modules if module.delta_norm == 0]
    if len(idle) == len(modules):  # the adapter as a whole has been called untrained already
        return []
    return [Problem("warning", "untrained", name, "is untrained: its update is zero") for name in idle]


def _doubts(report: ModelReport) -> Iterator[Problem]:
    skipped = [tensor for tensor in report.tensors if not tensor.chunks]
    if skipped and not report.has_errors:
        message = f"values cannot be decoded, so {plural(len(skipped), 'tensor')} went unchecked"
        yield Problem("info", "not_scanned", ", ".join(sorted({tensor.dtype for tensor in skipped})), message)
    for stamp in report.stamps:
        if not stamp.is_current():
            yield Problem.of_changed(stamp)


def _value_problems(tensor: Tensor) -> Iterator[Problem]:
    stats = tensor.stats
    if stats is None:
        return
    if stats.nan or stats.inf:
        is_mask = not stats.nan and "mask" in tensor.name.rpartition(".")[2]  # attention masks hold -inf by design
        yield Problem("info" if is_mask else "error", "nonfinite", tensor.name, stats.nonfinite_in_words)
    is_matrix = sum(length > 1 for length in tensor.shape or ()) > 1 and tensor.parameters
    if is_matrix and stats.zeros == stats.count > 0 and not FACTOR.fullmatch(tensor.name):
        yield Problem("warning", "all_zero", tensor.name, "is all zeros")
