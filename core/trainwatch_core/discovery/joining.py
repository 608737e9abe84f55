"""Decides which launches are one run. The best of them gives the curves, and a console tells how it ended."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from trainwatch_core.discovery import layout
from trainwatch_core.discovery.launches import Launch, RunCandidate
from trainwatch_core.discovery.matching import LossIndex, contradict
from trainwatch_core.discovery.openings import Opening, Openings

_RESUMED_SECONDS = 60  # metrics that are this much newer than the last job's console were written by a later job


def best_of_each_folder(launches: Sequence[Launch]) -> list[RunCandidate]:
    """A run often writes several formats side by side. Several logs of the best one are several runs."""
    by_folder: dict[object, list[Launch]] = defaultdict(list)
    for launch in launches:
        stands_alone = launch.is_tracked or launch.first.root is None
        by_folder[launch if stands_alone else launch.run_folder].append(launch)
    return [candidate for members in by_folder.values() for candidate in _runs_in_one_folder(members)]


def _runs_in_one_folder(launches: list[Launch]) -> list[RunCandidate]:
    best = min(launch.preference for launch in launches)
    chosen = [launch for launch in launches if launch.preference == best]
    chosen = [launch for launch in chosen if launch.first.path.name == "scalars.json"] or chosen  # MMEngine's copy
    stems = {launch.first.stem for launch in chosen}
    if chosen[0].first.format_name == "jsonl" and not any(map(layout.is_generic, stems)):
        # Where files are named for their runs, a table with a name of its own is one more run.
        tables = [launch for launch in launches if launch.first.format_name == "csv"]
        chosen += [
            table for table in tables if table.first.stem not in stems and not layout.is_generic(table.first.stem)
        ]
    candidates = {launch: RunCandidate([launch]) for launch in chosen}
    by_stem = {launch.first.stem: candidate for launch, candidate in candidates.items()}
    newest = candidates[max(chosen, key=lambda launch: launch.last_write)]
    for launch in (launch for launch in launches if launch not in candidates):
        by_stem.get(launch.first.stem, newest).lesser.append(launch)
    return list(candidates.values())


def join_twins(candidates: list[RunCandidate], openings: Openings) -> list[RunCandidate]:
    """One job may log to several folders, as to W&B and to TensorBoard. Then their losses are the same."""
    compared = [
        candidate
        for candidate in candidates
        if candidate.first.has_metrics and not _is_named_for_its_run(candidate.first)
    ]
    if len({candidate.first.first.format_name for candidate in compared}) < 2:
        return candidates
    of_compared = [openings.of(candidate.first.first) for candidate in compared]
    index = LossIndex(of_compared)
    absorbed: set[RunCandidate] = set()
    for candidate, opening in zip(compared, of_compared, strict=True):
        others = {
            compared[place]: count
            for place, count in index.matches(opening).items()
            if compared[place] not in absorbed and _formats_of(candidate).isdisjoint(_formats_of(compared[place]))
        }
        twin = _sole_best(others) or _run_above(candidate, opening, compared)
        if twin and candidate not in absorbed and twin not in absorbed:
            better, lesser = sorted((twin, candidate), key=lambda run: run.first.preference)
            better, lesser = (better, lesser) if len(opening.losses) else (twin, candidate)
            better.absorb(lesser)
            absorbed.add(lesser)
    return [candidate for candidate in candidates if candidate not in absorbed]


def _is_named_for_its_run(launch: Launch) -> bool:
    return launch.first.format_name == "csv" and not layout.is_generic(launch.first.stem)


def _formats_of(candidate: RunCandidate) -> set[str]:
    return {launch.first.format_name for launch in (candidate.first, *candidate.lesser)}


def _sole_best(scores: dict[RunCandidate, int]) -> RunCandidate | None:
    best = [candidate for candidate, score in scores.items() if score == max(scores.values())]
    return best[0] if len(best) == 1 else None


def _run_above(candidate: RunCandidate, opening: Opening, candidates: list[RunCandidate]) -> RunCandidate | None:
    """Lightning's default logger makes a folder even for a module that logs no loss to it."""
    folder = candidate.first.folder
    if len(opening.losses) or folder.parent.name != "lightning_logs":
        return None
    return _sole_best({other: 1 for other in candidates if other.first.run_folder == folder.parent.parent})


def join_consoles(consoles: list[RunCandidate], runs: list[RunCandidate], openings: Openings) -> list[RunCandidate]:
    """Gives each console to its run. Returns those that are runs of their own."""
    if not (consoles and runs):
        return consoles
    below: dict[Path, list[RunCandidate]] = defaultdict(list)
    for run in runs:
        for folder in {
            above for launch in (*run.launches, *run.lesser) for above in (launch.folder, *launch.folder.parents)
        }:
            below[folder].append(run)
    by_name = _runs_by_name(runs)
    index: LossIndex | None = None
    owners: dict[RunCandidate, RunCandidate] = {}
    for console in consoles:
        near = _runs_near(console.first, below)
        owner = next((by_name[name] for name in _names_of(console) if by_name.get(name) in near), None)
        if owner is None and console.first.has_metrics:
            index = index or LossIndex([openings.of(run.first.first) for run in runs])
            matches = index.matches(openings.of(console.first.first))
            owner = _sole_best({runs[place]: count for place, count in matches.items()})
        if owner:
            owners[console] = owner
    known_until = {run: console.launches[-1].last_write for console, run in owners.items()}
    for console in (console for console in consoles if console not in owners):
        near = _runs_near(console.first, below)
        if len(near) == 1 and _may_belong(console, near[0], known_until.get(near[0]), openings):
            owners[console] = near[0]
    for console, run in owners.items():
        run.consoles += console.launches
    return [console for console in consoles if console not in owners]


def _runs_near(console: Launch, below: dict[Path, list[RunCandidate]]) -> list[RunCandidate]:
    if near := below.get(console.folder):
        return near
    return below.get(console.folder.parent, []) if layout.holds_consoles(console.folder) else []


def _runs_by_name(runs: list[RunCandidate]) -> dict[str, RunCandidate]:
    """The stems, folder names and job numbers that only one run has."""
    named = [(name, run) for run in runs for name in _names_of(run)]
    counts = Counter(name for name, _ in named)
    return {name: run for name, run in named if counts[name] == 1}


def _names_of(candidate: RunCandidate) -> list[str]:
    found: dict[str, None] = {}
    for launch in candidate.launches:
        is_named_by_folder = layout.is_generic(launch.first.stem) and not launch.first.is_console
        name = launch.run_folder.name if is_named_by_folder else launch.first.stem
        found |= dict.fromkeys([name, *layout.job_numbers(name)])
    return list(found)


def _may_belong(console: RunCandidate, run: RunCandidate, known_until: float | None, openings: Openings) -> bool:
    """Nothing shows whose console it is, but there is only one run that it could be of."""
    log = console.first.first
    is_jobs = layout.is_named_for_no_run(log.stem) or log.root is None or log.path.suffix.lower() in (".out", ".err")
    if not console.first.has_metrics:
        is_of_a_later_job = known_until is not None and console.first.last_write > known_until
        has_resumed = known_until is not None and run.launches[-1].last_write > known_until + _RESUMED_SECONDS
        return is_jobs and (has_resumed or not is_of_a_later_job)
    is_beside = console.first.run_folder == run.first.run_folder and layout.is_generic(run.first.first.stem)
    return (is_jobs or is_beside) and not contradict(openings.of(log), openings.of(run.first.first))
