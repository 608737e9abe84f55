"""What the names of files and folders say, as trainers and schedulers lay them out."""

import os
import re
from pathlib import Path

from trainwatch_core import names
from trainwatch_core.common.paths import entries_of

STATE_FILE = "trainer_state.json"
HYDRA_FOLDER = ".hydra"
CHECKPOINT = re.compile(r"checkpoint-(\d+)")
VERSION = re.compile(r"version_\d+")
SPLIT_FOLDERS = frozenset({"train", "validation", "val", "eval"})

_RANK_FILE = re.compile(r"(.+)\.rank(\d{1,9})(\.\w+)?")
_CONSOLE_SUFFIX = re.compile(r"\.(?:out|err|log|stdout|stderr|[oe]\d+)$", re.IGNORECASE)
_WRAPPERS_LOG = re.compile(r"run-\d{14}")
_NUMBER = re.compile(r"\d+")
_JOB_NUMBER = re.compile(r"\d{4,}")
_LOG_FOLDERS = frozenset({"logs", "log", "tb", "tb_logs", "tensorboard", "vis_data", "runs"})
_CONSOLE_FOLDER_WORDS = frozenset({"logs", "log", "slurm", "sbatch"})
_GENERIC_STEMS = frozenset(
    {"metrics", "trainer_state", "trainer_log", "events", "log", "logging", "output", "results", "progress", "scalars"}
)
_JOB_WORDS = frozenset(
    {"slurm", "job", "train", "training", "run", "main", "nohup", "log", "output", "out", "err", "error", "console"}
    | {"stdout", "stderr", "std", "rank", "node", "finetune", "pretrain"}
)


def split_rank(name: str) -> tuple[str, int | None]:
    """run.rank3.jsonl is rank 3 of run.jsonl."""
    match = _RANK_FILE.fullmatch(name) if ".rank" in name else None
    return (match[1] + (match[3] or ""), int(match[2])) if match else (name, None)


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name


def stem_of(path: Path) -> str:
    if is_event_file(path):
        return "events"
    stem, suffix = os.path.splitext(split_rank(path.name)[0])  # noqa: PTH122 - this is a name, not a path
    return f"{stem}-{suffix[2:]}" if _CONSOLE_SUFFIX.fullmatch(suffix) and suffix[2:].isdigit() else stem


def is_generic(stem: str) -> bool:
    """Whether a trainer gives every run's log this name, so that the folder names the run."""
    return stem in _GENERIC_STEMS or _WRAPPERS_LOG.fullmatch(stem) is not None


def may_be_console(path: Path) -> bool:
    return bool(_CONSOLE_SUFFIX.search(path.name)) or (path.suffix == ".txt" and is_named_for_no_run(path.stem))


def is_named_for_no_run(stem: str) -> bool:
    """As slurm-42, train and stderr are."""
    return _JOB_WORDS.issuperset(re.findall(r"[a-z]+", stem.lower()))


def is_a_jobs_console(path: Path) -> bool:
    """Whether a traceback in it would be that of a job, even if it holds no metrics. One in install.log would not."""
    return path.suffix.lower() != ".log" or is_named_for_no_run(stem_of(path))


def holds_consoles(folder: Path) -> bool:
    return not _CONSOLE_FOLDER_WORDS.isdisjoint(names.words(folder.name))


def job_numbers(name: str) -> set[str]:
    """Years and dates are among them, so a shared number counts only where no other run has it."""
    return set(_JOB_NUMBER.findall(name))


def without_first_number(name: str) -> str:
    """The same for each launch of a job. The task of a job array stays in."""
    return _NUMBER.sub("", name, count=1)


def natural_order(name: str) -> tuple[list[int], str]:
    return [int(number) for number in _NUMBER.findall(name)], name


def run_folder_of(path: Path) -> Path:
    """The run's own folder, above any that merely holds its logs or one of its checkpoints."""
    folder, is_events = path.parent, is_event_file(path)
    if CHECKPOINT.fullmatch(folder.name) or (is_events and folder.name in SPLIT_FOLDERS):
        return folder.parent
    for logs in (folder, folder.parent):
        if logs.name not in _LOG_FOLDERS:
            continue
        if (logs == folder and is_events) or logs.name == "vis_data" or _is_one_jobs_output(logs.parent):
            return logs.parent
    return folder


def _is_one_jobs_output(folder: Path) -> bool:
    return any(
        entry.name in (STATE_FILE, HYDRA_FOLDER) or CHECKPOINT.fullmatch(entry.name) for entry in entries_of(folder)
    )
