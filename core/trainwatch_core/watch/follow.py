"""The loop behind the dashboard and `check --follow`: read, judge, and fire the hooks."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from trainwatch_core.watch.alarms import Alarm, Alarms
from trainwatch_core.watch.hooks import Hooks
from trainwatch_core.watch.session import Session
from trainwatch_core.watch.views import Snapshot


@dataclass(frozen=True)
class Update:
    snapshot: Snapshot
    is_news: bool  # the snapshot is not that of the last update
    alarms: list[Alarm]
    hook_failures: list[str]


def follow(
    session: Session, alarms: Alarms, hooks: Hooks, wait: Callable[[float], object] = time.sleep
) -> Iterator[Update]:
    """Goes on for as long as it is asked for more."""
    shown = session.view()
    while True:
        has_more = session.advance()
        before, shown = shown, session.view()
        yield Update(shown, shown is not before, fire(shown, alarms, hooks), hooks.failures())
        if not has_more:
            wait(session.schedule.pause_seconds)


def fire(snapshot: Snapshot, alarms: Alarms, hooks: Hooks) -> list[Alarm]:
    raised = alarms.new_in(snapshot)
    for alarm in raised:
        hooks.fire(alarm)
    return raised
