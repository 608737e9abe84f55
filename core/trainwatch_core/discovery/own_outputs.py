"""Tells what this program wrote. Found beside a job's logs, it would pass for a later job, or for a crash it quotes."""

import re

_EXPORT_HEADER = b'"run","step","time","metric","value"\n'
_REPORT_OPENINGS = (
    r'\{\n  "schema": \d+,',  # --json
    r"\S.*  \w+ · (?:.* · )?(?:step \d|no steps yet)",  # `check` of one run
    r" *run +verdict +state\b",  # and of several
    r"[\d,]+ (?:of [\d,]+ )?(?:\w+ )?runs?\b.* by\b|Needs attention\n",  # `compare`
    r"(?:OK|UNSURE|WARNING|CRITICAL|WAITING|READING): [\d,]+ runs?\b",  # `check --brief`
)
_FOLLOWED_LINES = r"(?:(?:WARNING|CRITICAL|trainwatch-tui:) .*\n)*"  # `check --follow` prints these before its report
_REPORT = re.compile(f"{_FOLLOWED_LINES}(?:{'|'.join(_REPORT_OPENINGS)})".encode())


def is_export(head: bytes) -> bool:
    """The quotes tell it from a tidy table of someone's own."""
    return head.startswith(_EXPORT_HEADER)


def opens_with_a_report(head: bytes) -> bool:
    return _REPORT.match(head) is not None
