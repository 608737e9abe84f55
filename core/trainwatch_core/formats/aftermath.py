"""What the lines around an error say: whether the job went on after it, or only shut down."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise, takewhile

from trainwatch_core.formats.crashes import CHAINED, SAMPLE_LABEL
from trainwatch_core.formats.margins import TRACEBACK
from trainwatch_core.formats.transcript import Transcript

_LINES_LOOKED_AT = 150  # above the error, below it, and at the end of the console
_NEXT_LINES = 3  # a script that handles an error says so at once
_LINES_OF_WORK = 3
_LAST_LINES = 40
_LINES_OF_A_START = 4

# What trackers, launchers, schedulers and the interpreter print as a job goes down, and the rest of a report.
_SHUTDOWN = re.compile(
    r"\b(?:wandb|comet \w{1,9}|neptune|clearml|mlflow|swanlab|srun|slurmstepd|nccl|torch\.distributed)\b"
    r"|shut(?:ting)? ?down|clean(?:ing|ed)? ?up|destroy|terminat|\babort|\bexit|\bclos(?:ing|ed)|\bkill"
    r"|\bstopp(?:ing|ed)|\breleas|\bfinaliz|\bflush|\bsync|\bupload|\bleaked|resource_tracker|warn(?:ing)?\b|epilog"
    r'|\bFile "|\bframe #\d|0x[\da-f]{6}|^\W*$',
    re.IGNORECASE,
)
_GOES_ON = re.compile(
    r"\b(?:retrying|will retry|retry \d|trying again|skipping|continuing|falling back|ignoring|recovered)\b",
    re.IGNORECASE,
)
_EVALUATES = re.compile(
    r"(?<![\w/.-])(?:eval|val|valid(?:at[a-z]+)?|evaluat[a-z]+|test(?:ing)?|scoring|decoding|inference"
    r"|generat(?:ing|ed|ion)|predict(?:ing|ions?)?|sampl(?:es?|ing))(?![a-z]|\.\w)",
    re.IGNORECASE,
)
_COUNT = re.compile(r"(?<![\w/.])(\d{1,9}) ?(?:/|of) ?(\d{1,9})(?![\w/.])")
_RESULT = re.compile(r"(?:loss|acc|accuracy|ppl|perplexity|score|f1|bleu)\W{1,4}\d+\.\d", re.IGNORECASE)
_NUMBER = re.compile(r"\d+")
_NEW_COMMAND = re.compile(r"[$#%>] (?:\w{1,40}=\S{0,200} ){0,9}(?:python[\d.]*|torchrun|accelerate|deepspeed|uv run) ")
_OUTERMOST_FRAME = re.compile(r"in (?:<module>|_run_module_as_main)$")
_OPENS_A_SAMPLE = re.compile(SAMPLE_LABEL + r"\b.{0,40}(?:[:\]]|---|===)\W{0,9}$|```\w{0,20}$", re.IGNORECASE)
_SAYS_IT_IS_DONE = re.compile(
    r"early[ _-]?stop(?:ping|ped)?\b(?![ _]?(?:counter|patience))(?!\W{0,3}[:=] ?(?:true|false|none))"
    r"|stopp(?:ing|ed) early|train_runtime"
    r"|training (?:is |has )?(?:complete|finished|done|ended|stopped)|(?:finished|done|stopping) training",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Aftermath:
    went_on: bool = False  # work or another try follows, or the script says that it carries on
    may_be_quoted: bool = False  # it stands under a sample's label
    reached_the_top: bool = False  # a traceback begins where it was caught, and this one begins with the script
    other_lines: int = 0  # those below it that are not the usual talk of a shutdown


def aftermath_of(transcript: Transcript, line: int) -> Aftermath:
    """`line` is the last one of the error."""
    above = [transcript.line(number) for number in range(max(0, line - _LINES_LOOKED_AT), line + 1)]
    numbers = range(line + 1, transcript.line_count)
    looked_at = sorted({*numbers[:_LINES_LOOKED_AT], *numbers[-_LINES_LOOKED_AT:]})
    below = [transcript.line(number) for number in looked_at]
    others = [text for text in below if not _SHUTDOWN.search(text)]

    start = _start_of_traceback(above)
    reached_the_top = start is not None and bool(_OUTERMOST_FRAME.search(above[start + 1].rstrip()))
    # What the script printed to introduce it: the line above a traceback, and whatever shares its first line.
    lead = above[-1:] if start is None else [*above[max(0, start - 1) : start], above[start].partition(TRACEBACK)[0]]
    remarks = below[:_NEXT_LINES] + ([] if reached_the_top else lead)
    opening = map(transcript.line, range(min(line, _LINES_LOOKED_AT)))
    return Aftermath(
        went_on=any(map(_GOES_ON.search, remarks)) or _shows_work(others, above) or _starts_again(others, opening),
        may_be_quoted=any(map(_OPENS_A_SAMPLE.search, above[-2:-1] if start is None else lead)),
        reached_the_top=reached_the_top,
        other_lines=len(others) * len(numbers) // max(1, len(below)),
    )


def says_it_is_done(transcript: Transcript) -> bool:
    """Whether its last lines tell of an end that the script chose, such as early stopping."""
    numbers = range(max(0, transcript.line_count - _LAST_LINES), transcript.line_count)
    for text in map(transcript.line, reversed(numbers)):
        if _SAYS_IT_IS_DONE.search(text):
            return True
        if _COUNT.search(text) and _RESULT.search(text) and not _EVALUATES.search(text):  # it was still training
            break
    return False


def _start_of_traceback(above: list[str]) -> int | None:
    """Of the one that the last of these lines ends, if it ends one."""
    is_exception = re.search(r"[A-Za-z](?:Error|Exception)\b", above[-1])
    starts = [place for place, text in enumerate(above[:-1]) if TRACEBACK in text]
    if not (is_exception and starts):
        return None
    # In a chain, the last traceback tells how far the error got, and only the first has an introduction.
    start = starts.pop()
    while starts and not _OUTERMOST_FRAME.search(above[start + 1].rstrip()):
        if not any(map(CHAINED.search, above[max(0, start - 2) : start])):
            break
        start = starts.pop()
    return start


def _shows_work(lines: list[str], above: list[str]) -> bool:
    # The bars that were open are drawn once more as the process ends.
    reached = {total: done for done, total in filter(None, map(_count_in, above))}
    counts = {text: count for text in lines if (count := _count_in(text))}
    leftovers = {text for text, (_, total) in counts.items() if reached.get(total, total) < total}
    evaluating = [text for text in lines if _EVALUATES.search(text) and text not in leftovers]
    advances = sum(before[1] == after[1] and before[0] < after[0] for before, after in pairwise(counts.values()))
    return (
        max(len(evaluating), advances) >= _LINES_OF_WORK
        or any(text in counts or _RESULT.search(text) for text in evaluating)
        or any(map(_NEW_COMMAND.search, lines))
    )


def _starts_again(lines: list[str], opening: Iterable[str]) -> bool:
    """Another try prints what the first one printed as it began."""
    if len(lines) < _LINES_OF_A_START:
        return False
    start_up = {_NUMBER.sub("", text) for text in takewhile(lambda text: TRACEBACK not in text, opening)}
    return len(start_up.intersection(_NUMBER.sub("", text) for text in lines)) >= _LINES_OF_A_START


def _count_in(text: str) -> tuple[int, int] | None:
    """How far something has come, and its total."""
    counts = [(int(done), int(total)) for done, total in _COUNT.findall(text)]
    return counts[-1] if counts else None
