"""Takes one printed line apart: its launcher prefix, progress bar and date, its numbers, and the text between them."""

import re
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

from trainwatch_core.formats.console.split_text import NESTED

Span = tuple[int, int]
BarKind = Literal["tqdm", "keras"]

HIDDEN = "~"  # takes the place of a clock or a path, whose digits are no figures
LONGEST_LINE = 1 << 14
_MOST_NUMBERS = 500
_MOST_BARE_NUMBERS = 50  # a long report has a colon, an equals sign or a bar for nearly each, and an answer has not
_GRAMMAR_WORDS_IN_A_SENTENCE = 2
_GRAMMAR_WORDS_IN_A_PARAGRAPH = 6

_GRAMMAR_WORD = re.compile(" (?:the|an?|is|are|was|be|has|have|of|to|and|that|this|which|we|you|he|she|they|so)(?= )")
_FROM_A_LOGGER = re.compile("INFO|WARNING|Warning")
_HOST = re.compile(
    r"(?:localhost|\d+(?:\.\d+){3}|[a-z][a-z-]*+[\d-]*+(?<![a-z])(?:\.[a-z][\w.-]*)?): ?(?= |\w+:? +\d|Trace)"
)
_LAUNCHER = re.compile(
    r"(?: *\d+: (?= *[^\s\d]))?(?:\(\w+ pid=\d+[^)]*\) ?)?(?:\[(?:rank ?(?P<rank>\d{1,9})|default\d+)\]:? ?)?",
    re.IGNORECASE | re.ASCII,
)
_FIGURES = r"(?:, (?P<figures>(?:[^\[\]]|\[[^\[\]]*\])*+))?(?P<close>\]|$)"
_TQDM = re.compile(
    r"(?<![\d.])(?:\d+%\|[^|]*\| *(?:(?P<done>\d+)/(?P<of>\d+)|[^\s|]+)|(?P<endless>\d+)[a-z]{2,8}(?= \[\d+:\d\d))"
    rf" \[[\d:][^,\[\]]*+(?:,[^,\[\]]*+)?{_FIGURES}",
    re.ASCII,
)
_RULED = re.compile(r"(?<!\d)\d+% [━╸─]+ (?P<done>\d+)/(?P<of>\d+).*", re.ASCII)  # Ultralytics
_KERAS = re.compile(r"(?<!\d)(?P<done>\d+)/(?P<of>\d+) (?:\[[=>.]+\]|━+|-(?= \d+s - ))", re.ASCII)
_DATE = re.compile(r"(?<!\d)(\d{4})[-/](\d\d)[-/](\d\d)[ T](\d\d):(\d\d):(\d\d(?:[.,]\d{1,9})?)(?!\d)", re.ASCII)
_CLOCK = r"(?:\d{4}[-/]\d\d[-/]\d\d[ T_]?|\d\d/\d\d(?:/\d{2,4})? |^[IWE]\d{4} )?(?<!\d)\d+:\d\d:\d\d(?:[.,]\d+)?"
_PATH = r"(?<![^\s'\"=(\[])(?:\.{0,2}/[A-Za-z_.][^\s'\",|]*|[\w./-]+\.(?:py|cc|[ch]pp|pth?|ckpt)\b(?::\d+)?)"
_CALLER = r"(?<=\| )[\w.]+:[\w<>]+:\d+(?= - )"  # a logger's `module:function:line`
_MINUTES, _VERSION = r"(?<=\s)\d\d:\d\d(?=\s|$)", r"(?<![\w.])\d+(?:\.\d+){2,}"
# Digits that follow are hidden too: a skeleton cannot say where in a run of digits a number begins.
_NO_FIGURES = re.compile(rf"(?:{_CLOCK}|{_PATH}|{_CALLER}|{_MINUTES}|{_VERSION})\d*", re.ASCII)
_NUMBER = re.compile(
    r"(?:(?<![\w.@])(?<![A-Za-z]-)|(?<=\.\.)|(?i:(?<=step)|(?<=iter)|(?<=epoch)|(?<=batch)|(?<=loss)(?=\d+\.\d)))"
    r"(?:[-+]?(?>(?:\d+(?:_\d{3}(?!\d))*(?:\.\d+)?|(?<!\.)\.\d+)(?:[eE][-+]?\d+)?)(?![dD]\b)"
    r"|[-+]?(?i:nan|inf(?:inity)?)\b(?! [a-z]+:))",
    re.ASCII,
)


@dataclass
class Line:
    """A slot is the place of a number in `spans`. Those of the prefix, the bar and the date come after the others."""

    body: str  # the text, with the prefix and the bar blanked out and any prose cut off
    texts: list[str] = field(default_factory=list)  # before each number, and after the last
    spans: list[Span] = field(default_factory=list)
    is_whole: list[bool] = field(default_factory=list)  # of each number: whether it is written as an integer
    bar: BarKind | None = None
    is_nested: bool = False
    is_prose: bool = False  # such as a model's answer
    rank: int | None = None
    done: int | None = None
    of: int | None = None
    date: tuple[int, ...] = ()  # year to second

    @property
    def shape(self) -> tuple[object, ...]:
        """What all the lines from one `print` call have in common."""
        texts = "\n".join(self.texts).replace(HIDDEN, "")
        return re.sub(r"[ \t]+", "", texts), self.bar, self.is_nested, self.rank, self.done, self.of, self.date

    def add_slot(self, span: Span) -> int | None:
        if span[0] < 0:
            return None
        self.spans.append(span)
        return len(self.spans) - 1


def without_prefix(text: str) -> tuple[str, int | None]:
    """A line without what torchrun, srun, pdsh or Ray put before it, and the rank if they say it."""
    prefix = _prefix(text)
    return text[prefix.end() :], int(prefix["rank"]) if prefix["rank"] else None


def _prefix(text: str) -> re.Match[str]:
    host = _HOST.match(text)
    prefix = _LAUNCHER.match(text, host.end() if host else 0)
    assert prefix  # it matches the empty string
    return prefix


def lines_in(text: str) -> list[Line]:
    """One line, or two where something was printed at the end of a progress bar."""
    text = text[:LONGEST_LINE]
    bar = _TQDM.search(text) if " [" in text else None
    if bar and (glued := text[bar.end() :]).strip(f" {NESTED}"):
        return [_taken_apart(text[: bar.end()], bar, 0, glued.startswith(NESTED)), _taken_apart(glued, None, bar.end())]
    bar = bar or _RULED.search(text) or _KERAS.search(text)
    return [_taken_apart(text, bar, 0, NESTED in text)]


def _taken_apart(text: str, bar: re.Match[str] | None, offset: int, is_nested: bool = False) -> Line:
    prefix = _prefix(text)
    body = _blanked(text.replace(NESTED, " "), 0, prefix.end(), " ")
    if bar:
        body = _without_bar(body, bar)
    grammar = list(islice(_GRAMMAR_WORD.finditer(body), _GRAMMAR_WORDS_IN_A_PARAGRAPH))
    if len(grammar) == _GRAMMAR_WORDS_IN_A_PARAGRAPH:  # cut at a divider, as a sample may follow a report's figures
        body = body[: max(0, *(body.rfind(divider, 0, grammar[0].start()) for divider in "|,\t"))]
    date = _DATE.search(body)
    line = Line(_NO_FIGURES.sub(lambda found: HIDDEN * len(found[0]), body))
    line.is_prose = len(grammar) >= _GRAMMAR_WORDS_IN_A_SENTENCE and not _FROM_A_LOGGER.search(text)
    _find_numbers(line)
    line.rank = line.add_slot(prefix.span("rank"))
    if bar:
        line.bar, line.is_nested = "keras" if bar.re is _KERAS else "tqdm", is_nested
        line.done = line.add_slot(bar.span("endless" if bar.groupdict().get("endless") else "done"))
        line.of = line.add_slot(bar.span("of"))
    if date:
        line.date = tuple(range(len(line.spans), len(line.spans) + _DATE.groups))
        line.spans += [date.span(group + 1) for group in range(_DATE.groups)]
    line.spans = [(start + offset, end + offset) for start, end in line.spans]
    return line


def _find_numbers(line: Line) -> None:
    position, most = 0, min(_MOST_NUMBERS, _MOST_BARE_NUMBERS + sum(map(line.body.count, ":=|")))
    for number in islice(_NUMBER.finditer(line.body), most):
        line.texts.append(line.body[position : number.start()])
        line.spans.append(number.span())
        line.is_whole.append(number[0].replace("_", "").isdigit())
        position = number.end()
    line.texts.append(line.body[position:])


def _without_bar(body: str, bar: re.Match[str]) -> str:
    """What is left is the description before the bar, and the figures inside its brackets."""
    start, end = bar.span()
    if figures := bar.groupdict().get("figures"):
        if not bar["close"]:  # a narrow terminal has cut the line short, perhaps in the middle of a number
            figures = figures.rpartition(",")[0]
        body = _blanked(body, bar.start("figures") + len(figures), end, " ")
        end = bar.start("figures")
    return _blanked(_blanked(body, start, end, " "), start, start + 1, "|")


def _blanked(text: str, start: int, end: int, filler: str) -> str:
    return text[:start] + filler * (end - start) + text[end:]
