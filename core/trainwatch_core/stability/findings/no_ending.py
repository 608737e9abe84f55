"""A job that is gone, though it had not finished and named no error. Nobody knows why, so it is not called a crash."""

from datetime import datetime

from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_VANISHED = Wording("The process vanished after {began}{of_total}, and did not say why.")
_FELL_SILENT = Wording(
    "The log has no ending, and nothing since {began}{of_total}, on {date}. The job was killed, or it hangs."
)


def vanished(key: int, total: int | None) -> Finding:
    return Finding("no_ending", None, Span(key, key), _VANISHED.of(of_total=_of(total)))


def fell_silent(key: int, total: int | None, since: float) -> Finding:
    date = f"{datetime.fromtimestamp(since).astimezone():%Y-%m-%d at %H:%M}"
    return Finding("no_ending", None, Span(key, key), _FELL_SILENT.of(of_total=_of(total), date=date), is_old=True)


def _of(total: int | None) -> str:
    return f" of {total:,}" if total else ""
