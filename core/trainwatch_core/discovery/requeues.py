"""Joins the launches of a requeued job: the settings are the same, and the steps go on."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from trainwatch_core.discovery import layout
from trainwatch_core.discovery.launches import Launch, RunCandidate
from trainwatch_core.discovery.openings import Openings
from trainwatch_core.settings.incidental import is_incidental

_INTERVALS_UNLOGGED = 3  # a checkpoint may be newer than the last row that was flushed
_SHARE_UNLOGGED = 0.1

SettingsOf = Callable[[Launch], Mapping[str, object]]


def join_requeues(candidates: list[RunCandidate], openings: Openings, settings_of: SettingsOf) -> list[RunCandidate]:
    series: dict[object, list[RunCandidate]] = defaultdict(list)
    for candidate in candidates:
        if candidate.first.has_metrics and (name := _series_of(candidate.first)):
            series[name].append(candidate)
    joined = set()
    for members in (members for members in series.values() if len(members) > 1):
        members.sort(key=lambda candidate: _launch_order(candidate.first))
        runs: list[RunCandidate] = []
        for candidate in members:
            earlier = reversed(runs) if _is_resumed(candidate.first, openings) else ()
            if run := next((run for run in earlier if _continues(candidate.first, run, openings, settings_of)), None):
                run.launches += candidate.launches
                run.consoles += candidate.consoles
                run.lesser += candidate.lesser
                joined.add(candidate)
            else:
                runs.append(candidate)
    return [candidate for candidate in candidates if candidate not in joined]


def _series_of(launch: Launch) -> object:
    """The same for launches whose names a scheduler or a logger counts up, and None for any other."""
    log = launch.first
    if log.is_console:
        return launch.folder, layout.without_first_number(log.stem)
    if layout.VERSION.fullmatch(launch.folder.name):
        return launch.folder.parent, log.stem
    if layout.is_event_file(log.path) and launch.folder.parent.name == "runs":  # Hugging Face names them by date
        return launch.folder.parent, log.stem
    return None


def _launch_order(launch: Launch) -> tuple[list[int], str]:
    if launch.first.is_console or layout.VERSION.fullmatch(launch.folder.name):
        return layout.natural_order(f"{launch.folder.name}/{launch.first.stem}")
    return layout.natural_order(launch.first.path.name)


def _is_resumed(launch: Launch, openings: Openings) -> bool:
    opening = openings.of(launch.first)
    return len(opening.steps) > 0 and int(opening.steps[0]) > (opening.interval or 1) + 1


def _continues(launch: Launch, run: RunCandidate, openings: Openings, settings_of: SettingsOf) -> bool:
    previous = run.launches[-1]
    start, opening = int(openings.of(launch.first).steps[0]), openings.of(run.first.first)
    if not len(opening.steps) or start <= opening.steps[0] or _differ(settings_of(launch), settings_of(previous)):
        return False
    reached = max(openings.last_step(log) for log in previous.logs if not log.placement.rank or log is previous.first)
    return start <= reached + max(_INTERVALS_UNLOGGED * (opening.interval or 1), _SHARE_UNLOGGED * reached)


def _differ(one: Mapping[str, object], other: Mapping[str, object]) -> bool:
    return any(
        repr(one[key]) != repr(other[key]) and not is_incidental(key, (one[key], other[key]))
        for key in one.keys() & other.keys()
    )
