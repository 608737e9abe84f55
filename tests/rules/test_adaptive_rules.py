import numpy as np
import polars as pl
import pytest

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.stability.settings import Settings, Thresholds
from trainwatch_core.watch.config import Config, load_config
from watching import alarms, healthy, judge, lines, read, read_text, rows_of


def summary(run):
    return [
        tuple(alert.to_json()[key] for key in ("kind", "severity", "step", "ended_at"))
        for alert in run.alerts
        if alert.kind != "plateau"
    ]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("noise", ["gaussian", "lognormal"])
@pytest.mark.parametrize("falls", [True, False])
def test_a_million_healthy_steps_are_quiet(log, noise, falls, seed):
    random, step = np.random.default_rng(seed), np.arange(10**6)
    level = 2 + (8 if falls else 0.5) * np.exp(-step / 300)
    loss = (
        level * random.lognormal(0, 0.3, len(step))
        if noise == "lognormal"
        else level + random.normal(0, 0.3, len(step))
    )
    pl.DataFrame({"step": step, "loss": loss, "grad_norm": random.lognormal(0, 0.3, len(step))}).write_ndjson(log)
    assert alarms(read(log)) == []


def test_a_spike_recovers_and_does_not_blind_the_baseline():
    loss, _ = healthy(600)
    loss[400] *= 100
    loss[450] *= 10
    run = judge(loss=loss)
    assert summary(run) == [("loss_spike", "warning", 401, 402), ("loss_spike", "warning", 451, 452)]
    assert (run.health, run.verdict, run.stability.is_stable) == ("ok", "warning", True)


def test_a_small_blip_and_a_lone_large_norm_are_no_alarm():
    loss, norm = healthy(600, noise=0.005)
    loss[400] += 0.9
    norm[400] *= 30
    assert alarms(judge(loss=loss, grad_norm=norm)) == []


def test_a_negative_loss_can_spike():
    loss = healthy(600)[0] - 10
    loss[400] = -4
    assert alarms(judge(loss=loss)) == [("loss_spike", 401)]


def test_a_huge_first_loss_does_not_hide_a_spike():
    loss, _ = healthy(600)
    loss[0], loss[400] = 1e9, 6
    assert alarms(judge(loss=loss)) == [("loss_spike", 401)]


def test_a_blow_up_at_the_fifth_row():
    assert ("loss_spike", 5) in alarms(judge(loss=[1.5, 1.4, 1.2, 1.3, 15, 14]))


def test_a_slow_rise_is_divergence_from_where_it_began():
    loss = healthy(1000)[0]
    run = judge(loss=np.r_[loss, np.geomspace(1, 4, 2000) * np.random.default_rng(1).lognormal(0, 0.05, 2000)])
    ((kind, step),) = alarms(run)
    assert (kind, run.stability.loss_trend) == ("divergence", "diverging")
    assert 1000 < step < 2000


def test_thirty_epoch_rows():
    falling = 1 + 4 * 0.7 ** np.arange(30)
    rising = np.r_[falling[:18], np.linspace(1.5, 6, 12)]

    def by_epoch(losses):
        return read_text(lines({"epoch": epoch, "loss": loss} for epoch, loss in enumerate(losses.tolist())))

    assert alarms(by_epoch(falling)) == []
    assert "divergence" in dict(alarms(by_epoch(rising)))
    assert alarms(by_epoch(2.3 + np.random.default_rng(0).normal(0, 0.01, 30))) == [("stagnation", 0)]


@pytest.mark.parametrize(("heals", "verdict"), [(True, "warning"), (False, "critical")])
def test_only_a_divergence_that_does_not_recover_is_critical(heals, verdict):
    loss, _ = healthy(1500)
    loss[800:] += 6 * np.exp(-np.arange(700) / 120) if heals else 6
    run = judge(loss=loss)
    assert (alarms(run), run.verdict) == ([("loss_spike", 801), ("divergence", 801)], verdict)
    assert (len(run.incidents), run.health) == (1, "ok" if heals else "critical")


def test_the_learning_rate_is_named_when_it_moved_first():
    loss, _ = healthy(500)
    loss[402:] *= 9
    message = judge(loss=loss, lr=np.where(np.arange(500) < 400, 1e-3, 0.1)).alerts[0].message
    assert "learning rate had risen from 1e-3 to 0.100" in message


def test_warm_restarts_are_no_alarm():
    phase = np.arange(4000) % 1000 / 1000
    rate = 0.05 * (1 + np.cos(np.pi * phase))
    loss = (0.2 + 2 * np.exp(-np.arange(4000) / 50) + 6 * rate) * np.random.default_rng(0).lognormal(0, 0.1, 4000)
    assert alarms(judge(loss=loss, lr=rate)) == []


def test_gradients_that_explode_or_vanish():
    for factor, kind, health in ((50, "exploding_gradients", "exploding"), (0, "vanishing_gradients", "vanishing")):
        loss, norm = healthy(500)
        norm[400:] *= factor
        run = judge(loss=loss, grad_norm=norm)
        assert (alarms(run), run.stability.gradient_health, run.stability.is_stable) == ([(kind, 401)], health, False)


def test_a_norm_that_is_never_computed_is_no_alarm():
    assert alarms(judge(loss=healthy(300)[0], grad_norm=np.zeros(300))) == []


def test_overflow_skips_are_notes_but_a_streak_escalates():
    loss, norm = healthy(500)
    norm[:12] = norm[200] = np.inf
    run = judge(loss=loss, grad_norm=norm)
    assert summary(run) == [("overflow_skip", "info", 1, 13), ("overflow_skip", "info", 201, 202)]
    assert not run.stability.has_nan_inf
    norm[400:] = np.nan
    assert summary(judge(loss=loss[:410], grad_norm=norm[:410]))[2:] == [("nonfinite", "warning", 401, None)]
    assert summary(judge(loss=loss, grad_norm=norm))[2:] == [("nonfinite", "critical", 401, None)]


def test_one_nan_loss_is_critical_only_if_the_log_ends_on_it():
    loss, _ = healthy(100)
    loss[50] = np.nan
    run = judge(loss=loss)
    assert (summary(run), run.health, run.stability.has_nan_inf) == ([("nonfinite", "warning", 51, 52)], "ok", True)
    assert summary(judge(loss=loss[:51])) == [("nonfinite", "critical", 51, None)]


def test_a_zero_loss_is_critical_except_beside_a_reward():
    loss = np.r_[healthy(100)[0], np.zeros(20)]
    assert summary(judge(loss=loss)) == [("loss_collapse", "critical", 101, None)]
    assert judge(loss=loss, reward=np.linspace(0, 1, 120)).verdict == "warning"


def test_a_loss_that_converges_to_zero_is_no_collapse():
    assert alarms(judge(loss=np.round(2 * np.exp(-np.arange(2000) / 100), 4))) == []


def test_never_learning_is_stagnation_but_a_plateau_is_a_note():
    flat = 2.3 + np.random.default_rng(0).normal(0, 0.03, 3000)
    run = judge(loss=flat)
    assert (alarms(run), run.stability.loss_trend, run.stability.is_stable) == ([("stagnation", 1)], "stagnant", True)
    assert alarms(judge(loss=flat, lr=np.linspace(0, 1e-3, 3000))) == []
    assert alarms(read_text(lines(rows_of(50_000, loss=flat)))) == []
    assert [(alert.kind, alert.severity) for alert in judge(loss=flat + 5 * np.exp(-np.arange(3000) / 50)).alerts] == [
        ("plateau", "info")
    ]


@pytest.mark.parametrize(("slope", "kinds"), [(0, []), (0.001, ["overfitting"])])
def test_a_gap_is_normal_and_a_climb_is_overfitting(slope, kinds):
    validation = [1.5 + 3 * np.exp(-step / 80) + slope * step if step % 50 == 49 else None for step in range(1500)]
    loss = 4 * np.exp(-np.arange(1500) / 400) * np.random.default_rng(0).lognormal(0, 0.1, 1500)
    assert [kind for kind, _ in alarms(judge(loss=loss, val_loss=validation))] == kinds


@pytest.mark.parametrize(("later_reward", "kinds"), [(0.9, []), (0.0, ["divergence", "reward_collapse"])])
def test_an_rl_loss_may_grow_while_reward_does(later_reward, kinds):
    random, late = np.random.default_rng(0), np.arange(300) >= 150
    run = judge(
        loss=random.normal(0, 0.2, 300) + 20 * late,
        reward=random.normal(0, 0.1, 300) + np.where(late, later_reward, 0.5),
    )
    assert [kind for kind, _ in alarms(run)] == kinds


def test_gan_losses_may_rise_but_each_must_be_finite():
    generator = np.linspace(0.7, 6, 400)
    assert alarms(judge(d_loss=generator[::-1], g_loss=generator)) == []
    generator[300:] = np.nan
    assert alarms(judge(d_loss=np.ones(400), g_loss=generator)) == [("nonfinite", 301)]


def test_a_lasting_slowdown_but_not_a_pause():
    pace = np.full(600, 0.5)
    pace[::100] = 90
    assert alarms(judge(loss=healthy(600)[0], time=1.79e9 + np.cumsum(pace))) == []
    pace[450:] = 1.5
    ((kind, step),) = alarms(judge(loss=healthy(600)[0], time=1.79e9 + np.cumsum(pace)))
    assert (kind, step // 10) == ("slowdown", 45)


def test_a_restart_ends_what_was_wrong_and_a_fresh_run_is_no_spike():
    loss, _ = healthy(300)
    run = read_text(lines(rows_of(loss=np.r_[loss, np.nan]) + rows_of(loss=loss)))
    assert (summary(run), run.health) == ([("nonfinite", "critical", 301, 301), ("restart", "info", 1, 1)], "ok")


def test_thresholds_roles_and_muted_kinds_come_from_the_settings(tmp_path):
    loss, _ = healthy(600)
    loss[400] = 6
    (path := tmp_path / "trainwatch.toml").write_text('mute = ["loss_spike"]\n[roles]\nloss = "ce"\n')
    assert alarms(judge(loss=loss)) == [("loss_spike", 401)]
    assert alarms(judge(Config(Settings(thresholds=Thresholds(spike_share=2))), loss=loss)) == []
    run = judge(load_config(path), ce=loss)
    assert (run.roles.loss, alarms(run)) == ("ce", [])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[thresholds]\nspike_sigma = 3", r"unknown key thresholds.spike_sigma \(did you mean spike_sigmas"),
        ("colour = 1", "unknown key colour"),
        ('mute = ["spikes"]', "unknown alert kind in mute: spikes"),
        ('[thresholds]\nstall_seconds = "long"', "stall_seconds must be a positive number"),
        ("[fixed]\nwindow = 1", "at least 2"),
        ("roles = 3", "must be a table"),
        ("[roles", "line 1|end of document"),
    ],
)
def test_bad_settings_are_named(tmp_path, text, words):
    (path := tmp_path / "trainwatch.toml").write_text(text)
    with pytest.raises(TrainwatchError, match=words):
        load_config(path)


@pytest.mark.parametrize("sound_rows", [1, 2, 5])
def test_a_run_that_fails_at_once_is_lost(sound_rows):
    loss = np.where(np.arange(400) < sound_rows, 2.1, 8.5) * np.random.default_rng(0).lognormal(0, 0.03, 400)
    run = judge(loss=loss)
    assert (run.health, run.banner_alert.kind) == ("critical", "divergence")


def test_a_running_mean_that_starts_at_zero_is_not():
    assert judge(loss=(2 + 4 * np.exp(-np.arange(2000) / 500)) * (1 - 0.98 ** np.arange(1, 2001))).verdict != "critical"


def test_a_resume_is_compared_with_where_the_run_stood():
    loss, _ = healthy(600)
    before = lines(rows_of(loss=loss))

    def resumed(factor):
        return read_text(before + lines(rows_of(501, loss=loss[500:] * factor)))

    assert alarms(resumed(1.02)) == []
    assert alarms(resumed(1 + 0.2 * np.exp(-np.arange(100) / 10))) == []  # a fresh optimizer's bump
    assert ("resume_jump", 501) in alarms(resumed(1.15))
    assert alarms(resumed(3)) == [("loss_spike", 501), ("divergence", 501), ("resume_jump", 501)]
    assert "what the resume restored" in resumed(3).banner_alert.advice


def test_one_part_of_a_loss_that_runs_away():
    loss, _ = healthy(300)
    run = judge(box_loss=loss, cls_loss=np.where(np.arange(300) < 200, loss, 1e4))
    assert [(alert.kind, alert.metric, alert.step) for alert in run.alerts] == [("divergence", "cls_loss", 201)]


def test_a_loss_that_freezes():
    assert alarms(judge(loss=np.r_[healthy(200)[0], np.full(30, 1.01)])) == [("stagnation", 201)]


def test_bad_norms_count_even_if_they_are_not_in_a_row():
    loss, norm = healthy(400)
    spoiled = (np.arange(400) >= 300) & (np.arange(400) % 4 > 0)
    assert alarms(judge(loss=loss, grad_norm=np.where(spoiled, np.nan, norm))) == [("nonfinite", 302)]
    assert (
        alarms(judge(loss=loss, grad_norm=np.where(spoiled & (np.arange(400) % 3 > 0), 1e12, norm)))[0][0]
        == "exploding_gradients"
    )


def test_a_few_batches_without_labels_do_not_cancel_a_job():
    loss, _ = healthy(400)
    loss[300:303] = 0
    assert summary(judge(loss=loss)) == [("loss_collapse", "warning", 301, 304)]


@pytest.mark.parametrize("seed", range(4))
def test_a_loss_that_is_rounded_to_zero_is_no_collapse(seed):
    loss = (0.05 * np.exp(-np.arange(6000) / 800) + 1e-5) * np.random.default_rng(seed).lognormal(0, 0.7, 6000)
    assert alarms(judge(loss=loss.round(4))) == []


def test_a_slow_start_is_forgiven_once_the_loss_moves():
    loss = np.r_[np.full(800, 5.0), np.linspace(5, 1, 800)] * np.random.default_rng(0).lognormal(0, 0.01, 1600)
    assert (judge(loss=loss[:800]).verdict, judge(loss=loss).verdict) == ("warning", "ok")


def test_a_wild_start_is_caught_by_its_gradients():
    run = judge(loss=[4.9, 7.3, 13, 20, 11, 17, 9], grad_norm=[0.3, 9, 40, 59, 22, 30, 12])
    assert "exploding_gradients" in dict(alarms(run))
