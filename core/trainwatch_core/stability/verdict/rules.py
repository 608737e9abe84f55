"""Which facts are looked for in which metrics. A new rule is a file in findings/ and a row here."""

from collections.abc import Callable, Iterable, Iterator

from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.finding import Finding
from trainwatch_core.stability.findings import (
    broken_schedule,
    data_wait,
    entropy_collapse,
    exploding_gradients,
    fall_back,
    frozen,
    kl_blowup,
    length_collapse,
    loss_collapse,
    loss_multiple,
    loss_scale,
    lost_likelihood,
    memory_growth,
    no_progress,
    nonfinite,
    overfitting,
    plateau,
    probes,
    resume_jump,
    reward_hacking,
    runaway,
    skipped_steps,
    slowdown,
    spike,
    unbounded,
    useless_completions,
    vanishing_gradients,
    worse_from_the_start,
    zero_from_the_start,
    zero_rate,
)

Rule = Callable[[Attempt, str], Iterable[Finding]]

_OF_A_FALLING_LOSS = (
    spike.find,
    fall_back.find,
    worse_from_the_start.find,
    unbounded.find,
    loss_collapse.find,
    resume_jump.find,
    no_progress.find,
    frozen.find,
    plateau.find,
)
_OF_GRADIENT_NORMS = (
    exploding_gradients.growth,
    exploding_gradients.leaps,
    vanishing_gradients.find,
    skipped_steps.in_gradient_norms,
)


def findings_in(attempt: Attempt) -> Iterator[Finding]:
    for metrics, rules in _plan(attempt):
        for metric in metrics:
            if metric and len(attempt.logged(metric)):
                yield from (finding for rule in rules for finding in rule(attempt, metric))
    yield from probes.find(attempt)
    yield from slowdown.find(attempt)
    yield from data_wait.find(attempt)


def _plan(attempt: Attempt) -> Iterator[tuple[Iterable[str | None], Iterable[Rule]]]:
    roles = attempt.roles
    falls = roles.loss is not None and not attempt.may_rise(roles.loss)
    yield [roles.loss], _OF_A_FALLING_LOSS if falls else [runaway.find]
    yield [roles.loss], [nonfinite.in_training, zero_from_the_start.find]
    yield roles.other_losses, [nonfinite.in_training, runaway.find]
    yield [roles.val_loss], [nonfinite.in_validation]
    if roles.val_loss and not attempt.may_rise(roles.val_loss):
        yield [roles.val_loss], [fall_back.find, frozen.find]
        yield [roles.val_loss], [overfitting.find, loss_multiple.find] if falls else [no_progress.find]
    yield roles.scores, [fall_back.find, no_progress.find]
    yield [roles.grad_norm], _OF_GRADIENT_NORMS
    yield [roles.overflow, roles.skipped_steps], [skipped_steps.as_the_trainer_says]
    yield [roles.loss_scale], [loss_scale.find]
    yield [roles.lr], [zero_rate.find, broken_schedule.at_a_resume, broken_schedule.too_short]
    yield [roles.memory], [memory_growth.find]
    # A run's kind adds findings, and takes none away.
    if roles.kind == "rl":
        yield [roles.reward, roles.kl, roles.entropy], [nonfinite.in_a_policy]
        yield [roles.entropy], [entropy_collapse.find]
        yield [roles.kl], [kl_blowup.find]
        yield [roles.zero_std_share or roles.reward_std], [useless_completions.equally_rewarded]
        yield [roles.clipped_share], [useless_completions.cut_off]
        yield [roles.completion_length], [length_collapse.find]
        yield [roles.reward], [reward_hacking.in_one_part]
        yield roles.scores, [reward_hacking.against_held_out]
    if roles.kind == "preference":
        yield [roles.chosen_logps], [lost_likelihood.find]
