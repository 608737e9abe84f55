"""Keeps a reader for each run that discovery finds, as files appear and turn out to belong together."""

from dataclasses import dataclass, field
from pathlib import Path

from trainwatch_core.common import limits
from trainwatch_core.common.secrets import masked
from trainwatch_core.discovery.logs import Log
from trainwatch_core.discovery.plans import RunPlan
from trainwatch_core.discovery.search import Search
from trainwatch_core.formats.registry import EXPECTED
from trainwatch_core.inputs.base import Input
from trainwatch_core.inputs.rank_files import RankFiles
from trainwatch_core.runs.borrowing import missing_from
from trainwatch_core.settings.adapter import adapter_settings
from trainwatch_core.settings.flat import flatten
from trainwatch_core.watch.context import SessionContext
from trainwatch_core.watch.input_reader import InputReader
from trainwatch_core.watch.job_reader import JobReader

_MOST_RANK_FILES_READ_APART = 8


@dataclass
class _Adopted:
    job: JobReader
    plan: RunPlan
    parts: dict[str, str] = field(default_factory=dict)  # by a log's identity: how it is read
    rank_files: tuple[RankFiles, InputReader] | None = None
    settings_from: object = None


class JobsOnDisk:
    def __init__(self, context: SessionContext, paths: list[Path]) -> None:
        """More `paths` may be appended later."""
        self._paths = paths
        self.files: tuple[Path, ...] = ()
        self._context = context
        self._search = Search(context.config.reading, context.config.roles, context.following)
        self._adopted: dict[str, _Adopted] = {}
        self._places: dict[str, Path] = {}  # where each log is now; a trainer_state.json moves with the checkpoints
        self._searched: list[Path] = []
        self._stepless: list[JobReader] = []
        self._old: set[str] = set()  # the logs that were there at the first look

    @property
    def jobs(self) -> list[JobReader]:
        return [adopted.job for adopted in self._adopted.values()]

    @property
    def newest_first(self) -> list[JobReader]:
        return [adopted.job for adopted in sorted(self._adopted.values(), key=lambda found: -found.plan.last_write)]

    @property
    def has_new_steps_in_a_console(self) -> bool:
        """Since the last look. Its steps may show that it belongs to a run which is already known."""
        return any(watched.run.last_key is not None for job in self._stepless for watched in job.runs.values())

    def look(self) -> None:
        plans = self._search.plans(self._paths)
        logs = [log for plan in plans for log in (*plan.metrics, *plan.consoles)]
        self.files = tuple(log.path for log in (*logs, *(log for plan in plans for log in plan.lesser)))
        is_first_look = self._searched != self._paths
        self._searched = list(self._paths)
        self._places |= {log.identity: log.path for plan in plans for log in plan.lesser}
        for log in logs:
            was_written_before = 0 < log.last_write < self._context.began
            if log.identity not in self._places and (log.size or log.stored) and (is_first_look or was_written_before):
                self._old.add(log.identity)
            self._places[log.identity] = log.path
        self._drop_outdated(plans)
        for plan in plans:
            self._adopt(plan)
        self._stepless = [
            adopted.job
            for adopted in self._adopted.values()
            if (adopted.plan.metrics[0].is_console and not adopted.plan.metrics[0].format_name)
            and all(watched.run.last_key is None for watched in adopted.job.runs.values())
        ]

    def _drop_outdated(self, plans: list[RunPlan]) -> None:
        """A run whose files have vanished is kept. One whose files now belong elsewhere is read again, there."""
        parts = {log: (plan.identity, part) for plan in plans for log, part in _parts_of(plan).items()}
        parts |= {log.identity: (plan.identity, "lesser") for plan in plans for log in plan.lesser}
        for identity, adopted in list(self._adopted.items()):
            has_moved = any(parts.get(log, (identity, part)) != (identity, part) for log, part in adopted.parts.items())
            has_become_a_folder = adopted.plan.metrics[0].path in self._search.folders and not adopted.job.runs
            if has_moved or (has_become_a_folder and adopted.plan.is_expected):
                self._adopted.pop(identity).job.close()

    def _adopt(self, plan: RunPlan) -> None:
        if plan.identity not in self._adopted:
            self._adopted[plan.identity] = _Adopted(JobReader(plan.name, self._context, plan.is_expected), plan)
        adopted = self._adopted[plan.identity]
        adopted.plan = plan
        parts = _parts_of(plan)
        for log in (log for log in (*plan.metrics, *plan.consoles) if log.identity not in adopted.parts):
            adopted.parts[log.identity] = parts[log.identity]
            reader = self._add_rank_file(adopted, log) if parts[log.identity] == "rank" else self._attach(adopted, log)
            reader.paths[log.identity] = str(log.path)
        for log in (log for log in plan.lesser if log.identity not in adopted.parts and self._adds_metrics(log, plan)):
            adopted.parts[log.identity] = "lesser"
            adopted.job.attach_second_log(self._open(log), log.placement).paths[log.identity] = str(log.path)
        records = {log.identity: log.record for log in (*plan.metrics, *plan.consoles)}
        for reader in adopted.job.readers:
            reader.record = records.get(next(iter(reader.paths), ""))
        info = adopted.job.info
        info.name, info.checkpoint_folders = plan.name, plan.checkpoint_folders
        info.samples.follow(plan)
        in_files, info.settings_notes = self._search.settings_files.read(plan.settings_files)
        in_files = in_files or adapter_settings(plan.checkpoint_folders)
        if (in_files, len(plan.lesser)) != adopted.settings_from:
            adopted.settings_from = in_files, len(plan.lesser)
            info.outer_settings = self._of_lesser_logs(plan) | in_files if plan.lesser else in_files

    def _of_lesser_logs(self, plan: RunPlan) -> dict[str, object]:
        nested = [self._search.openings.of(log).settings for log in plan.lesser]
        return masked({key: value for settings in nested for key, value in flatten(settings).items()})

    def _adds_metrics(self, log: Log, plan: RunPlan) -> bool:
        """Going by their openings, as most second logs only say the same again."""
        own, other = (self._search.openings.of(each).counts for each in (plan.metrics[0], log))
        return bool(missing_from(own, (name for name, count in other.items() if count > 1)))

    def _open(self, log: Log) -> Input:
        return log.open(self._context.config.reading, self._context.following, lambda: self._places[log.identity])

    def _attach(self, adopted: _Adopted, log: Log) -> InputReader:
        is_beside = adopted.parts[log.identity] == "console"
        return adopted.job.attach(self._open(log), log.placement, log.identity in self._old, is_beside)

    def _add_rank_file(self, adopted: _Adopted, log: Log) -> InputReader:
        if adopted.rank_files is None:
            files = RankFiles(str(log.path), self._context.config.reading, self._context.following)
            adopted.rank_files = files, adopted.job.attach(files, is_old=log.identity in self._old)
        adopted.rank_files[0].add(log.path, log.placement.rank)
        return adopted.rank_files[1]

    def notices(self) -> list[str]:
        found = list(self._search.notices)
        fruitful = {
            log.root
            for adopted in self._adopted.values()
            if adopted.job.has_results or adopted.job.failure or not adopted.job.is_settled
            for log in (*adopted.plan.metrics, *adopted.plan.consoles, *adopted.plan.lesser)
        }
        for folder, passed_over in self._search.folders.items():
            if folder in fruitful or found or self._is_inside_another(folder):
                continue
            if passed_over:
                found.append(f"{passed_over[0]}: more than the limit of {limits.FOLDER_FILES:,} files; name the logs")
            else:
                yet = " yet" if self._context.following else ""
                found.append(f"{folder}: no logs below this folder{yet}: {EXPECTED}")
        return found

    def _is_inside_another(self, folder: Path) -> bool:
        """Its logs are then counted as those of the folder that was named first."""
        real = folder.resolve()
        return any(
            Path(log).is_relative_to(real)
            for adopted in self._adopted.values()
            if adopted.job.has_results
            for log in adopted.parts
        )

    def close(self) -> None:
        while self._adopted:
            self._adopted.popitem()[1].job.close()
        self._search.close()


def _parts_of(plan: RunPlan) -> dict[str, str]:
    is_of_many_ranks = len({log.placement.rank for log in plan.metrics}) > _MOST_RANK_FILES_READ_APART
    is_plain = all(log.format_name in ("jsonl", "") and not log.placement.restarts for log in plan.metrics)
    part = "rank" if is_of_many_ranks and is_plain and not plan.metrics[0].is_console else "metrics"
    return {log.identity: part for log in plan.metrics} | {log.identity: "console" for log in plan.consoles}
