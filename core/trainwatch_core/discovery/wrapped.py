"""A log that `trainwatch-tui run` keeps has a record, which says outright what belongs to the same run."""

from pathlib import Path

from trainwatch_core.discovery.launches import RunCandidate
from trainwatch_core.processes.record import JobRecord

_CLOCK_ERROR_SECONDS = 2


def join_to_their_sources(consoles: list[RunCandidate], runs: list[RunCandidate]) -> list[RunCandidate]:
    """Returns the other consoles. A source in which several runs were written meanwhile settles nothing."""
    left = []
    for console in consoles:
        records = _records_of(console)
        owners = [run for run in runs if any(_was_written_by(record, run) for record in records)]
        if len(owners) == 1:
            owners[0].consoles += console.launches
        else:
            left.append(console)
    return left


def _was_written_by(record: JobRecord, run: RunCandidate) -> bool:
    return any(
        log.last_write > record.started - _CLOCK_ERROR_SECONDS and Path(log.identity).is_relative_to(source)
        for launch in (*run.launches, *run.lesser)
        for log in launch.logs
        for source in record.sources
    )


def join_nodes(consoles: list[RunCandidate], runs: list[RunCandidate]) -> list[RunCandidate]:
    """The logs of one job's nodes are one run, led by the first that has metrics. Returns the consoles that remain."""
    leaders = [run for run in runs if _records_of(run)]
    nodes = [console for console in consoles if any(record.job_key for record in _records_of(console))]
    joined = set()
    for node in sorted(nodes, key=lambda node: (not node.first.has_metrics, _records_of(node)[0].ranks)):
        if leader := next((leader for leader in leaders if _are_of_one_job(leader, node)), None):
            leader.consoles += node.launches
            joined.add(node)
        else:
            leaders.append(node)
    return [console for console in consoles if console not in joined]


def _are_of_one_job(one: RunCandidate, other: RunCandidate) -> bool:
    return any(record.is_of_the_same_job(peer) for record in _records_of(one) for peer in _records_of(other))


def _records_of(run: RunCandidate) -> list[JobRecord]:
    return [log.record for launch in (*run.launches, *run.consoles) for log in launch.logs if log.record]
