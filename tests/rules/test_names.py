"""What a name means, which metric gets each role, and what kind of run that makes."""

import pytest

from trainwatch_core import names
from trainwatch_core.names import Roles, assign_roles
from watching import lines, read_text

ROLES = {
    "loss": "nll, Loss/train, loss (batch), lm loss, train/CrossEntropyLoss, cross_entropy, d_model_loss, G_A, errD",
    "grad_norm": "GradNorm, gnorm, grdn, l2_norm, grad norm, losses/grad_norm",
    "lr": "lr-Adam, Loss/learning_rate",
    "reward": "reward, rollout/ep_rew_mean, charts/episodic_return, critic/rewards/mean, rewards/accuracy_reward/mean",
    "reward_std": "reward_std, rewards/format/std",
    "zero_std_share": "frac_reward_zero_std",
    "kl": "kl, actor/ppo_kl, objective/kl",
    "entropy": "train/entropy, losses/entropy",
    "clipped_share": "completions/clipped_ratio, response_length/clip_ratio",
    "chosen_logps": "logps/chosen",
    "margins": "rewards/margins",
    "accuracy": "rewards/accuracies, val_acc",
    "token_accuracy": "mean_token_accuracy",
    "memory": "memory(GiB), gpu_mem, perf/max_memory_allocated_gb",
    "loss_scale": "loss_scale, loss scale",
    "bookkeeping": "epoch, timing_s/reward, eval_samples_per_second",
    None: "act_rms/reward_head, reward_head, reward_weight, act_rms/loss_head, loss_weight, kl_coef, D(x), d_model,"
    " replay_memory_size, klingon",
}


@pytest.mark.parametrize("role", ROLES)
def test_a_name_has_one_role(role):
    examples = ROLES[role].split(", ")
    assert {name: names.classify(name).role for name in examples} == dict.fromkeys(examples, role)


def test_a_layer_has_a_family_and_no_role():
    assert names.classify("layer_activation/val/reward") == names.Meaning(family="activation", layer="val/reward")


@pytest.mark.parametrize(
    ("metrics", "kind", "loss", "is_guess"),
    [
        ("loss act_rms/reward_head d_model_loss optic_disc_loss kl entropy", "supervised", "loss", False),
        ("min_loss mlm_loss", "supervised", "mlm_loss", False),
        ("train/min_loss accuracy", "supervised", None, False),
        ("max_margin_loss", "supervised", "max_margin_loss", False),
        ("avr_loss", "supervised", "avr_loss", False),
        ("cls_loss box_loss", "supervised", "box_loss", True),
        ("train/mse accuracy", "supervised", "train/mse", True),
        ("loss reward", "rl", "loss", False),
        ("actor/entropy_loss actor/kl_loss actor/pg_loss critic/vf_loss", "rl", "actor/pg_loss", False),
        ("loss rewards/chosen rewards/margins logps/chosen", "preference", "loss", False),
        ("loss mean_reward margin accuracy", "preference", "loss", False),
        ("Loss_D Loss_G", "gan", "Loss_D", False),
        ("critic_loss gen_loss", "gan", "gen_loss", True),
        ("D_A G_A cycle_A", "gan", "D_A", True),
    ],
)
def test_the_kind_of_run_and_its_loss(metrics, kind, loss, is_guess):
    roles = assign_roles(metrics.split(), Roles())
    assert (roles.kind, roles.loss, roles.loss_is_guess) == (kind, loss, is_guess)


def test_the_users_kind_wins():
    assert assign_roles(["loss", "reward"], Roles(chosen_kind="supervised")).kind == "supervised"


def test_validation_comes_before_test_and_the_mean_before_the_maximum():
    roles = assign_roles(["test_loss", "valid_loss_epoch", "critic/rewards/max", "critic/rewards/mean"], Roles())
    assert (roles.val_loss, roles.reward) == ("valid_loss_epoch", "critic/rewards/mean")


def test_finding_the_metric_that_a_user_means():
    metrics = ["eval/entropy", "train/entropy", "eval/loss", "train/loss", "loss"]
    found = [names.find(name, metrics) for name in ("entropy", "val_loss", "loss", "train_loss", "kl")]
    assert found == ["train/entropy", "eval/loss", "loss", "train/loss", None]


def test_which_way_is_better():
    higher = ["eval/accuracy", "reward", "rouge1", "metrics/mAP50(B)", "eval_f1", "pass@1"]
    lower = ["eval_loss", "dice_loss", "wer", "top1_error", "fid_score", "unheard_of"]
    assert list(filter(names.higher_is_better, higher + lower)) == higher


def test_a_name_does_not_mute_the_rules():
    rows = ({"step": step, "loss": 1 if step < 50 else 9, "act_rms/reward_head": 1} for step in range(400))
    assert read_text(lines(rows)).health == "critical"


def test_gradient_health_goes_by_role_and_not_by_spelling():
    rows = ({"step": step, "loss": 1 / step, "GradNorm": 1 if step < 50 else "nan"} for step in range(1, 60))
    assert read_text(lines(rows)).stability.gradient_health == "exploding"
