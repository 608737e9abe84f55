"""Runs are ranked only among their like: those of one kind, by one metric."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from trainwatch_core import names
from trainwatch_core.compare.scores import Objective, default_objective
from trainwatch_core.watch.views import RunView

Choices = Mapping[str, Objective]  # what the user ranks by, for each kind of run


@dataclass(frozen=True)
class Family:
    kind: str
    objective: Objective | None  # None where nothing that is logged says which is better
    runs: tuple[RunView, ...]


def for_every_kind(objective: Objective) -> Choices:
    return dict.fromkeys(names.RUN_KINDS, objective)


def families_of(runs: Sequence[RunView], choices: Choices) -> list[Family]:
    """At least one. First those ranked as the user chose, then those where a rank says most, and then the largest.

    A run that has logged nothing is of no kind yet, and is listed with the first family.
    """
    members: dict[Hashable, list[tuple[RunView, Objective | None]]] = {}
    for run in (run for run in runs if run.metrics):
        chosen = choices.get(run.run_kind)
        objective = chosen if chosen and chosen.metric_in(run) else default_objective(run)
        members.setdefault((run.run_kind, objective and objective.identity), []).append((run, objective))
    families = [Family(pairs[0][0].run_kind, pairs[0][1], tuple(run for run, _ in pairs)) for pairs in members.values()]

    def precedence(family: Family) -> tuple[object, ...]:
        objective, size = family.objective, len(family.runs)
        is_chosen = objective is not None and objective == choices.get(family.kind)
        is_by_training_loss = objective is not None and objective.role == "loss"
        kind = names.RUN_KINDS.index(family.kind)
        says_little = objective is None, size == 1, size > 1 and is_by_training_loss
        return not is_chosen, says_little, -size, kind, is_by_training_loss

    first, *others = sorted(families, key=precedence) or [Family("supervised", None, ())]
    silent = tuple(run for run in runs if not run.metrics)
    return [Family(first.kind, first.objective, first.runs + silent), *others]
