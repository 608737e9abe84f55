"""tqdm's progress bars, which hold the step of many console logs and the metrics of some."""

import re
from typing import NamedTuple

from trainwatch_core import names

BAR = re.compile(r"\d+%\|[^|]*\| *(\d{1,15})/(\d{1,15}) \[[^,\]]*(?:,[^,\]]*)?(?:, (.*))?\]")


class Bar(NamedTuple):
    done: int
    total: int

    @classmethod
    def of(cls, match: re.Match[str]) -> "Bar":
        return cls(int(match[1]), int(match[2]))


class Bars:
    """Follows the training bar among those of evaluation and downloads. `rounds` counts the times it was reset."""

    def __init__(self) -> None:
        self.latest: Bar | None = None
        self._training: Bar | None = None
        self._reported: Bar | None = None
        self.rounds = 0
        self._figures: dict[str, str] = {}
        self._draws_twice = self._is_redrawn = False

    def see(self, bar: Bar) -> None:
        self.latest, self._is_redrawn = bar, bar == self.latest
        if self._training and bar.total == self._training.total:
            self._training = bar

    def news_in(self, bar: Bar, fields: dict[str, float]) -> dict[str, float]:
        """Many bars are drawn twice at each count, first with the old figures, and keep the last validation's."""
        before, self._figures = self._figures, {name: repr(value) for name, value in fields.items()}
        changed = {name for name, text in self._figures.items() if before.get(name) != text}
        current = {name for name in fields if not names.is_validation(name) and "epoch" not in name}
        self._draws_twice |= self._is_redrawn and bool(changed & current)
        is_fresh = bar != self._reported and bar.done and (self._is_redrawn or not self._draws_twice)
        if is_fresh or changed & current:
            changed |= current
            self.rounds += self._reported is not None and bar.done < self._reported.done
            self._reported = bar
        return {name: value for name, value in fields.items() if name in changed}

    def step_of_dictionary(self, fields: dict[str, float], following: str) -> Bar | None:
        """The progress bar that says which step a printed dictionary is about."""
        redrawn = BAR.search(following.lstrip("\r\n").partition("\n")[0].partition("\r")[0])
        if (
            redrawn
            and any(map(names.is_training_loss, fields))
            and self.latest
            and self.latest.total == int(redrawn[2])
        ):
            self._training = Bar.of(redrawn)
        elif redrawn:
            self.see(Bar.of(redrawn))
        return self._training
