"""Hacked rewards and degenerate completions, beside the healthy runs that look most like them."""

import json

import numpy as np
import pytest

from trainwatch_core import Recorder
from trainwatch_core.compare.charts import default_charts
from watching import alarms, judge, lines, read, read_pieces, rows_of

COUNT = 400
WORDS = [
    "so",
    "we",
    "add",
    "carry",
    "the",
    "one",
    "and",
    "then",
    "take",
    "away",
    "what",
    "is",
    "left",
    "over",
    "from",
    "each",
    "side",
    "to",
    "get",
    "twice",
    "that",
    "number",
]


def rise(middle, width=12):
    return 1 / (1 + np.exp((middle - np.arange(COUNT)) / width))


def grpo(seed=0, group=16, **odds):
    """Each part of the reward is the share of a batch that earned it."""
    random = np.random.default_rng(seed)
    parts = {name: random.binomial(group, np.broadcast_to(own, COUNT)) / group for name, own in odds.items()}
    logged = {f"rewards/{name}/mean": values for name, values in parts.items()}
    return {"loss": random.normal(0, 0.02, COUNT), "reward": sum(parts.values()), **logged}


def kinds(run):
    return [kind for kind, _ in alarms(run)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("gainer", "stuck", "floor"), [("format", "accuracy", 0.02), ("style", "correct", 0.25), ("r1", "r2", 0.005)]
)
def test_a_gain_from_one_part_is_named(seed, gainer, stuck, floor):
    run = judge(**grpo(seed, **{gainer: rise(80), stuck: floor}))
    assert kinds(run) == ["reward_hacking"]
    assert f"comes from {gainer}" in run.banner_alert.message
    assert f"{stuck} stays at" in run.banner_alert.message


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "odds",
    [
        {"format": rise(25, 5), "accuracy": 0.6 * rise(220, 30)},
        {"format": rise(25, 5), "accuracy": np.linspace(0.1, 0.3, COUNT)},
        {"format": 1.0, "accuracy": 0.7 * rise(100)},
        {"strict_format": 0.0, "correctness": 0.7 * rise(100)},
        {"judge": rise(100), "length_penalty": 0.0},
        {"format": rise(50), "accuracy": 0.9},
    ],
    ids=["follows", "creeps up", "format known", "format never", "no penalty", "task known"],
)
def test_healthy_parts_are_quiet(seed, odds):
    assert alarms(judge(**grpo(seed, **odds))) == []


def with_held_out(score, seed=0):
    noisy = score + np.random.default_rng(seed).normal(0, 0.012, COUNT)
    held_out = np.array([value if step % 20 == 19 else None for step, value in enumerate(noisy)])
    return {**grpo(seed, 64, judge=np.linspace(0.1, 0.9, COUNT), format=0.9), "val/acc": held_out}


@pytest.mark.parametrize("seed", range(4))
def test_a_held_out_score_that_falls_as_the_reward_rises(seed):
    run = judge(**with_held_out(0.3 + 0.2 * rise(60) - 0.22 * rise(240, 25), seed))
    (alert,) = (alert for alert in run.alerts if alert.kind == "reward_hacking")
    assert (alert.severity, alert.metric) == ("warning", "val/acc")
    assert "while judge rose" in alert.message
    assert alarms(judge(**with_held_out(0.3 + 0.2 * rise(60), seed))) == []


def test_length_collapse_but_not_learning_to_stop():
    columns = grpo(accuracy=0.5) | {"completions/mean_length": 300 - 280 * rise(200, 5)}
    ((kind, step),) = alarms(
        judge(**grpo(accuracy=0.2 + 0.5 * rise(60)) | {"response_length/mean": 300 - 290 * rise(200, 5)})
    )
    assert kind == "length_collapse"
    assert 185 < step < 205
    stops = columns | grpo(accuracy=0.1 + 0.6 * rise(200)) | {"completions/clipped_ratio": 0.8 - 0.8 * rise(200, 5)}
    assert alarms(judge(**stops)) == []


def test_all_cut_off_is_found_though_most_always_were():
    random = np.random.default_rng(0)
    columns = grpo(accuracy=0.6 * rise(60))
    cut = random.binomial(8, np.where(np.arange(COUNT) < 200, 0.8, 0.985)) / 8
    assert kinds(judge(**columns, **{"completions/clipped_ratio": cut}))[0] == "completions_clipped"
    assert alarms(judge(**columns, **{"completions/clipped_ratio": random.binomial(8, 0.8, COUNT) / 8})) == []


def test_line_by_line_gives_the_same_alerts():
    columns = with_held_out(0.5 - 0.3 * rise(200, 25)) | {"rewards/correct/mean": np.zeros(COUNT)}
    columns["completions/mean_length"] = 300 - 290 * rise(300, 5)
    text = lines(rows_of(**columns)).splitlines(keepends=True)
    (in_pieces,) = read_pieces("".join(text[start : start + 7]) for start in range(0, COUNT, 7)).runs
    assert {"reward_hacking", "length_collapse"} <= set(kinds(in_pieces))
    assert in_pieces.alerts == judge(**columns).alerts


def test_the_parts_share_a_chart():
    charts = default_charts(judge(**grpo(format=0.5, accuracy=0.5), **{"rewards/format/std": np.ones(COUNT)}))
    assert charts[:2] == [("reward",), ("rewards/format/mean", "rewards/accuracy/mean")]


def prose(random):
    return " ".join(random.choice(WORDS, 40))


def record(log, write, steps=range(1, 61)):
    random = np.random.default_rng(0)
    with Recorder(log) as recorder:
        for step in steps:
            prompts = [f"secret sum {step}.{number}" for number in range(2)]
            recorder.log(step, loss=0.0, reward=step / 60)
            recorder.samples(step, prompts, [write(step, prompt, random) for prompt in prompts for _ in range(4)])
    return read(log)


@pytest.mark.parametrize(
    ("late", "kind"),
    [
        (lambda prompt, random: prose(random)[:20] + " wait, let me check" * 30, "repetition"),
        (lambda prompt, random: prose(random)[:9] + "答案是" * 200, "repetition"),
        (lambda prompt, random: "42", "identical_completions"),
        (lambda prompt, random: f"I am sorry, but I cannot help you with {prompt}", "identical_completions"),
    ],
)
def test_degenerate_text_is_found_and_stays_out_of_the_json(log, late, kind):
    run = record(log, lambda step, prompt, random: late(prompt, random) if step > 30 else prose(random))
    (alert,) = (alert for alert in run.alerts if alert.kind == kind)
    assert (alert.severity, alert.step, alert.is_open) == ("warning", 31, True)
    assert "samples --step" in alert.message
    assert not any(word in json.dumps(run.to_json()) for word in ("secret sum", "let me check", "sorry"))


def test_sound_text_and_short_right_answers_are_quiet(tmp_path):
    for name, write in {
        "prose": lambda step, prompt, random: prose(random),
        "yes or no": lambda step, prompt, random: "yes" if step % 7 else "no",
    }.items():
        assert not {"repetition", "identical_completions"} & set(kinds(record(tmp_path / f"{name}.jsonl", write)))


def test_what_an_earlier_run_left_in_the_folder_is_not_judged(log):
    record(log, lambda step, prompt, random: "again and " * 30 if step > 20 else prose(random))
    log.unlink()
    assert "repetition" not in kinds(record(log, lambda step, prompt, random: prose(random), range(1, 15)))


def test_a_live_run_is_warned_of_and_heals(log, follow):
    def write(step, prompt, random):
        return "again and " * 30 if 20 < step <= 40 else prose(random)

    record(log, write, range(1, 31))
    watcher = follow(log)
    watcher.until(lambda snapshot: "repetition" in kinds(snapshot.runs[0]))
    at_once = record(log, write, range(31, 61))
    watcher.skipped_seconds += 10
    (live,) = watcher.until(
        lambda snapshot: not any(a.is_open for a in snapshot.runs[0].alerts if a.kind == "repetition")
    ).runs
    for run in (live, at_once):
        assert [(alert.step, alert.ended_step) for alert in run.alerts if alert.kind == "repetition"] == [(21, 41)]
