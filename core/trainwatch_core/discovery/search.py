"""Turns the files and folders that were named into runs, again and again while they are followed."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from trainwatch_core.common import limits
from trainwatch_core.discovery import layout
from trainwatch_core.discovery.joining import best_of_each_folder, join_consoles, join_twins
from trainwatch_core.discovery.launches import Launch, RunCandidate, launches_of
from trainwatch_core.discovery.openings import Openings
from trainwatch_core.discovery.plans import RunPlan, plans_of
from trainwatch_core.discovery.requeues import join_requeues
from trainwatch_core.discovery.walk import FoundFiles, Walker
from trainwatch_core.discovery.wrapped import join_nodes, join_to_their_sources
from trainwatch_core.formats.base import ReadOptions
from trainwatch_core.names import Roles
from trainwatch_core.samples.folder_layouts import FolderLayout
from trainwatch_core.settings.files import SettingsFiles
from trainwatch_core.settings.flat import flatten


class Search:
    def __init__(self, options: ReadOptions, roles: Roles, following: bool, at_a_glance: bool = False) -> None:
        self.openings = Openings(options, roles)
        self.settings_files = SettingsFiles()
        self.notices: list[str] = []
        self.folders: dict[Path, list[Path]] = {}  # those that were searched, each with any that were passed over in it
        self.sample_folders: dict[Path, FolderLayout] = {}  # whether or not a run owns them
        self._following = following
        self._walker = Walker(at_a_glance)

    def plans(self, paths: Sequence[Path]) -> list[RunPlan]:
        """Each path is a file, a folder, or either one that does not exist yet."""
        found = self._find(paths)
        logs = {log.identity: log for log in reversed(found.logs)}
        launches = launches_of(reversed(logs.values()), self.openings)

        def settings_of(launch: Launch) -> Mapping[str, object]:
            in_files, _ = self.settings_files.read(found.settings_files.get(launch.folder, ()))
            return flatten(self.openings.of(launch.first).settings) | in_files

        exports = [RunCandidate([launch]) for launch in launches if launch.first.is_export]  # they join no job
        with_curves = [launch for launch in launches if not (launch.first.is_console or launch.first.is_export)]
        runs = best_of_each_folder(with_curves)
        runs = join_twins(join_requeues(runs, self.openings, settings_of), self.openings)
        consoles = [RunCandidate([launch]) for launch in launches if launch.first.is_console]
        consoles = join_to_their_sources(join_requeues(consoles, self.openings, settings_of), runs)
        consoles = join_nodes(join_consoles(consoles, runs, self.openings), runs)
        order = {launch: place for place, launch in enumerate(launches)}
        candidates = sorted(
            [*runs, *exports, *filter(_may_be_a_run, consoles)], key=lambda candidate: order[candidate.first]
        )
        self.notices, self.sample_folders = found.notices, found.sample_folders
        return self._within_limit(plans_of(candidates, found.settings_files, found.sample_folders), paths)

    def _find(self, paths: Sequence[Path]) -> FoundFiles:
        found = FoundFiles()
        named: list[Path] = []
        for path in paths:
            if os.path.isdir(path):  # noqa: PTH112 - this one never raises
                self._walker.name(named, self._following, found)
                named, found.passed_over = [], []
                self._walker.walk(path, found)
                self.folders[path] = found.passed_over
            elif path not in self.folders:  # a folder that was deleted may be made again
                named.append(path)
        self._walker.name(named, self._following, found)
        return found

    def _within_limit(self, plans: list[RunPlan], paths: Sequence[Path]) -> list[RunPlan]:
        if sum(bool(plan.metrics[0].format_name) for plan in plans) <= limits.RUNS * len(paths):
            return plans
        self.notices.append(f"{paths[0]}: more than the limit of {limits.RUNS:,} runs; name a folder further down")
        newest = sorted(plans, key=lambda plan: plan.last_write)[-limits.RUNS :] if self._following else []
        kept = {plan.identity for plan in newest}
        return [plan for plan in plans if plan.identity in kept]

    def close(self) -> None:
        self._walker.close()


def _may_be_a_run(console: RunCandidate) -> bool:
    log = console.first.first
    return console.first.has_metrics or log.root is None or bool(log.record) or layout.is_a_jobs_console(log.path)
