import numpy as np
import pytest
from sweeps import grid, run_of, series_of

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.compare.bands import band_of
from trainwatch_core.compare.effects import effects_of
from trainwatch_core.compare.families import for_every_kind
from trainwatch_core.compare.scores import default_objective, objective_named, score_of
from trainwatch_core.compare.sweep import Sweep
from trainwatch_core.compare.varied import differences, spelled, varied_settings
from trainwatch_core.stability.alerts import Alert


def names_in(entries):
    return [entry.name for entry in entries]


def varied(**columns):
    configs = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return {setting.key: setting.aliases for setting in varied_settings(configs)}


def test_a_sweep_is_ranked_by_its_best_validation_loss():
    report = Sweep(grid()).standings().leading.to_json()
    assert (report["by"], report["direction"]) == ("val_loss", "min")
    assert report["varied"] == ["lr", "model/depth", "seed"]
    assert report["folded"] == {"lr": ("learning_rate",)}
    winner = report["runs"][0]
    assert (winner["name"], winner["best"], winner["best_step"]) == ("6", pytest.approx(1.16, abs=1e-3), 100)
    assert [(effect["key"], effect["clear"]) for effect in report["effects"]] == [("lr", True), ("model/depth", False)]
    assert "lr mattered most" in report["finding"] and "1e-3 did best" in report["finding"]


def test_one_lucky_batch_does_not_win():
    lucky = np.full(60, 1.0)
    lucky[40] = 0.001
    board = Sweep([run_of("lucky", {"loss": lucky}), run_of("steady", {"loss": np.full(60, 0.9)})]).standings().leading
    assert [(entry.name, entry.best) for entry in board.entries] == [("steady", pytest.approx(0.9)), ("lucky", 1.0)]
    assert board.ranking_words == "by lowest smoothed loss"


def test_a_collapsed_or_abandoned_loss_does_not_win():
    collapse = Alert("loss_collapse", "critical", "loss", 51, 53, "The loss is zero.")
    runs = [
        run_of("collapsed", {"loss": [2.0] * 50 + [0.0] * 50}, alerts=(collapse,)),
        run_of("retried", {"loss": series_of([3, 3, 0.1, 3, 3], steps=[1, 2, 3, 2, 3])}),
        run_of("nan", {"loss": [np.nan, -np.inf]}),
        run_of("sound", {"loss": [1.0] * 100}),
    ]
    entries = Sweep(runs).standings().leading.entries
    assert [(e.name, e.best, e.place) for e in entries] == [
        ("sound", 1, 1),
        ("collapsed", 2, 2),
        ("retried", 3, 3),
        ("nan", None, None),
    ]


def test_the_direction_follows_the_name_and_can_be_turned():
    runs = [run_of("a", {"eval/accuracy": [0.5, 0.7]}), run_of("b", {"val_accuracy": [0.9, 0.6]})]
    objective = objective_named("eval_accuracy", runs)

    def bests(by):
        return [entry.best for entry in Sweep(runs).standings(for_every_kind(by)).leading.entries]

    assert bests(objective) == [0.9, 0.7]
    assert bests(objective.turned()) == [0.5, 0.6]
    with pytest.raises(TrainwatchError, match="no run has the metric bleu; they have eval/accuracy"):
        objective_named("bleu", runs)


def test_rl_is_ranked_by_reward():
    runs = [run_of("a", {"loss": [0, -1], "reward": [0, 1]}), run_of("b", {"loss": [0, 1], "reward": [0, 2]})]
    assert names_in(Sweep(runs).standings().leading.entries) == ["b", "a"]


def test_paths_and_ids_get_no_column():
    assert varied(
        run_name=["a", "b", "c"],
        logging_dir=["x", "y", "z"],
        wandb_id=["k", "l", "m"],
        resume=["/a/1", "/a/2", "/a/3"],
        tag=["2026-01-02_10-00", "2026-01-02_10-05", "2026-01-02_10-09"],
        model_name_or_path=["org/small", "org/large", "org/small"],
        size=[10000000, 10000000, 20000000],
    ) == {"model_name_or_path": (), "size": ()}


def test_settings_fold_only_with_evidence():
    assert varied(r=[4, 8, 16], alpha=[8, 16, 32]) == {"r": ("alpha",)}
    assert varied(model=list("aabb"), width=[64, 64, 96, 96]) == {"model": ("width",)}
    assert varied(lr=[0.1, 0.2], depth=[2, 4]) == {"lr": (), "depth": ()}
    assert varied(lr=[0.11, 0.52, 0.23], decay=[0.7, 0.1, 0.4]) == {"lr": (), "decay": ()}


def test_a_run_that_lacks_the_trainers_settings_adds_no_columns():
    trainer = {f"argument{n}": n for n in range(50)}
    configs = [{"lr": 1, **trainer}, {"lr": 2, **trainer, "lora/r": 8}, {"lr": 3}, {}]
    assert [setting.key for setting in varied_settings(configs)] == ["lr", "lora/r"]


@pytest.mark.parametrize(
    ("terms", "kept"),
    [
        ("lr>1e-3", {8, 9, 10, 11}),
        ("lr >= 0.001, depth=2 seed!=0", {5, 9}),
        ("model.depth==4 lr=1e-4,1e-2 seed=0", {2, 10}),
        ("best<1.185", {4, 6}),
        ("val_loss<1.185 health=ok", {4, 6}),
        ("1", {1, 10, 11}),
    ],
)
def test_filter_terms(terms, kept):
    assert {int(name) for name in names_in(Sweep(grid()).standings(terms=terms).leading.entries)} == kept


@pytest.mark.parametrize(
    ("terms", "message"),
    [("lr>", "needs a value"), ("lr>big", "needs a number"), ("width=2", "no run has the setting"), (">3", "cannot")],
)
def test_a_bad_filter_says_why(terms, message):
    with pytest.raises(TrainwatchError, match=message):
        Sweep(grid()).standings(terms=terms)


def test_sorting_keeps_ties_best_first_and_gaps_last():
    board = Sweep([*grid(seeds=[0]), run_of("bare")]).standings().leading
    assert names_in(board.sorted_by("/lr")) == ["1", "0", "3", "2", "5", "4", "bare"]
    assert names_in(board.sorted_by("/lr", reverse=True)) == ["5", "4", "3", "2", "1", "0", "bare"]


def test_groups_over_seeds():
    sweep = Sweep(grid())
    groups = sweep.standings().grouped().to_json()["groups"]
    assert len(groups) == 6
    assert groups[0]["runs"] == ["6", "7"] and groups[0]["config"] == {"lr": 1e-3, "model/depth": 4}
    assert groups[0]["mean"] == pytest.approx(1.175, abs=1e-3)
    assert groups[0]["spread"] == pytest.approx(np.std([0, 0.03], ddof=1))


def test_a_band_is_the_mean_and_spread_of_the_runs_that_got_there():
    band = band_of((series_of([1, 1, 1, 1, 1]), series_of([3, 5], steps=[1, 3]), series_of([np.nan])))
    assert band.mean.values.tolist() == [2, 2.5, 3, 1, 1]
    assert band.high.values[0] == pytest.approx(2 + 2**0.5) and band.low.values[-1] == 1
    assert len(band_of((series_of(np.ones(100_000)),)).mean) <= 4000


def test_few_runs_tell_nothing():
    board = Sweep(grid(depths=[2], seeds=[0])).standings().leading
    assert board.effects == [] and board.finding.startswith("Too few runs")


def test_a_random_search_finds_the_setting_with_an_optimum_in_the_middle():
    random = np.random.default_rng(0)
    lr, decay = 10 ** random.uniform(-5, -1, 40), random.uniform(0, 1, 40)
    scores = (np.log10(lr) + 3) ** 2 + random.normal(0, 0.1, 40)
    scores[decay.argmax()] = 1e6  # one run diverged
    first, second = effects_of({"decay": decay.tolist(), "lr": lr.tolist()}, scores.tolist())
    assert (first.key, first.is_clear, second.is_clear) == ("lr", True, False)


def test_noise_is_seldom_called_an_effect():
    random = np.random.default_rng(0)
    settings = {"a": [0, 1] * 12, "b": [0, 0, 1, 1, 2, 2] * 4, "c": random.random(24).tolist()}
    clear = [any(e.is_clear for e in effects_of(settings, random.normal(size=24).tolist())) for _ in range(300)]
    assert np.mean(clear) < 0.07


def test_differences_between_two_runs():
    first, second = {"dir": "a", "lr": 3e-4, "same": 1, "old": [1, 2]}, {"dir": "b", "lr": 0.01, "same": 1}
    assert differences(first, second) == [("lr", "3e-4", "0.01"), ("old", "[1, 2]", "–"), ("dir", "a", "b")]
    assert [spelled(value) for value in (0.0025, 1.0, None, True, 16)] == ["2.5e-3", "1", "null", "true", "16"]


def test_a_very_long_run_is_scored_by_its_best_twentieth():
    loss = np.repeat(np.r_[np.linspace(4, 1, 15), np.linspace(1.5, 2, 5)], 10_000)
    loss[[7, 100_000]] = np.nan, 1e-9
    score = score_of(run := run_of(metrics={"loss": loss}), default_objective(run))
    assert (score.value, score.step) == (pytest.approx(1, rel=0.01), 150_000)
