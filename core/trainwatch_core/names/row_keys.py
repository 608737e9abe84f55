"""The keys of a row that are not metrics: its step, time, rank and so on."""

VALIDATION_PREFIX = "val/"

# Keys as `plain` spells them. Where a row has several step keys, the first here wins.
STEP_KEYS = (
    "step",
    "global_step",
    "globalstep",
    "trainer_global_step",
    "train_global_step",
    "current_steps",
    "train_step",
    "steps",
    "iteration",
    "iter",
    "iter_num",
    "itr",
    "it",
    "num_updates",
    "update",
    "time_total_timesteps",
    "total_timesteps",
    "timesteps",
    "batch",
    "batch_idx",
)
EPOCH_KEYS = ("epoch", "train_epoch", "ep")
TIME_KEYS = ("time", "timestamp", "wall_time", "walltime", "datetime", "date", "ts")
ELAPSED_KEYS = ("elapsed", "elapsed_time", "time_time_elapsed", "runtime")
TOTAL_KEYS = ("total_steps", "max_steps", "max_iters", "num_training_steps")
RANK_KEYS = ("rank", "global_rank")
MODE_KEYS = ("mode", "split", "phase", "stage")
STAGE_KEYS = ("phase", "stage", "task", "fold")
STAGE = "\0stage"  # in place of a metric's name: a number that changes when a stage given in words does
METRIC_NAME_KEYS = ("metric", "tag")
WORK_TIME_KEYS = ("compute_time", "step_time", "iter_time", "batch_time")
