"""Words and symbols that the screen and the printed report share."""

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import duration, number, printable
from trainwatch_core.compare.triage import last_active
from trainwatch_core.watch.alarms import Alarm
from trainwatch_core.watch.views import RunView

SYMBOLS = {"ok": "✔", "info": "·", "warning": "▲", "critical": "✖", "unsure": "?", "reading": "…", "waiting": "…"}

_STATES = {
    "live": ("● live", "ok"),
    "stalled": ("◌ stalled", "warning"),
    "finished": ("■ finished", "accent"),
    "stopped": ("■ stopped", "warning"),
    "crashed": ("✖ crashed", "critical"),
    "unknown": ("○ idle", "quiet"),
}
_KINDS = {"supervised": "supervised", "preference": "preference", "rl": "RL", "gan": "GAN"}


def verdict(level: str) -> str:
    return f"{SYMBOLS[level]} {level.upper()}"


def ink(level: str) -> str:
    """Green is only for a run that was understood."""
    return "quiet" if level in ("unsure", "reading", "waiting") else level


def state(run: RunView) -> tuple[str, str]:
    return _STATES[run.state]


def state_and_time(run: RunView, now: float) -> Cells:
    """With the time that is left, or how long ago it last wrote."""
    if run.seconds_left is not None:
        return [state(run), (f" {duration(run.seconds_left)} left", "quiet")]
    if run.state == "live" or (active := last_active(run)) is None:
        return [state(run)]
    largest_unit = duration(now - active).split()[0]
    return [state(run), (f" {largest_unit} ago", "quiet")]


def kind(run: RunView) -> str:
    return _KINDS[run.run_kind]


def progress(run: RunView) -> str:
    if run.step is None:
        return "no steps yet"
    return f"step {run.step:,}" + (f"/{run.total_steps:,}" if run.total_steps else "")


def alarm(raised: Alarm) -> str:
    return f"{verdict(raised.alert.severity)} {printable(raised.run)}\n{printable(raised.alert.message)}"


def rate(steps_a_second: float) -> str:
    return f"{number(steps_a_second)} it/s" if steps_a_second >= 1 else f"{number(1 / steps_a_second)} s/it"
