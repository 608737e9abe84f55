"""What makes a finding critical, a warning or a note, and what the tick says."""

import numpy as np
import pytest

from trainwatch_core.postmortem.claims import all_clear, claim_of
from trainwatch_core.stability.settings import Settings, Thresholds
from trainwatch_core.watch.config import Config, load_config
from watching import Watcher, alarms, append, healthy, judge, lines, read, read_text, rows_of

STEP = np.arange(1500)
LATE = STEP >= 1000


def noise(size=0.02, seed=0, count=1500):
    return np.random.default_rng(seed).lognormal(0, size, count)


def every(gap, values):
    return [value if place % gap == gap - 1 else None for place, value in enumerate(np.asarray(values).tolist())]


PRETRAINING = 2.1 + 8.5 * np.exp(-STEP / 60)
FALLS_BACK = np.where(LATE, 3.3, PRETRAINING)


def kinds(run):
    return {(alert.kind, alert.metric, alert.severity) for alert in run.alerts if alert.severity != "info"}


@pytest.mark.parametrize(
    ("second", "verdict"),
    [
        ({}, "warning"),
        ({"grad_norm": np.where(LATE, 2, 0.5) * noise(0.1, 1)}, "critical"),
        ({"val_loss": every(50, FALLS_BACK * noise(0.002, 2))}, "critical"),
        ({"val_acc": every(50, np.where(LATE, 0.1, 0.45 - 0.4 * np.exp(-STEP / 100)))}, "critical"),
        ({"ppl": np.exp(FALLS_BACK * noise())}, "warning"),  # the same signal by another name
    ],
)
def test_a_fall_back_is_critical_when_a_second_signal_agrees(second, verdict):
    assert judge(loss=FALLS_BACK * noise(), **second).verdict == verdict


def test_a_step_up_is_a_note_while_validation_improves_even_if_evaluations_are_far_apart():
    loss = np.where(LATE, 2.6, 0.5 + 2 * np.exp(-STEP / 100)) * noise()
    assert judge(loss=loss).verdict == "critical"
    columns = {"loss": loss, "val_loss": every(330, 2 - STEP / 1500)}
    for count in range(1010, 1500, 70):
        assert judge(**{name: values[:count] for name, values in columns.items()}).verdict != "critical"
    run = judge(**columns)
    assert run.verdict == "ok"
    assert "val_loss is no worse" in run.alerts[-1].message


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("stage", 1, 2),
        ("fold", 0, 1),
        ("seq_len", 512, 4096),
        ("kl_weight", 0, 1),
        ("sparsity", 0, 0.9),
        ("phase", "pretrain", "anneal"),
        ("task", "sums", "products"),
    ],
)
def test_a_step_up_that_the_log_explains_is_a_note_and_hides_no_later_one(name, before, after):
    loss = np.where(STEP >= 500, 2.6, 0.5 + 2 * np.exp(-STEP / 60)) * noise()
    plan = {name: np.where(STEP >= 500, after, before)}
    run = judge(loss=loss, **plan)
    assert run.verdict == "ok"
    assert name in run.alerts[0].message
    assert all(metric.isprintable() for metric in run.metrics)
    assert judge(loss=loss * np.where(LATE, 8, 1), **plan).verdict == "critical"


@pytest.mark.parametrize("setting", [np.random.default_rng(0).integers(100, 2000, 1500), STEP / 1500])
def test_a_setting_that_always_changes_explains_no_blow_up(setting):
    assert judge(loss=np.where(LATE, 11, PRETRAINING) * noise(), seq_len=setting).verdict == "critical"


def test_a_loss_that_rises_with_a_pruning_ramp():
    sparsity = np.clip((STEP - 500) / 800, 0, 0.9)
    assert judge(loss=(PRETRAINING + 2 * sparsity**2) * noise(), sparsity=sparsity).verdict == "ok"


@pytest.mark.parametrize("reward", [np.full(1500, 0.5), np.where(LATE, 0, 0.5)])
def test_a_reward_does_not_mute_the_loss(reward):
    columns = {"loss": np.where(LATE, 10.5, PRETRAINING) * noise(), "eval/reward": every(100, reward)}
    assert judge(**columns).verdict == "critical"


@pytest.mark.parametrize("seed", range(10))
def test_a_value_loss_that_grows_with_the_reward_is_never_critical(seed):
    step = np.arange(10, 4510, 10)
    loss = (0.02 + 2 * (1 - np.exp(-step / 3000))) * noise(0.25, seed, 450)
    rows = rows_of(step=step, loss=loss, **{"eval/mean_reward": every(50, step / 20)})
    assert "critical" not in {read_text(lines(rows[:count])).verdict for count in (20, 49, 99, 200, 450)}


@pytest.mark.parametrize(
    ("name", "start", "best", "kind"),
    [
        ("val_acc", 0.1, 0.9, "score_collapse"),
        ("eval/f1", 20, 85, "score_collapse"),
        ("metrics/mAP50(B)", 0.01, 0.6, "score_collapse"),
        ("valid_bleu", 1, 28, "score_collapse"),
        ("val/wer", 1.0, 0.1, "score_collapse"),
        ("val_ppl", 900, 20, "divergence"),
        ("episode_return", -200, 150, "reward_collapse"),
    ],
)
def test_a_log_of_one_score_gets_a_verdict(name, start, best, kind):
    course = best + (start - best) * np.exp(-np.arange(60) / 6)
    steps, jitter = np.arange(1, 61) * 500, noise(0.01, count=60)
    sound = judge(step=steps, **{name: course * jitter})
    assert (claim_of(sound, sound.verdict), sound.to_json()["judged"]) == ("ok", [name])
    collapsed = judge(step=steps, **{name: np.where(steps > 20_000, start, course) * jitter})
    assert kinds(collapsed) == {(kind, name, "warning")}
    assert kinds(judge(step=steps, **{name: start * jitter})) == {("stagnation", name, "warning")}


@pytest.mark.parametrize(("role", "sign"), [("quality", 1), ("-quality", -1)])
def test_the_settings_can_name_a_score_and_its_direction(tmp_path, role, sign):
    (path := tmp_path / "trainwatch.toml").write_text(f'[roles]\nscore = "{role}"')
    quality = sign * np.where(LATE, 1, 10 - 9 * np.exp(-STEP / 100)) * noise()
    assert alarms(judge(load_config(path), quality=quality[:1000])) == []
    assert alarms(judge(load_config(path), quality=quality)) == [("score_collapse", 1001)]


@pytest.mark.parametrize("chance", [0.1, 10.0])
def test_an_accuracy_at_chance_is_flagged_though_the_loss_falls(chance):
    run = judge(loss=PRETRAINING * noise(), val_acc=every(50, chance * noise(0.03)))
    assert kinds(run) == {("stagnation", "val_acc", "warning")}


def test_a_fine_tune_that_is_good_from_its_first_evaluation_is_not():
    assert judge(loss=PRETRAINING * noise(), val_acc=every(50, 0.92 * noise(0.003))).verdict == "ok"


def test_short_and_sparse_logs():
    def by_epoch(losses):
        return read_text(lines({"epoch": epoch, "loss": loss} for epoch, loss in enumerate(losses, 1)))

    assert by_epoch([2.2, 1.5, 1.1, 0.9, 0.8, 0.82, 0.7, 0.66]).verdict == "ok"
    assert by_epoch([2.2, 1.5, 1.1, 8, 200, 5e4, 3e8, 1e14]).verdict == "critical"
    assert judge(step=np.arange(1, 9) * 500, loss=[2.2, 1.5, 1.3, 1.2, 6.9, 6.8, 6.8, 6.8]).verdict == "critical"


def test_a_loss_that_gains_one_percent_in_14000_steps_has_not_learnt():
    run = judge(step=np.arange(1, 1401) * 10, loss=np.linspace(11, 10.9, 1400) * noise(0.001, count=1400))
    assert kinds(run) == {("stagnation", "loss", "warning")}


def test_a_frozen_validation_loss_but_not_one_that_runs_out_of_digits():
    course = 1.1 + np.exp(-STEP / 150)
    frozen = judge(loss=PRETRAINING * noise(), val_loss=every(50, np.maximum(course, course[299])))
    assert kinds(frozen) == {("stagnation", "val_loss", "warning")}
    assert judge(loss=PRETRAINING * noise(), val_loss=every(50, course.round(3))).verdict == "ok"


def test_a_run_in_which_nothing_moves_is_lost():
    loss, norm = healthy(1500)
    assert judge(loss=np.where(LATE, loss[999], loss), grad_norm=np.where(LATE, 0, norm)).verdict == "critical"


def test_a_hundredfold_drop_of_a_level_loss():
    run = judge(loss=np.where(LATE, 0.01, PRETRAINING) * noise())
    assert kinds(run) == {("loss_collapse", "loss", "warning")}
    assert "leak" in run.banner_alert.advice


def test_a_loss_that_runs_to_minus_infinity_but_not_a_likelihood_that_is_learnt():
    assert "no sign of a floor" in judge(loss=0.7 - (STEP / 30) ** 2 * noise()).banner_alert.message
    assert judge(loss=-2.4 + 3.4 * np.exp(-STEP / 300) * noise()).verdict == "ok"


def test_a_loss_scale_that_runs_down_but_not_one_that_wavers():
    loss, wavering = PRETRAINING * noise(), 2.0 ** (7 + np.sin(STEP / 50).round())
    assert judge(loss=loss, loss_scale=wavering).verdict == "ok"
    running_down = wavering / 2.0 ** (np.maximum(STEP - 700, 0) // 50)
    assert kinds(judge(loss=loss, loss_scale=running_down)) == {("loss_scale", "loss_scale", "warning")}


@pytest.mark.parametrize(("skipped_of_ten", "verdict"), [(1, "ok"), (10, "critical")])
def test_a_count_of_skipped_steps(skipped_of_ten, verdict):
    skipped = {"number of skipped iterations": np.where(LATE, skipped_of_ten, 0)}
    assert judge(step=(STEP + 1) * 10, loss=PRETRAINING * noise(), **skipped).verdict == verdict


def cosine(steps, total):
    return 1e-3 * np.minimum(steps / 50, (1 + np.cos(np.pi * steps / total)) / 2)


@pytest.mark.parametrize(
    ("rates", "found"),
    [(cosine(STEP[1000:], 1500), []), (cosine(STEP[1000:], 1500) / 3, []), (cosine(STEP[:500], 1500), ["schedule"])],
)
def test_a_schedule_that_starts_over_at_a_resume(rates, found):
    loss = PRETRAINING * noise()
    before = rows_of(loss=loss[:1050], lr=cosine(STEP[:1050], 1500))
    run = read_text(lines(before + rows_of(1001, loss=loss[1000:], lr=rates)))
    assert [kind for kind, _ in alarms(run)] == found


@pytest.mark.parametrize(
    ("name", "period", "found"),
    [("cosine", 1500, []), ("cosine", 375, ["schedule"]), ("cosine_with_restarts", 375, [])],
)
def test_a_schedule_that_ends_early(log, name, period, found):
    settings = {"event": "config", "config": {"lr_scheduler_type": name}}
    columns = {"loss": PRETRAINING * noise(), "lr": cosine(STEP, period), "total_steps": [1500] * 1500}
    assert [kind for kind, _ in alarms(read_text(lines([settings, *rows_of(**columns)])))] == found


@pytest.mark.parametrize(("times", "found"), [(1, []), (8, ["loss_multiple"])])
def test_a_training_loss_that_is_the_accumulation_times_the_validation_loss(times, found):
    course = 1 + np.exp(-STEP / 500)
    settings = {"event": "config", "config": {"gradient_accumulation_steps": 8}}
    run = read_text(lines([settings, *rows_of(loss=times * course * noise(), val_loss=every(100, course))]))
    assert [kind for kind, _ in alarms(run)] == found


def test_gradients_that_leapt_before_a_nan_are_what_moved_first():
    loss, norm = healthy(1000)
    norm[[700, 790, 850, 880]] *= 3000
    loss[900:] = np.nan
    run = judge(loss=loss, grad_norm=norm)
    assert (alarms(run), len(run.incidents)) == ([("exploding_gradients", 701), ("nonfinite", 901)], 1)
    assert "leapt a hundredfold 4 times, first at step 701" in run.banner_alert.message


@pytest.mark.parametrize(("then", "verdict"), [(1.0, "warning"), (np.nan, "critical")])
def test_a_live_nan_waits_for_the_samples_that_tell(log, then, verdict):
    log.write_text(lines(rows_of(loss=healthy(100)[0])))
    with Watcher(log) as watcher:
        watcher.run()
        append(log, lines(rows_of(101, loss=[np.nan])))
        (alert,) = watcher.until_step(101).alerts
        assert (alert.severity, alert.is_pending, read(log).verdict) == ("warning", True, "critical")
        append(log, lines(rows_of(102, loss=[then] * 4)))
        assert watcher.until_step(105).verdict == verdict


def test_the_tick_says_what_it_rests_on():
    run = judge(loss=[4.1, 3, 2.4, 2.1, 1.9], **{"val/acc": [0.1, 0.5, 0.8, 0.88, 0.91]})
    assert all_clear(run) == "Loss 4.10 → 1.90 and val/acc 0.100 → 0.910, no spikes."
    assert (claim_of(run, run.verdict), run.to_json()["judged"]) == ("ok", ["loss", "val/acc"])


@pytest.mark.parametrize(
    ("columns", "words"),
    [({"loss": [3, 2]}, "Too little"), ({"speed": range(99)}, "No loss"), ({"g_loss": noise()}, "may rise")],
)
def test_with_too_little_to_judge_it_is_not_green(columns, words):
    run = judge(**columns)
    assert (claim_of(run, run.verdict), run.to_json()["judged"]) == ("unsure", [])
    assert words in all_clear(run)


def spoiled(values, where, factor):
    values = values.copy()
    values[where] *= factor
    return values


LOSS, NORM = healthy(1500)


@pytest.mark.parametrize(
    ("threshold", "laxer", "kind", "columns"),
    [
        ("spike_sigmas", 200, "loss_spike", {"loss": spoiled(LOSS, 900, 5)}),
        ("spike_share", 2, "loss_spike", {"loss": spoiled(LOSS, 900, 5)}),
        ("divergence_share", 2, "divergence", {"loss": FALLS_BACK * noise()}),
        ("gradient_growth", 100, "exploding_gradients", {"loss": LOSS, "grad_norm": spoiled(NORM, LATE, 30)}),
        ("gradient_decay", 1e-9, "vanishing_gradients", {"loss": LOSS, "grad_norm": spoiled(NORM, LATE, 1e-6)}),
        ("overflow_streak", 20, "nonfinite", {"loss": LOSS, "grad_norm": spoiled(NORM, slice(900, 908), np.inf)}),
        ("stagnation_steps", 5000, "stagnation", {"loss": 2.3 * noise()}),
        (
            "overfit_rise",
            2,
            "overfitting",
            {
                "loss": 4 * np.exp(-STEP / 400) * noise(),
                "val_loss": every(50, 1.5 + 3 * np.exp(-STEP / 80) + STEP / 1e3),
            },
        ),
        ("slowdown_factor", 4, "slowdown", {"loss": LOSS, "time": 1.79e9 + np.cumsum(np.where(LATE, 3, 1))}),
    ],
)
def test_each_threshold_moves_its_alert(threshold, laxer, kind, columns):
    assert kind in dict(alarms(judge(**columns)))
    config = Config(Settings(thresholds=Thresholds(**{threshold: laxer})))
    assert kind not in dict(alarms(judge(config, **columns)))


@pytest.mark.parametrize(("steps", "verdict"), [(50, "critical"), (200, "warning")])
def test_critical_steps_is_how_long_a_rise_must_last(steps, verdict):
    config = Config(Settings(thresholds=Thresholds(critical_steps=steps)))
    assert judge(config, loss=spoiled(LOSS, LATE, 9)[:1120]).verdict == verdict


@pytest.mark.parametrize("count", [100, 150, 1000])
def test_a_smooth_descent_is_not_taken_for_an_average_that_may_wander(count):
    done = np.arange(count) / count
    loss = np.where(done >= 0.6, 3.3, 2.1 + 9 * np.exp(-10 * done)) * noise(0.01, count=count)
    assert "divergence" in dict(alarms(judge(loss=loss)))


def test_validation_that_barely_improves_still_speaks_against_a_step_up():
    loss, norm = np.where(LATE, 4.2, 1.1 + np.exp(-STEP / 100)) * noise(), np.where(LATE, 5, 1) * noise(0.1, 1)
    assert judge(loss=loss, grad_norm=norm, val_acc=every(50, 0.9 + STEP / 1e5)).verdict != "critical"


def test_a_flat_reward_leaves_a_creeping_loss_a_warning():
    columns = {"loss": (1.2 + np.exp(-STEP / 50) + np.maximum(STEP - 700, 0) / 30) * noise()}
    assert judge(**columns, **{"eval/reward": every(50, 0.5 * noise(0.01, 1))}).verdict == "warning"


def test_a_reward_that_falls_is_never_critical_by_itself_or_by_a_value_loss():
    reward = np.where(LATE, -90, -70) * noise()
    assert judge(reward=reward, loss=(1 + STEP / 300) * noise(seed=1)).verdict != "critical"


def test_a_new_stage_that_ends_far_above_the_untrained_loss_is_worth_a_look():
    loss = np.where(LATE, 20, 1.1 + 3 * np.exp(-STEP / 100)) * noise()
    assert judge(loss=loss, stage=LATE * 1).verdict == "warning"


def test_a_loss_in_which_no_gain_shows_gets_no_tick():
    run = judge(loss=0.69 * noise(0.2, count=200))
    assert claim_of(run, run.verdict) == "unsure"
    assert "no gain shows" in all_clear(run)


def test_hundreds_of_dips_do_not_hide_the_last_fall():
    step = np.arange(200_000)
    is_down = ((step % 320 >= 192) & (step > 2000)) | (step > 190_000)
    run = judge(reward=np.where(is_down, 0.1, 1 - np.exp(-step / 200)) * noise(count=len(step)))
    assert (run.health, run.banner_alert.kind) == ("warning", "reward_collapse")
    assert len(run.alerts) <= 500


def test_a_validation_loss_that_begins_after_a_resume_is_judged():
    loss = PRETRAINING * noise()
    resumed = rows_of(301, loss=loss[300:], val_loss=every(50, FALLS_BACK[300:] * noise(0.002)[300:]))
    run = read_text(lines(rows_of(loss=loss[:350]) + resumed))
    assert kinds(run) == {("divergence", "val_loss", "warning")}
