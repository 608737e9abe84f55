import numpy as np
import pytest
from sweeps import run_of, series_of

from trainwatch_core.stability.findings.behind_baseline import gap_to_baseline


def losses(count, seed, pace=1, noise=0.05):
    return 2 + 3 * np.exp(-np.arange(count) * pace / 200) + np.random.default_rng(seed).normal(0, noise, count)


BASELINE = run_of(metrics={"loss": losses(1000, 0), "tokens": np.arange(1, 1001) * 1000})


@pytest.mark.parametrize("noise", [0.01, 0.1, 0.5])
def test_another_seed_is_level(noise):
    baseline = run_of(metrics={"loss": losses(1000, 0, noise=noise)})
    for seed in range(1, 30):
        assert gap_to_baseline(run_of(metrics={"loss": losses(1000, seed, noise=noise)}), baseline).findings == ()


def test_the_x_axis_decides_who_is_ahead():
    run = run_of(metrics={"train/loss": losses(200, 1, pace=4) + 0.15, "train/tokens": np.arange(1, 201) * 4000})
    assert gap_to_baseline(run, BASELINE).verdict == "ahead"
    gap = gap_to_baseline(run, BASELINE, "tokens")
    assert gap.gap == pytest.approx(0.15, abs=0.04)
    assert "behind the baseline at 768.0K train/tokens" in gap.words
    assert [(alert.kind, alert.effect, alert.span.ended) for alert in gap.findings] == [
        ("behind_baseline", "real", None)
    ]


def test_an_alert_keeps_its_identity_as_the_run_grows():
    loss = losses(1000, 1) + 0.4 * (np.arange(1000) >= 500)
    gaps = [gap_to_baseline(run_of(metrics={"loss": loss[:count]}), BASELINE) for count in range(400, 1001, 25)]
    [began] = {alert.span.began for gap in gaps for alert in gap.findings}
    assert 480 <= began <= 530
    assert not gaps[4].findings and gaps[10].findings


def test_a_spike_is_not_staying_behind():
    loss = losses(1000, 1)
    loss[600:610] += 5
    assert gap_to_baseline(run_of(metrics={"loss": loss}), BASELINE).findings == ()


def test_a_run_that_catches_up_leaves_only_a_note():
    [alert] = gap_to_baseline(run_of(metrics={"loss": losses(1000, 1) + (np.arange(1000) < 300)}), BASELINE).findings
    assert alert.effect == "harmless" and alert.span.ended


def test_validation_decides_over_a_training_loss_raised_by_dropout():
    def run(seed, offset):
        validation = series_of(losses(1000, seed, noise=0.005)[49::50], every=50)
        return run_of(metrics={"loss": losses(1000, seed) + offset, "val_loss": validation})

    gap = gap_to_baseline(run(1, 0.5), run(0, 0))
    assert (gap.metric, gap.verdict, gap.findings) == ("val_loss", "level", ())


def test_a_lower_reward_is_behind():
    reward = 5 - losses(1000, 0)
    assert gap_to_baseline(run_of(metrics={"reward": reward / 2}), run_of(metrics={"reward": reward})).findings
    assert (
        gap_to_baseline(run_of(metrics={"reward": reward}), run_of(metrics={"reward": reward / 2})).verdict == "ahead"
    )


def test_nothing_is_said_beyond_the_end_of_the_baseline():
    loss = losses(3000, 1) + (np.arange(3000) > 1100)
    assert gap_to_baseline(run_of(metrics={"loss": loss}), BASELINE).verdict == "level"
    assert gap_to_baseline(run_of(metrics={"loss": series_of(loss, steps=range(5000, 8000))}), BASELINE) is None


def test_steps_that_were_trained_again_do_not_count():
    loss = losses(1000, 1)
    retried = series_of(np.r_[loss[:300], loss[300:600] + 2, loss[300:]], steps=np.r_[1:601, 301:1001])
    assert gap_to_baseline(run_of(metrics={"loss": retried}), BASELINE).findings == ()


@pytest.mark.parametrize("values", [[1.0], [np.nan] * 50])
def test_too_little_to_compare(values):
    assert gap_to_baseline(run_of(metrics={"loss": values}), BASELINE) is None
    assert gap_to_baseline(BASELINE, run_of(metrics={"loss": values})) is None
