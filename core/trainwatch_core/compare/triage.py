"""What to look at first among many runs: those that need attention, and then those that are running."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainwatch_core.stability.alerts import RANK_OF, Health
from trainwatch_core.watch.views import RunView

_RECENT_SECONDS = 120
_DAY_SECONDS = 86_400
_EARLIEST_DATE = 1e9  # a clock below this counts from the start of the run


@dataclass(frozen=True)
class Triage:
    in_need: list[RunView]  # the gravest first
    running: list[RunView]
    others: list[RunView]

    @property
    def runs(self) -> list[RunView]:
        return [*self.in_need, *self.running, *self.others]

    @property
    def health(self) -> Health:
        """A run that was cut short has no alert, but is not OK."""
        if not self.in_need:
            return "ok"
        return "critical" if self.in_need[0].health == "critical" else "warning"

    @property
    def counts(self) -> str:
        """As in "2 need attention, 1 running, 6 finished"."""
        finished = sum(run.state == "finished" for run in self.others)
        counts = {
            "needs attention" if len(self.in_need) == 1 else "need attention": len(self.in_need),
            "running": len(self.running),
            "finished": finished,
            "idle": len(self.others) - finished,
        }
        return ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)


def triage(runs: Sequence[RunView], now: float) -> Triage:
    """Other things being equal, the run that wrote last comes first. Running ones keep their order, as all write."""
    in_need, running, others = [], [], []
    for run in runs:
        if cause_of(run, now):
            in_need.append(run)
        elif is_running(run, now):
            running.append(run)
        else:
            others.append(run)

    def recency(run: RunView) -> float:
        return -now if is_running(run, now) else -(last_active(run) or 0)

    in_need.sort(key=lambda run: (-RANK_OF[run.health], run.state == "finished", recency(run)))
    return Triage(in_need, running, sorted(others, key=recency))


def last_active(run: RunView) -> float | None:
    """A log that was copied is newer than its run. Its own dates may be in another time zone, hence the day."""
    if run.clock and run.last_write and not run.has_grown:
        is_copy = _EARLIEST_DATE < run.clock.high < run.last_write - _DAY_SECONDS
        return run.clock.high if is_copy else run.last_write
    return run.last_write


def is_running(run: RunView, now: float) -> bool:
    """A log that is read only once is never seen to grow, so a recent write has to do."""
    active = last_active(run)
    is_recent = active is not None and now - active <= max(_RECENT_SECONDS, run.grace)
    return run.state == "live" or (run.state == "unknown" and is_recent)


def cause_of(run: RunView, now: float) -> str:
    """Why a run needs attention, in a line. Empty if it needs none."""
    if alert := run.banner_alert:
        return alert.error if run.state == "crashed" and alert.error else alert.summary
    if run.loading:
        return ""
    where = "before the first step" if run.step is None else f"at step {run.step:,}"
    where += f" of {run.total_steps:,}" if run.total_steps and run.step is not None else ""
    if run.state == "stopped":
        return f"Stopped {where}: {run.stop_reason}." if run.stop_reason else f"Stopped {where}."
    is_unfinished = run.total_steps is not None and (run.step or 0) + 1 < run.total_steps
    if run.state == "unknown" and is_unfinished and not is_running(run, now):
        return f"Went silent {where}."
    return ""
