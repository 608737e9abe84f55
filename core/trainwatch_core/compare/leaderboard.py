"""Runs in order of merit, beside the settings that differ. The Runs tab, `compare` and the report all show this."""

import statistics
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trainwatch_core.common.text import plural
from trainwatch_core.compare.effects import FEWEST_RUNS, Effect, effects_of
from trainwatch_core.compare.scores import Objective, Score
from trainwatch_core.compare.varied import MISSING, Settings, Varied, ascending, comparable, spelled
from trainwatch_core.inspection.checkpoints.finding import Checkpoint
from trainwatch_core.inspection.files import natural_key
from trainwatch_core.stability.alerts import RANK_OF, Health
from trainwatch_core.watch.resume import with_step
from trainwatch_core.watch.views import RunView

_KINDS = {"supervised": "run", "preference": "preference run", "rl": "RL run", "gan": "GAN run"}


@dataclass(frozen=True, eq=False)
class Entry:
    """One row: a run, or a group of runs with the best of them first."""

    name: str
    runs: tuple[RunView, ...]
    configs: tuple[Settings, ...]  # one for each run
    scores: tuple[Score, ...]  # of those that have one
    place: int | None = None  # 1 is the best

    @property
    def run(self) -> RunView:
        return self.runs[0]

    @property
    def config(self) -> Settings:
        return self.configs[0]

    @property
    def best(self) -> float | None:
        """In a group, the mean of each run's best."""
        if len(self.scores) == 1:
            return self.scores[0].value
        return sum(score.value for score in self.scores) / len(self.scores) if self.scores else None

    @cached_property
    def spread(self) -> float | None:
        values = [score.value for score in self.scores]
        return statistics.stdev(values) if len(values) > 1 else None

    @property
    def best_step(self) -> int | None:
        return self.scores[0].step if self.scores else None

    @property
    def checkpoint(self) -> Checkpoint | None:
        return self.scores[0].checkpoint if self.scores else None

    @cached_property
    def health(self) -> Health:
        return max((run.health for run in self.runs), key=RANK_OF.__getitem__)

    def setting(self, key: str) -> Hashable:
        """Missing, too, where the runs of a group disagree."""
        if len(self.runs) == 1:
            return comparable(self.config.get(key, MISSING))
        values = {comparable(config.get(key, MISSING)) for config in self.configs}
        return values.pop() if len(values) == 1 else MISSING


# What every entry has, beside its settings, to filter and sort by.
FACTS: dict[str, Callable[[Entry], Any]] = {
    "run": lambda entry: entry.name,
    "best": lambda entry: entry.best,
    "best_step": lambda entry: entry.best_step,
    "spread": lambda entry: entry.spread,
    "runs": lambda entry: len(entry.runs),
    "health": lambda entry: entry.health,
    "state": lambda entry: entry.run.state,
    "step": lambda entry: entry.run.step,
}


@dataclass(frozen=True, eq=False)
class Leaderboard:
    """One family."""

    kind: str
    objective: Objective | None
    varied: Sequence[Varied]
    entries: Sequence[Entry]  # one for each run that passed the filter, best first
    total: int  # runs before the filter
    group_keys: Sequence[str] | None = None

    @cached_property
    def groups(self) -> list[Entry]:
        """Best first. A run without settings is a group by itself."""
        members: dict[Hashable, list[Entry]] = {}
        for entry in self.entries if self.group_keys is not None else ():
            identity = tuple(map(entry.setting, self.group_keys or ())) if entry.config else entry.name
            members.setdefault(identity, []).append(entry)
        groups = []
        for entries in members.values():
            values = [f"{key}={spelled(entries[0].setting(key))}" for key in self.group_keys or ()]
            is_alone = not entries[0].config or len(self.entries) == 1
            name = entries[0].name if is_alone else " ".join(values) or "all runs"
            scores = tuple(score for entry in entries for score in entry.scores)
            runs, configs = tuple(entry.run for entry in entries), tuple(entry.config for entry in entries)
            groups.append(Entry(name, runs, configs, scores))
        return ranked(groups, self.objective)

    @property
    def keys_but_seeds(self) -> list[str]:
        return [setting.key for setting in self.varied if not setting.is_seed]

    @property
    def rows(self) -> Sequence[Entry]:
        return self.entries if self.group_keys is None else self.groups

    @property
    def columns(self) -> Sequence[str]:
        return [setting.key for setting in self.varied] if self.group_keys is None else self.group_keys

    def sorted_by(self, column: str, reverse: bool = False) -> list[Entry]:
        """By one of FACTS, or by "/" and a setting. Ties stay best first, and rows without a value last."""
        value_of = FACTS.get(column) or (lambda entry: entry.setting(column.removeprefix("/")))
        orders: dict[str, Callable[[Entry], Any]] = {
            "run": lambda entry: natural_key(entry.name),
            "best": lambda entry: entry.place,
            "health": lambda entry: -RANK_OF[entry.health],
        }
        known = [entry for entry in self.rows if value_of(entry) not in (None, MISSING)]
        known.sort(key=orders.get(column, lambda entry: ascending(value_of(entry))), reverse=reverse)
        return known + [entry for entry in self.rows if value_of(entry) in (None, MISSING)]

    @cached_property
    def _scored(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.scores and entry.config]

    @cached_property
    def effects(self) -> list[Effect]:
        configs = [entry.config for entry in self._scored]
        settings = {key: [comparable(config.get(key, MISSING)) for config in configs] for key in self.keys_but_seeds}
        return effects_of(settings, [entry.scores[0].value for entry in self._scored])

    @property
    def count_words(self) -> str:
        runs = plural(self.total, _KINDS[self.kind])
        return runs if len(self.entries) == self.total else f"{len(self.entries):,} of {runs}"

    @property
    def ranking_words(self) -> str:
        """As in "by lowest eval/loss" or "by highest smoothed reward"."""
        if self.objective is None:
            return "with no score to rank by"
        is_smoothed = any(score.smoothed for entry in self.entries for score in entry.scores)
        direction = "highest" if self.objective.highest_wins else "lowest"
        return f"by {direction} {'smoothed ' if is_smoothed else ''}{self.objective.metric}"

    @property
    def winner_words(self) -> str:
        """The best healthy run, and its best checkpoint. A run that had no rival has won nothing."""
        scored = [entry for entry in self.entries if entry.scores]
        winner = next((entry for entry in scored if entry.health == "ok"), scored[0] if scored else None)
        if winner is None:
            return ""
        checkpoint = with_step(winner.checkpoint) if winner.checkpoint else ""
        if len(scored) == 1:
            return checkpoint and f"Best checkpoint: {checkpoint}"
        label = "Best" if winner is scored[0] else "Best healthy"
        remark = "" if winner.health == "ok" else " (in trouble)"
        return f"{label}: {winner.name}{remark}" + (checkpoint and f", {checkpoint}")

    @property
    def finding(self) -> str:
        """Which setting mattered, after a word of caution if the winner is in trouble."""
        healthy = next((entry for entry in self.entries if entry.scores and entry.health == "ok"), None)
        if healthy is None or healthy is self.entries[0]:
            return self.what_mattered
        return f"The first run is in trouble; the best healthy one is {healthy.name}. {self.what_mattered}"

    @property
    def what_mattered(self) -> str:
        runs = plural(len(self._scored), "run")
        if not any(entry.config for entry in self.entries):
            return "No settings were found beside these runs."
        if not self.varied:
            return "No setting differs between these runs, other than paths and ids."
        if all(setting.is_seed for setting in self.varied):
            return "Only the seed differs between these runs."
        if len(self._scored) < FEWEST_RUNS:
            return f"Too few runs to tell which setting mattered: {runs} with a result, and it takes {FEWEST_RUNS}."
        if not self.effects or self.objective is None:
            return "Too few runs share a value, or differ in their result, to tell which setting mattered."
        top = self.effects[0]
        if not top.is_clear:
            lead = f"{top.key} leads, but that could be chance" if top.share else "none does better than chance"
            return f"With {runs} it is not clear which setting mattered: {lead}."
        pick = max if self.objective.highest_wins else min
        best = pick(top.levels, key=lambda level: level.mean_rank)
        return f"{top.key} mattered most: it explains {top.share:.0%} of the ranking, and {best.label} did best."

    def to_json(self) -> dict[str, object]:
        report: dict[str, object] = {
            "kind": self.kind,
            "by": self.objective.metric if self.objective else None,
            "direction": "max" if self.objective and self.objective.highest_wins else "min",
            "varied": [setting.key for setting in self.varied],
            "folded": {setting.key: setting.aliases for setting in self.varied if setting.aliases},
            "runs": [run_json(entry) for entry in self.entries],
            "effects": [
                {"key": effect.key, "share": effect.share, "clear": effect.is_clear} for effect in self.effects
            ],
            "finding": self.finding,
        }
        if self.group_keys is not None:
            report["groups"] = [_group_json(group, self.group_keys) for group in self.groups]
        return report


def run_json(entry: Entry) -> dict[str, object]:
    facts = {fact: FACTS[fact](entry) for fact in ("best", "best_step", "health", "state", "step")}
    checkpoint = str(entry.checkpoint.path) if entry.checkpoint else None
    return {"name": entry.name, **facts, "best_checkpoint": checkpoint, "config": dict(entry.config)}


def _group_json(group: Entry, keys: Sequence[str]) -> dict[str, object]:
    return {
        "name": group.name,
        "runs": [run.name for run in group.runs],
        "mean": group.best,
        "spread": group.spread,
        "health": group.health,
        "config": {key: group.config[key] for key in keys if key in group.config},
    }


def ranked(entries: Sequence[Entry], objective: Objective | None) -> list[Entry]:
    ordered = sorted(entries, key=lambda entry: objective.best_first(entry.best)) if objective else entries
    return [
        Entry(entry.name, entry.runs, entry.configs, entry.scores, place if entry.scores else None)
        for place, entry in enumerate(ordered, 1)
    ]
