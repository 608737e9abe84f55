"""Tells what this program wrote. Found beside a job's logs, it would pass for a later job, or for a crash it quotes."""

import re

_EXPORT_HEADER = b'"run","step","time","metric","value"\n'
_BRIEF_OPENING = r"[A-Z]+: [\d,]+ runs?, "
_REPORT_OPENINGS = (
    r'\{\n  "schema": \d+,',  # --json
    r"\S.*  \w+ · (?:.* · )?(?:step \d|no steps yet)",  # `check` of one run
    r" *run +verdict +state\b",  # and of several
    r"[\d,]+ (?:of [\d,]+ )?(?:\w+ )?runs?\b.* by\b|Needs attention\n",  # `compare`
    _BRIEF_OPENING,
)
_FOLLOWED_LINES = r"(?:(?:WARNING|CRITICAL|trainwatch-tui:) .*\n)*"  # `check --follow` prints these before its report
_REPORT = re.compile(f"{_FOLLOWED_LINES}(?:{'|'.join(_REPORT_OPENINGS)})".encode())
_BRIEF = re.compile(f"{_FOLLOWED_LINES}{_BRIEF_OPENING}(?:.*\n)+Left out: .*\n?".encode())


def is_export(head: bytes) -> bool:
    """The quotes tell it from a tidy table of someone's own."""
    return head.startswith(_EXPORT_HEADER)


def opens_with_a_report(head: bytes) -> bool:
    return _REPORT.match(head) is not None


def is_only_a_brief(head: bytes) -> bool:
    """What `check --brief` prints has steps and losses in prose, so it would even pass for a job with metrics."""
    return _BRIEF.fullmatch(head) is not None
