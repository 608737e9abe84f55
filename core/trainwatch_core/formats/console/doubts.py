"""Says what was guessed or left unread in a console, and how to settle it."""

from collections.abc import Iterator

from trainwatch_core.formats.console.reader import ConsoleReader

_FEWEST_TO_MENTION = 5
_SHARE_TO_MENTION = 0.1
_FEWEST_WITHOUT_A_LOSS = 50
_FEWEST_WIPES = 2


def doubts_of(reader: ConsoleReader) -> Iterator[str]:
    yield from _of_the_step(reader)
    yield from _of_unread_lines(reader)
    if len(reader.bars.wipes) >= _FEWEST_WIPES:
        yield (
            "the progress bar has made way for reports that are not in this file yet; "
            "if the job buffers its output, run it with PYTHONUNBUFFERED=1"
        )
    if reader.bars.has_estimated:
        yield "reports came late, so their steps are estimates; run the job with PYTHONUNBUFFERED=1"


def _of_the_step(reader: ConsoleReader) -> Iterator[str]:
    axis, guessed = reader.timeline.axis, reader.guesser.guessed
    if guessed:
        yield f"the step is a guess: the number called {guessed!r} counts up; --step-key names it"
    elif guessed is not None:
        yield "the step is a guess: a number without a name counts up; --pattern can name it"
    if axis.lead is None and axis.fallback.counts_reports:
        yield "no step was found, so reports are counted; --step-key or --pattern names one"
    if axis.lead and axis.lead.has_guessed_epochs:
        yield "the step went back, and a new epoch was assumed; --pattern takes it as printed"
    if _are_many(off_axis := reader.output.lines_off_axis, reader):
        yield (
            f"{off_axis:,} lines with a loss count in another way, and were put where training stood; "
            "--step-key or --pattern chooses between them"
        )


def _of_unread_lines(reader: ConsoleReader) -> Iterator[str]:
    recurring = {layout: count for layout, count in reader.unread.items() if count >= _FEWEST_TO_MENTION}
    of_a_loss = sum(count for layout, count in recurring.items() if layout.mentions_loss)
    others = sum(recurring.values())
    if _are_many(of_a_loss, reader):
        yield f"{of_a_loss:,} lines that mention a loss were not read; --pattern reads them"
    elif others >= max(_FEWEST_WITHOUT_A_LOSS, reader.output.lines_read):
        yield f"{others:,} lines of numbers were not read; --pattern reads them"


def _are_many(lines: int, reader: ConsoleReader) -> bool:
    return lines >= max(_FEWEST_TO_MENTION, _SHARE_TO_MENTION * reader.output.lines_read)
