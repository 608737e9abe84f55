import re

import numpy as np
import pytest

from watching import healthy, judge

COUNT, ONSET = 120, 60
AGE = np.maximum(np.arange(COUNT) - ONSET, 0)
NOISE = np.random.default_rng(0).lognormal(0, 0.05, COUNT)


def judged(family, calm, odd):
    layers = {f"layer_{family}/blocks.{number}": (odd if number == 1 else calm) * NOISE for number in range(3)}
    return judge(loss=healthy(COUNT)[0], **layers)


@pytest.mark.parametrize(
    ("family", "calm", "odd", "kind"),
    [
        ("attention_logit", 8.0, 8 * 1.15**AGE, "attention_collapse"),
        ("attention_entropy", 3.0, 3 * 0.9**AGE, "attention_collapse"),
        ("activation", 1.0, np.where(AGE > 0, 200.0, 1), "activation_growth"),
        ("update_ratio", 1e-3, np.where(AGE > 0, 0.08, 1e-3), "large_updates"),
        ("update_ratio", 1e-3, 1e-3 + 0.004 * AGE, "large_updates"),
    ],
)
def test_a_probe_warns_and_names_its_layer_while_the_loss_is_fine(family, calm, odd, kind):
    run = judged(family, calm, odd)
    assert {(alert.kind, alert.severity, alert.layer) for alert in run.alerts} == {(kind, "warning", "blocks.1")}


@pytest.mark.parametrize(
    ("family", "values"),
    [
        ("attention_logit", np.linspace(1, 40, COUNT)),  # they grow in all training
        ("attention_logit", np.full(COUNT, 300.0)),  # a pretrained model may have large ones
        ("attention_entropy", np.full(COUNT, 0.1)),
        ("activation", np.geomspace(0.1, 30, COUNT)),
        ("update_ratio", np.geomspace(1, 1e-3, COUNT)),  # an adapter starts from zero
    ],
)
def test_healthy_training_is_quiet(family, values):
    assert judged(family, values, values).verdict == "ok"


def test_an_attention_alert_quotes_values_that_were_logged_at_their_steps():
    logits = np.r_[np.arange(1.0, 41), np.full(40, 900.0)]
    (alert,) = judge(loss=healthy(80)[0], **{"layer_attention_logit/blocks.1": logits}).alerts
    quoted = re.findall(r"([\d.]+) at step (\d+)", alert.message)
    assert len(quoted) == 2 and all(float(value) == logits[int(step) - 1] for value, step in quoted)
