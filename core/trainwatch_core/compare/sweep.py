"""The runs being compared, and a leaderboard for each family of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trainwatch_core import names
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.compare.families import Choices, Family, families_of
from trainwatch_core.compare.filters import Term, parse_terms
from trainwatch_core.compare.leaderboard import FACTS, Entry, Leaderboard, ranked, run_json
from trainwatch_core.compare.run_settings import is_learning_rate, settings_of
from trainwatch_core.compare.scores import Objective, score_of
from trainwatch_core.compare.varied import Settings, Varied, varied_settings
from trainwatch_core.watch.views import RunView

_MOST_KEYS_LISTED = 12


@dataclass(frozen=True)
class Standings:
    boards: Sequence[Leaderboard]  # at least one

    @property
    def leading(self) -> Leaderboard:
        return self.boards[0]

    @property
    def rows(self) -> list[Entry]:
        return [row for board in self.boards for row in board.rows]

    def grouped(self, keys: Sequence[str] | None = None) -> "Standings":
        """By these settings, or else by all but the seed."""
        return Standings([replace(board, group_keys=keys or board.keys_but_seeds) for board in self.boards])

    def to_json(self) -> dict[str, object]:
        """The top level is the leading family. The other runs follow its own, with no result in that ranking."""
        unranked = [replace(entry, scores=()) for board in self.boards[1:] for entry in board.entries]
        families = [board.to_json() for board in self.boards]
        runs = [run_json(entry) for entry in (*self.leading.entries, *unranked)]
        return {"schema": 1, **families[0], "runs": runs, "families": families}


class Sweep:
    """What follows from the runs' settings is kept while only their metrics change."""

    def __init__(self, runs: Sequence[RunView] = ()) -> None:
        self.runs: Sequence[RunView] = ()
        self._configs: dict[str, Settings] = {}  # by run
        self._varied: dict[tuple[str, ...], list[Varied]] = {}  # by the runs among which they vary
        self._keys: list[str] | None = None
        self._boards: dict[frozenset[tuple[str, Objective]], list[Leaderboard]] = {}
        self.take(runs)

    def take(self, runs: Sequence[RunView]) -> None:
        if runs is self.runs:
            return
        configs = dict(zip((run.name for run in runs), settings_of(runs), strict=True))
        if configs != self._configs:
            self._varied, self._keys = {}, None
        self.runs, self._configs, self._boards = runs, configs, {}

    def standings(self, choices: Choices | None = None, terms: str = "") -> Standings:
        """Raises TrainwatchError if the filter cannot be read, or names a key that no run has."""
        boards = self._whole_boards(choices or {})
        tests = [(term, self._reader(term)) for term in parse_terms(terms)]
        if not tests:
            return Standings(boards)

        def filtered(board: Leaderboard) -> Leaderboard:
            kept = [entry for entry in board.entries if all(term.holds(read(entry)) for term, read in tests)]
            return replace(board, entries=ranked(kept, board.objective))

        boards = [filtered(board) for board in boards]
        return Standings([board for board in boards if board.entries] or boards[:1])

    def _whole_boards(self, choices: Choices) -> list[Leaderboard]:
        """They are kept until the runs change, as each key that sorts or filters asks for them again."""
        question = frozenset(choices.items())
        if question not in self._boards:
            self._boards[question] = [self._board(family) for family in families_of(self.runs, choices)]
        return self._boards[question]

    def _board(self, family: Family) -> Leaderboard:
        entries = []
        for run in family.runs:
            score = score_of(run, family.objective) if family.objective else None
            entries.append(Entry(run.name, (run,), (self._configs[run.name],), (score,) if score else ()))
        varied = self._varied_among(family.runs)
        return Leaderboard(family.kind, family.objective, varied, ranked(entries, family.objective), len(entries))

    def _varied_among(self, runs: Sequence[RunView]) -> list[Varied]:
        members = tuple(run.name for run in runs)
        if members not in self._varied:
            self._varied[members] = varied_settings([self._configs[name] for name in members])
        return self._varied[members]

    @property
    def _all_varied(self) -> list[Varied]:
        return self._varied_among(self.runs)

    def setting_named(self, wanted: str) -> str:
        """The key that a user means: lora.r and r both find lora/r."""
        if key := self._find_setting(wanted):
            return key
        listed = ", ".join(setting.key for setting in self._all_varied[:_MOST_KEYS_LISTED])
        raise TrainwatchError(f"no run has the setting {wanted}" + (f"; these differ: {listed}" if listed else ""))

    def _find_setting(self, wanted: str) -> str | None:
        if self._keys is None:
            self._keys = list(dict.fromkeys(key for config in self._configs.values() for key in config))
        if wanted in self._keys:
            return wanted
        said = names.words(wanted)
        for keys in ([setting.key for setting in self._all_varied], self._keys):
            whole = [key for key in keys if names.words(key) == said]
            found = whole or [key for key in keys if names.words(key.replace(".", "/").rpartition("/")[2]) == said]
            found = found or [key for key in keys if is_learning_rate(wanted) and is_learning_rate(key)]
            if len(found) > 1:
                raise TrainwatchError(f"{wanted} could be {' or '.join(found[:_MOST_KEYS_LISTED])}")
            if found:
                return found[0]
        return None

    def _reader(self, term: Term) -> Callable[[Entry], Any]:
        """A fact, or else a setting, or else a metric, which stands for its best value."""
        if term.key in FACTS:
            return FACTS[term.key]
        known = {name for run in self.runs for name in run.metrics}
        if self._find_setting(term.key) is None and (metric := names.find(term.key, known)):
            objective = Objective(metric, names.higher_is_better(metric))
            return lambda entry: score.value if (score := score_of(entry.run, objective)) else None
        key = self.setting_named(term.key)
        return lambda entry: entry.setting(key)
