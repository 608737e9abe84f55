"""Keeps what a job's processes and GPUs have shown as findings, each at the step at which it was first seen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from trainwatch_core.processes.record import JobRecord, Stall
from trainwatch_core.runs.run import Run
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.finding import Finding
from trainwatch_core.stability.findings import hang, hardware
from trainwatch_core.stability.findings.stall import Liveness
from trainwatch_core.watch.context import SessionContext
from trainwatch_core.watch.end_state import EndState
from trainwatch_core.watch.job_info import JobInfo


class ProcessFindings:
    def __init__(self, run: Run, info: JobInfo, liveness: Liveness, context: SessionContext) -> None:
        self._run = run
        self._info = info
        self._liveness = liveness
        self._context = context
        self._seen: dict[object, Finding] = {}  # by what each is of
        self.is_stalled = False

    def watches(self, end: EndState) -> bool:
        """Whether stacks, and not the log's silence, say when this run stalls."""
        process = self._context.process
        if process and any(record is process.record for record in end.records):
            return bool(process.log or process.latest_files & self._info.files)
        return bool(end.records)

    def findings(self, end: EndState, now: float) -> tuple[Finding, ...]:
        present = dict([*self._stalls(end, now), *self._faults(end.records)]) if self.watches(end) else {}
        key = self._run.last_key or 0
        for cause, finding in self._seen.items():
            if cause not in present and finding.span.ended is None:
                self._seen[cause] = replace(finding, span=finding.span._replace(ended=max(key, finding.span.began)))
        for cause, finding in present.items():
            first = self._seen.setdefault(cause, replace(finding, number=len(self._seen)))
            ended = None if finding.span.ended is None else first.span.ended or max(key, first.span.began)
            self._seen[cause] = replace(finding, span=first.span._replace(ended=ended), number=first.number)
        self.is_stalled = any(finding.kind in ("stall", "hang") for finding in present.values())
        hangs = {finding.span.began for finding in self._seen.values() if finding.kind == "hang"}
        return tuple(each for each in self._seen.values() if each.kind != "stall" or each.span.began not in hangs)

    def _stalls(self, end: EndState, now: float) -> Iterator[tuple[object, Finding]]:
        stall, process = _stall_of(end.records), self._context.process
        if stall is None or end.exit_status == 0 or (process and process.peers.are_progressing):
            return
        until = min((record.exit.time for record in end.records if record.exit), default=now)
        is_telling = self._liveness.has_grown or not stall.stacks.problem  # or the log may only be buffered
        if stall.is_hang or (is_telling and until - stall.since > self._liveness.patience):
            finding = hang.find(stall, self._run.last_key, self._liveness.patience)
            yield (finding.kind, stall.since), replace(finding, is_old=until < self._context.began)

    def _faults(self, records: Sequence[JobRecord]) -> Iterator[tuple[object, Finding]]:
        for record in records:
            for fault in record.gpu_faults:
                key = self._key_at(fault.time)
                finding = hardware.find(fault, record.host, Span(key, key, key if fault.is_over else None))
                yield (record.host, fault.gpu, fault.what), replace(finding, is_old=fault.time < self._context.began)

    def _key_at(self, time: float) -> int:
        clock = self._run.clock
        before = int(clock.values.items.searchsorted(time))
        return int(clock.keys.items[before - 1]) if before else self._run.last_key or 0


def _stall_of(records: Sequence[JobRecord]) -> Stall | None:
    """A node that prints nothing always seems stalled, so it counts only if the others do too."""
    stalls = [record.stall for record in records if record.stall]
    hung = next((stall for stall in stalls if stall.is_hang), None)
    return hung or (max(stalls, key=lambda stall: stall.since) if stalls and len(stalls) == len(records) else None)
