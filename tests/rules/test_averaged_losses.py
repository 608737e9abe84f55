"""Running means, moving averages and long tails: none is a fault, and none hides one."""

from collections import Counter

import numpy as np
import pytest

from generated_runs import AVERAGES, averaged, averaged_loss, heavy_tailed_loss
from watching import alarms, healthy, judge


def test_none_of_200_averaged_runs_is_critical_and_few_warn():
    runs = (averaged_loss(np.random.default_rng(seed), AVERAGES[seed % len(AVERAGES)]) for seed in range(200))
    verdicts = Counter(judge(**columns).verdict for columns in runs)
    assert verdicts["critical"] == 0
    assert verdicts["warning"] <= 4


@pytest.mark.parametrize("how", AVERAGES)
def test_an_average_still_shows_a_blow_up(how):
    loss, _ = healthy(1500)
    loss[700:] *= 20
    assert judge(loss=averaged(np.random.default_rng(0), loss, how)).verdict == "critical"


def test_a_first_batch_that_is_low_by_chance():
    losses = np.r_[0.004, np.random.default_rng(0).exponential(0.1, 599)]
    assert alarms(judge(loss=np.cumsum(losses) / np.arange(1, 601))) == []


def test_long_tails_seldom_warn():
    verdicts = Counter(judge(**heavy_tailed_loss(np.random.default_rng(seed))).verdict for seed in range(50))
    assert verdicts["critical"] == 0
    assert verdicts["warning"] <= 2


def test_an_early_spike_becomes_a_note_once_the_run_has_shown_its_long_tail():
    losses = (1 + 2 * np.exp(-np.arange(1500) / 300)) * (1 + 0.2 * np.random.default_rng(2).pareto(3, 1500))
    losses[30] *= 3
    assert [alert.severity for alert in judge(loss=losses[:200]).alerts] == ["warning"]
    assert [alert.severity for alert in judge(loss=losses).alerts if alert.kind == "loss_spike"] == ["info"]


def test_an_early_spike_stays_a_warning_in_a_run_that_proves_calm():
    losses = (1 + 2 * np.exp(-np.arange(1500) / 300)) * np.random.default_rng(1).lognormal(0, 0.05, 1500)
    losses[30] *= 3
    assert judge(loss=losses).verdict == "warning"


def test_the_largest_batch_of_a_loss_that_varies_tenfold_is_no_spike():
    losses = (1 + np.exp(-np.arange(4000) / 300)) * np.random.default_rng(1).lognormal(0, 1, 4000)
    losses[2999:3001] = 1, 100
    assert judge(loss=losses).verdict == "ok"
    losses[3000] = 2000
    assert judge(loss=losses).verdict == "warning"


@pytest.mark.parametrize("noise", [0.01, 0.02, 0.05])
@pytest.mark.parametrize("at", [30, 50, 200])
def test_a_quiet_loss_is_not_taken_for_an_average_that_may_jump(noise, at):
    losses = (1 + 2 * np.exp(-np.arange(300) / 300)) * np.random.default_rng(0).lognormal(0, noise, 300)
    losses[at] *= 3
    assert [(alert.kind, alert.step) for alert in judge(loss=losses).alerts] == [("loss_spike", at + 1)]


@pytest.mark.parametrize("onset", [10, 25, 60, 100])
@pytest.mark.parametrize("noise", [0.01, 0.04, 0.15])
def test_a_short_run_that_learns_and_is_then_destroyed_is_not_taken_for_an_average(onset, noise):
    steps = np.arange(onset + 100)
    level = np.where(steps < onset, 1 + 3 * np.exp(-steps / 25), 9)
    verdict = judge(loss=level * np.random.default_rng(0).lognormal(0, noise, len(steps))).verdict
    assert verdict == "critical" or (onset < 32 and verdict == "warning")  # so short a past may be luck


def moving_average(losses, decay):
    return np.convolve(losses, (1 - decay) * decay ** np.arange(len(losses)))[: len(losses)]


def test_one_huge_batch_that_lifts_a_short_average_is_no_divergence():
    losses = 0.1 * np.random.default_rng(0).lognormal(0, 0.5, 1000)
    losses[600] = 6
    assert "divergence" not in [kind for kind, _ in alarms(judge(loss=moving_average(losses, 0.9)))]


def test_an_average_that_climbs_from_zero_past_one_huge_batch():
    losses = 0.4 * np.random.default_rng(0).lognormal(0, 0.8, 300)
    losses[0], losses[12] = 0.1, 7
    assert alarms(judge(loss=moving_average(losses, 0.99))) == []


@pytest.mark.parametrize("seed", [50479, 50693, 50922, 64069, 64070, 65696, 65723, 66728])
def test_an_average_whose_first_batches_were_very_lucky_is_never_critical(seed):
    random = np.random.default_rng(seed)
    assert judge(**averaged_loss(random, random.choice(AVERAGES))).verdict != "critical"
