"""What each kind of alert means. docs/alerts.md explains the rules that raise them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    label: str
    advice: str  # where the evidence points at nothing more exact
    symbol: str = "▲"  # on a chart
    unstable: bool = False  # while it is open, `is_stable` is false
    traced: bool = False  # we look for what moved first: the learning rate, a layer or a rank
    chains: bool = False  # it joins an incident that is going on
    shows_in_samples: bool = False  # it is pointed to an example, where the run has completions
    as_note: str = ""  # what one that is only info is called, where its name would mislead


# Of two alerts that are equally severe, the one that comes first here says more about how things stand.
KINDS = {
    "crash": Kind(
        "crash",
        "Fix the cause, and start the job again.",
        "✖",
        unstable=True,
        chains=True,
        as_note="handled error",
    ),
    "hang": Kind("hang", "See what that line waits for.", "✖", unstable=True),
    "hardware": Kind("GPU fault", "Look at the node's kernel log."),
    "collective_mismatch": Kind("ranks out of step", "Look for a branch that only some ranks take."),
    "nonfinite": Kind(
        "NaN/Inf",
        "Look at the batches of that step, and for a log, root or division that can meet zero. Under fp16, try bf16.",
        "✖",
        unstable=True,
        traced=True,
        chains=True,
    ),
    "loss_collapse": Kind(
        "loss collapse",
        "Check for fully masked labels. Under Hugging Face, set logging_nan_inf_filter=False to see NaN.",
        unstable=True,
        chains=True,
    ),
    "reward_collapse": Kind(
        "reward collapse",
        "Read the latest completions, and check the reward function. Resume from before the fall with smaller updates.",
        unstable=True,
        chains=True,
        shows_in_samples=True,
        as_note="reward dip",
    ),
    "reward_hacking": Kind(
        "reward hacking",
        "Read the completions, and mend the reward that they exploit. Keep the checkpoint from before it.",
        chains=True,
        shows_in_samples=True,
        as_note="one reward first",
    ),
    "identical_completions": Kind(
        "identical completions",
        "Check the sampling temperature and seed. Resume from before it with a higher KL penalty or an entropy bonus.",
        chains=True,
        shows_in_samples=True,
    ),
    "repetition": Kind(
        "repetition",
        "Check that a loop cannot earn reward. Penalise repetition, or mask completions that are cut off.",
        chains=True,
        shows_in_samples=True,
        as_note="regular text",
    ),
    "length_collapse": Kind(
        "length collapse",
        "Check for a length penalty that outweighs the rest, or for a reward that a bare guess earns.",
        chains=True,
        shows_in_samples=True,
        as_note="shorter completions",
    ),
    "no_reward_spread": Kind(
        "equal rewards",
        "Check that the reward function can tell completions apart, and that the prompts are not all too easy or hard.",
        chains=True,
        shows_in_samples=True,
    ),
    "kl_blowup": Kind(
        "KL blow-up",
        "Raise the KL penalty or take smaller updates, and read the completions for reward hacking.",
        unstable=True,
        chains=True,
    ),
    "entropy_collapse": Kind(
        "entropy collapse", "Add an entropy bonus, widen the upper clip range or sample hotter.", chains=True
    ),
    "completions_clipped": Kind(
        "clipped completions",
        "Check the end-of-sequence token, or raise the completion length limit.",
        chains=True,
        shows_in_samples=True,
    ),
    "forgetting": Kind(
        "forgetting",
        "Raise beta, take smaller updates, or add a supervised loss on the chosen answers.",
        unstable=True,
        chains=True,
    ),
    "divergence": Kind(
        "divergence",
        "Resume from before it with a lower learning rate, a longer warm-up or tighter clipping.",
        unstable=True,
        traced=True,
        chains=True,
        as_note="step up",
    ),
    "score_collapse": Kind(
        "score collapse",
        "Go back to the checkpoint with the best score. If the loss looks fine, check how evaluation differs.",
        unstable=True,
        traced=True,
        chains=True,
        as_note="score dip",
    ),
    "resume_jump": Kind(
        "jump at resume",
        "Check what the resume restored: every weight, the optimizer, the schedule and the data loader's place.",
        chains=True,
    ),
    "vanishing_gradients": Kind(
        "vanishing gradients",
        "Look for dead units, frozen or detached layers, and fp16 underflow.",
        unstable=True,
        traced=True,
        chains=True,
    ),
    "loss_spike": Kind(
        "loss spike",
        "Look at the batches of that step. If spikes recur, lower the learning rate or clip gradients.",
        unstable=True,
        traced=True,
        chains=True,
    ),
    "exploding_gradients": Kind(
        "exploding gradients",
        "Clip gradients or lower the learning rate, and see which layer grew first.",
        unstable=True,
        traced=True,
        chains=True,
    ),
    "attention_collapse": Kind(
        "attention collapse",
        "Resume from before it with a lower learning rate, or a longer warm-up.",
        chains=True,
    ),
    "activation_growth": Kind(
        "activation growth", "Check that layer's normalisation and weight decay, or lower the rate.", chains=True
    ),
    "large_updates": Kind(
        "large updates", "Check the schedule and the optimizer's state, or lower the learning rate.", chains=True
    ),
    "loss_scale": Kind(
        "falling loss scale",
        "Some gradient keeps overflowing. Resume from before it in bf16, or with a lower learning rate.",
        chains=True,
    ),
    "schedule": Kind("broken schedule", "Check the scheduler's total steps, and how often it is stepped."),
    "loss_multiple": Kind("loss multiple", "Check how the training loss is summed over batches and ranks."),
    "custom": Kind("your rule", "This is a rule of your own, from trainwatch.toml."),
    "zero_learning_rate": Kind(
        "zero learning rate", "Check the schedule: its total steps, its warm-up, and how often it is stepped."
    ),
    "memory_growth": Kind(
        "memory growth", "Find what grows from step to step, such as a tensor that is kept with its graph."
    ),
    "stagnation": Kind(
        "stagnation", "Check that the optimizer steps and holds the right parameters, and try to overfit one batch."
    ),
    "overfitting": Kind(
        "overfitting", "Keep the checkpoint with the best validation loss; stop early, or add data or regularisation."
    ),
    "behind_baseline": Kind("behind baseline", "Compare the two runs' settings, and stop this one if the gap grows."),
    "no_ending": Kind(
        "no ending",
        "Ask the scheduler or dmesg what became of it. Under `trainwatch-tui run`, its exit status would be known.",
    ),
    "stall": Kind("stall", "See whether the job is alive; `trainwatch-tui stacks PID` shows where it waits."),
    "slowdown": Kind(
        "slowdown", "Check the data loader, GPU throttling, and other jobs on this machine or its file system."
    ),
    "data_wait": Kind("slow loader", "Add loader workers, prepare the data ahead of time, or put it on a faster disk."),
    "straggler": Kind("straggler", "Check that rank's GPU, its CPU share and its data shard."),
    "overflow_skip": Kind("overflow skip", "Nothing, unless it becomes frequent: loss scaling skips such steps.", "·"),
    "odd_batch": Kind(
        "odd batch",
        "Read the batch. If it is junk, look for more like it in the data.",
        "·",
        traced=True,
        as_note="odd loss value",
    ),
    "plateau": Kind("plateau", "Lower the learning rate, or stop if the loss is good enough.", "·"),
    "restart": Kind("restart", "Nothing to do.", "↻"),
}
