import json
from pathlib import Path

import numpy as np
import pytest
from sweeps import run_of, series_of

from trainwatch_core.compare.families import for_every_kind
from trainwatch_core.compare.scores import objective_named
from trainwatch_core.compare.sweep import Sweep
from trainwatch_core.compare.triage import cause_of, triage
from trainwatch_core.inspection.checkpoints.finding import Checkpoint
from trainwatch_core.stability.alerts import Alert
from watching import lines, read, rows_of

NOW = 1_800_000_000


def project():
    return [
        run_of("grpo", {"loss": [0, -0.045], "reward": [0, 1]}),
        run_of("ppo-without-reward", {"policy_loss": [0, -3]}),
        run_of("scratch", {"loss": [1, 0.1]}),
        run_of("sft-a", {"loss": [3, 2], "eval_loss": [3, 2.5]}),
        run_of("sft-b", {"train/loss": [3, 2], "val/loss": [3, 2.1]}),
        run_of("typo"),
    ]


def families(standings):
    return [(board.ranking_words, [entry.name for entry in board.entries]) for board in standings.boards]


def saved_at(*steps):
    return tuple(Checkpoint(step, Path(f"checkpoint-{step}")) for step in steps)


def test_runs_are_ranked_only_among_their_like():
    assert families(Sweep(project()).standings()) == [
        ("by lowest eval_loss", ["sft-b", "sft-a", "typo"]),
        ("by lowest loss", ["scratch"]),
        ("by highest reward", ["grpo"]),
        ("with no score to rank by", ["ppo-without-reward"]),
    ]


def test_a_chosen_metric_still_keeps_kinds_apart():
    runs = project()
    first, second = families(Sweep(runs).standings(for_every_kind(objective_named("loss", runs))))[:2]
    assert first == ("by lowest loss", ["scratch", "sft-a", "sft-b", "typo"])
    assert second[1][-1] == "grpo"


def test_the_json_lists_every_run_but_gives_results_in_one_metric_only():
    report = Sweep(project()).standings().to_json()
    assert report["by"] == "eval_loss"
    assert [run["best"] for run in report["runs"]] == [2.1, 2.5, None, None, None, None]
    assert (report["families"][2]["kind"], report["families"][2]["runs"][0]["best"]) == ("rl", 1)


@pytest.mark.parametrize(("steps", "best"), [((10, 20, 30, 40), 20), ((30, 40), 30), ((5, 40), 40), ((10, 25, 50), 25)])
def test_the_best_checkpoint_is_one_that_is_on_disk(steps, best):
    run = run_of("a", {"val_loss": series_of([3, 1, 1.5, 2], every=10)}, checkpoints=saved_at(*steps))
    board = Sweep([run, run_of("b", {"val_loss": [5]})]).standings().leading
    assert board.winner_words == f"Best: a, checkpoint-{best}"


def test_no_checkpoint_from_after_a_blow_up_is_best():
    blown = Alert("nonfinite", "critical", "loss", 22, 22, "The loss is NaN.")
    run = run_of("a", {"val_loss": series_of([3, 1, np.nan], every=10)}, checkpoints=saved_at(10, 25), alerts=(blown,))
    assert Sweep([run]).standings().leading.entries[0].checkpoint.step == 10


def test_one_learning_rate_however_it_is_spelled_or_only_logged():
    sweep = Sweep(
        [
            run_of("a", {"loss": [1]}, config={"lr": 1e-3}),
            run_of("b", {"loss": [2]}, config={"learning_rate": 2e-3}),
            run_of("c", {"loss": [3], "train/learning_rate": [1e-3, 4.98e-3, 2e-3]}),
            run_of("two-rates", {"loss": [4]}, config={"encoder/lr": 1e-5, "head/lr": 1e-2}),
        ]
    )
    report = sweep.standings().to_json()
    assert report["folded"]["lr"] == ("learning_rate",)
    assert [run["config"].get("lr") for run in report["runs"]] == [1e-3, 2e-3, 5e-3, None]
    assert [entry.name for entry in sweep.standings(terms="learning_rate>1e-3").leading.entries] == ["b", "c"]


def test_an_adapter_gives_the_settings_where_no_file_does(tmp_path):
    (tmp_path / "metrics.jsonl").write_text(lines(rows_of(loss=[3, 2])))
    (tmp_path / "checkpoint-2").mkdir()
    adapter = {"r": 8, "target_modules": ["v_proj", "q_proj"], "inference_mode": True}
    (tmp_path / "checkpoint-2" / "adapter_config.json").write_text(json.dumps(adapter))
    assert read(tmp_path).config == {"peft/r": 8, "peft/target_modules": ["q_proj", "v_proj"]}


def test_what_needs_attention_comes_first_and_then_what_runs():
    def run(name, age, **fields):
        return run_of(name, {"loss": [2, 1]}, last_write=NOW - age, **fields)

    crash = Alert("crash", "critical", None, 2, 2, "Crashed after step 2: KeyError", error="KeyError")
    found = triage(
        [
            run("done", 500, state="finished"),
            run("done-later", 400, state="finished"),
            run("just-wrote", 5, total_steps=100),
            run("silent", 9000, total_steps=100),
            run("preempted", 8000, state="stopped", stop_reason="time limit"),
            run("crashed", 99999, state="crashed", alerts=(crash,)),
        ],
        NOW,
    )
    assert [each.name for each in found.runs] == ["crashed", "preempted", "silent", "just-wrote", "done-later", "done"]
    assert [cause_of(each, NOW) for each in found.in_need] == [
        "KeyError",
        "Stopped at step 2: time limit.",
        "Went silent at step 2 of 100.",
    ]
    assert (found.health, found.counts) == ("critical", "3 need attention, 1 running, 2 finished")
