"""What the learning rate's schedule is doing, and what the settings asked of it."""

import numpy as np

from trainwatch_core import names
from trainwatch_core.stability.describe.attempt import Attempt

RATE_RISE = 1.5  # the factor by which a learning rate must grow for that to count
_SAME_HEIGHT = 1.05
_THINNED_TO = 4096


def is_warming_up(attempt: Attempt, key: int) -> bool:
    rates = attempt.logged(attempt.roles.lr).before(key, 16)
    return len(rates) > 1 and bool(rates[-1] > rates[0])


def rate_comeback(attempt: Attempt, key: int) -> tuple[float, float] | None:
    """From and to which rate a schedule has lately climbed back, to a height that it had before."""
    logged = attempt.logged(attempt.roles.lr)
    rates = logged.values[: logged.count_before(key + 1)]
    rates = rates[:: -1 - len(rates) // _THINNED_TO][::-1]
    if len(rates) < 4:
        return None
    trough = len(rates) // 3 + int(np.argmin(rates[len(rates) // 3 :]))
    low, high = float(rates[trough]), float(rates[trough:].max())
    return (low, high) if RATE_RISE * low < high <= _SAME_HEIGHT * rates[:trough].max() else None


def single_decay(attempt: Attempt) -> str | None:
    """The name of the schedule, if the settings ask for one that falls once, over the whole run."""
    said = {key: set(names.words(key)) for key in attempt.config}
    cycles = [attempt.config[key] for key, words in said.items() if words & {"cycles", "restarts"}]
    if any(isinstance(count, int | float) and count > 1 for count in cycles):
        return None
    schedules = (
        attempt.config[key] for key, words in said.items() if words & {"scheduler", "schedule"} and "lr" in words
    )
    return next((str(name) for name in schedules if str(name).lower() in ("cosine", "linear")), None)
