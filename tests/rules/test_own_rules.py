import numpy as np
import pytest

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.watch.config import load_config
from watching import healthy, judge


@pytest.fixture
def settings(tmp_path):
    def load(text):
        (path := tmp_path / "trainwatch.toml").write_text(text)
        return load_config(path)

    return load


def test_a_rule_needs_its_samples_in_a_row_and_ends_likewise(settings):
    config = settings('[[alert]]\nmetric = "kl"\nabove = 1.0\nsamples = 5\nseverity = "critical"')
    kl = np.zeros(300)
    kl[50:54] = kl[200:250] = 2
    (alert,) = judge(config, loss=healthy(300)[0], **{"train/kl": kl}).alerts
    expected = {"kind": "custom", "severity": "critical", "metric": "train/kl", "step": 201, "raised_at": 205}
    assert alert.to_json().items() >= (expected | {"ended_at": 251}).items()


def test_two_rules_on_one_metric_under_the_fixed_rules(settings):
    config = settings('rules = "fixed"\n[[alert]]\nmetric = "acc"\nbelow = 0.5\n[[alert]]\nmetric = "acc"\nbelow = 0.2')
    assert len(judge(config, loss=[3, 2, 1], acc=[0.9, 0.9, 0.1]).alerts) == 2


def test_a_metric_that_never_appears_is_a_doubt(settings):
    run = judge(settings('[[alert]]\nmetric = "kl"\nabove = 1'), loss=[4, 3, 2, 1])
    assert run.to_json()["doubts"] == ["Your rule on kl has judged nothing: no such metric has appeared."]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[alert]\nmetric = "kl"', "two brackets"),
        ("[[alert]]\nabove = 1", "name of a metric"),
        ('[[alert]]\nmetric = "kl"', "needs a limit"),
        ('[[alert]]\nmetric = "kl"\nabove = "1"', "must be numbers"),
        ('[[alert]]\nmetric = "kl"\nabove = 1\nbelow = 2', "every value"),
        ('[[alert]]\nmetric = "kl"\nabove = 1\nsamples = 0', "samples must be"),
        ('[[alert]]\nmetric = "kl"\nabove = 1\nseverity = "fatal"', "severity must be"),
        ('[[alert]]\nmetric = "kl"\nabov = 1', "did you mean above"),
        ('[[chart]]\nmetrics = "loss"', "list of names"),
        ('run_kind = "ppo"', "run_kind must be"),
    ],
)
def test_bad_rules_are_named(settings, text, words):
    with pytest.raises(TrainwatchError, match=words):
        settings(text)
