"""RL and preference runs."""

import numpy as np
import pytest

from generated_runs import RL_FAULTS, RL_ONSET, dpo, grpo
from trainwatch_core.watch.config import load_config
from watching import alarms, command, judge, lines, rows_of


@pytest.mark.parametrize("seed", range(8))
def test_healthy_grpo_and_dpo_are_quiet(seed):
    runs = [judge(**generate(np.random.default_rng(seed))) for generate in (grpo, dpo)]
    assert [(run.run_kind, alarms(run)) for run in runs] == [("rl", []), ("preference", [])]


@pytest.mark.parametrize("fault", RL_FAULTS)
def test_each_rl_fault_is_named_near_its_onset(fault):
    ((kind, step),) = alarms(judge(**grpo(np.random.default_rng(1), fault)))
    assert kind == fault
    assert RL_ONSET - 5 <= step < RL_ONSET + 60


def test_rewards_of_zero_or_one_do_not_collapse_by_chance():
    random = np.random.default_rng(0)
    odds = np.minimum(np.linspace(0.1, 2, 3000), 0.55)
    assert alarms(judge(loss=random.normal(0, 0.1, 3000), reward=random.binomial(1, odds))) == []


def test_a_dip_in_reward_that_heals_is_a_note():
    columns = grpo(np.random.default_rng(1))
    columns["reward"][200:240] = 0
    assert [(alert.kind, alert.severity) for alert in judge(**columns).alerts] == [("reward_collapse", "info")]


def test_equal_rewards_are_not_blamed_on_dead_units():
    zeros = np.zeros(100)
    run = judge(loss=zeros, grad_norm=zeros, reward=zeros + 2, reward_std=zeros)
    assert alarms(run) == [("no_reward_spread", 1)]
    assert "reward function" in run.banner_alert.advice


@pytest.mark.parametrize("left_out", ["logps/chosen", "mean_token_accuracy"])
def test_forgetting_the_chosen_answers_shows_in_either_metric(left_out):
    columns = dpo(np.random.default_rng(0), forgets=True)
    del columns[left_out]
    assert [kind for kind, _ in alarms(judge(**columns))] == ["forgetting"]


def test_the_user_can_say_what_kind_of_run_it_is(log, tmp_path):
    rising = np.r_[np.linspace(1, 0.5, 100), np.linspace(0.5, 3, 400)]
    log.write_text(lines(rows_of(loss=rising)))
    assert command("check", log).returncode == 1
    assert command("check", log, "--run-kind", "rl").returncode == 0
    (settings := tmp_path / "trainwatch.toml").write_text('run_kind = "gan"')
    run = judge(load_config(settings), loss=rising)
    assert (run.run_kind, alarms(run)) == ("gan", [])


def test_a_nan_reward_is_critical_though_the_loss_stays_finite():
    columns = grpo(np.random.default_rng(0))
    columns["reward"][200:] = np.nan
    run = judge(**columns)
    assert (alarms(run), run.verdict) == ([("nonfinite", 201)], "critical")


def test_a_reward_that_is_nan_until_the_first_episode_ends_is_fine():
    columns = grpo(np.random.default_rng(0))
    columns["reward"][:40] = np.nan
    assert alarms(judge(**columns)) == []


def test_a_collapse_shows_in_a_log_of_sixteen_rows():
    healthy_columns = {name: values[24::25] for name, values in grpo(np.random.default_rng(0)).items()}
    steps = np.arange(25, 401, 25)
    assert alarms(judge(step=steps, **healthy_columns)) == []
    collapsed = {"kl": 5.0, "entropy": 0.005, "completions/clipped_ratio": 1.0}
    columns = healthy_columns | {
        name: np.where(steps > 250, bad, healthy_columns[name]) for name, bad in collapsed.items()
    }
    kinds = {kind for kind, _ in alarms(judge(step=steps, **columns))}
    assert kinds == {"kl_blowup", "entropy_collapse", "completions_clipped"}


@pytest.mark.parametrize("onset", range(245, 261))
def test_a_reward_that_stays_down_is_never_said_to_have_come_back(onset):
    reward = np.where(np.arange(400) < onset, -53, -200) + np.random.default_rng(0).normal(0, 3, 400)
    assert [alert.severity for alert in judge(reward=reward).alerts] == ["warning"]
