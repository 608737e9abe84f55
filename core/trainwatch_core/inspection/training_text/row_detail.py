"""One row in detail: its faults and, where they are known, its tokens."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

from trainwatch_core.inspection.chat_template import TemplateError
from trainwatch_core.inspection.tables.chunks import Record
from trainwatch_core.inspection.tables.rows import Row
from trainwatch_core.inspection.tables.table import TableReport
from trainwatch_core.inspection.training_text.faults import FAULTS, faulty_rows
from trainwatch_core.inspection.training_text.labels import is_trained
from trainwatch_core.inspection.training_text.markup import StrayTokens
from trainwatch_core.inspection.training_text.sequences import SequenceMaker
from trainwatch_core.inspection.training_text.shapes import Shape, TokenColumns
from trainwatch_core.inspection.training_text.token_options import TokenOptions
from trainwatch_core.inspection.training_text.tokens import TextTokenizer, tokenizer_named
from trainwatch_core.inspection.training_text.turn_table import turns_of_record

EndToken = Literal["kept", "cut", "masked", "absent"]
_END_TOKEN_REACH = 2  # tokens from the reply's end: a template may put a line break before or after it
_LARGEST_ID = 2**32 - 1


@dataclass(frozen=True)
class RowTokens:
    side: str | None  # chosen | rejected
    ids: list[int]
    pieces: list[str] | None  # the text of each, if there is a tokenizer
    trained: list[bool]
    cut_at: int | None  # the first token that is cut off
    end_token: EndToken | None  # None without a tokenizer, or without a reply
    end_token_at: int | None


@dataclass(frozen=True)
class RowDetail:
    row: Row
    warnings: tuple[str, ...] = ()
    tokens: tuple[RowTokens, ...] = ()
    added_tokens: frozenset[str] = frozenset()  # those of the tokenizer, to tell them from words

    def to_json(self) -> dict[str, Any]:
        return {"warnings": self.warnings, "tokens": [vars(side) for side in self.tokens]}


def row_detail(report: TableReport, row: Row, options: TokenOptions) -> RowDetail:
    options.check_use_on(report)
    shape = report.shape
    if shape is None:
        return RowDetail(row)
    tokenizer = tokenizer_named(options.tokenizer) if options.tokenizer else None
    if shape.token_columns:
        warnings, tokens = _stored_tokens(shape.token_columns, row.record, tokenizer, options.max_tokens)
    else:
        warnings, tokens = [f"It has {fault}" for fault in _faults(shape, row.record, tokenizer)], []
        if tokenizer:
            doubts, tokens = _rendered_tokens(report.format, shape, row.record, tokenizer, options.max_tokens)
            warnings += doubts
    return RowDetail(row, tuple(warnings), tuple(tokens), frozenset(tokenizer.added_tokens if tokenizer else ()))


def _faults(shape: Shape, record: Record, tokenizer: TextTokenizer | None) -> list[str]:
    turns = turns_of_record(shape, record)
    found = faulty_rows(turns, 1, shape)
    stray = StrayTokens(shape, tokenizer.special_tokens if tokenizer else ())
    if shape.has_messages:  # in plain text, only the whole set tells whether they are meant
        stray.add(turns, 0)
    return [what for fault, what in FAULTS.items() if len(found.get(fault, ()))] + list(filter(None, [stray.in_words]))


def _rendered_tokens(
    file_format: str, shape: Shape, record: Record, tokenizer: TextTokenizer, max_tokens: int | None
) -> tuple[list[str], list[RowTokens]]:
    with ExitStack() as processes:
        maker = SequenceMaker(shape, file_format, tokenizer, processes)
        (sequences,) = maker.sequences([record])
    if isinstance(sequences, TemplateError):
        return [f"The chat template fails on it: {sequences.cause}"], []
    tokens = []
    for side, sequence in zip(("chosen", "rejected") if shape.pair else (None,), sequences, strict=True):
        ids = maker.ids(sequence)
        trained = [False] * len(ids)
        for start, end in sequence.trained:
            trained[start:end] = [True] * len(trained[start:end])
        tokens.append(_row_tokens(side, ids, trained, tokenizer, max_tokens))
    lacks_template = shape.needs_template and not maker.uses_template
    return ["The tokenizer has no chat template, so this is the bare text"] if lacks_template else [], tokens


def _stored_tokens(
    columns: TokenColumns, record: Record, tokenizer: TextTokenizer | None, max_tokens: int | None
) -> tuple[list[str], list[RowTokens]]:
    ids = record.get(columns.ids)
    if not ids or not isinstance(ids, list) or not all(type(each) is int and 0 <= each <= _LARGEST_ID for each in ids):
        return [f"Its {columns.ids} are no list of token ids"], []
    column = columns.mask or columns.attention
    mask = record.get(column) if column else [1] * len(ids)
    if not isinstance(mask, list) or len(mask) != len(ids):
        return [f"Its {columns.ids} and {column} differ in length"], []
    trained = [is_trained(column or "", value) for value in mask]
    return [], [_row_tokens(None, ids, trained, tokenizer, max_tokens)]


def _row_tokens(
    side: str | None, ids: list[int], trained: list[bool], tokenizer: TextTokenizer | None, max_tokens: int | None
) -> RowTokens:
    cut_at = max_tokens if max_tokens and len(ids) > max_tokens else None
    pieces = tokenizer.pieces(ids) if tokenizer else None
    if not tokenizer or not pieces or not any(trained):
        return RowTokens(side, ids, pieces, trained, cut_at, None, None)
    last = len(trained) - 1 - trained[::-1].index(True)
    nearby = [last, last - 1, *range(last + 1, last + 1 + _END_TOKEN_REACH)]
    closers = tokenizer.special_tokens + [tokenizer.end_token] * bool(tokenizer.end_token)
    candidates = (place for place in nearby if 0 <= place < len(ids) and (place >= last or trained[place]))
    place = next((place for place in candidates if pieces[place].strip() in closers), None)
    if place is None:
        return RowTokens(side, ids, pieces, trained, cut_at, "absent", None)
    end_token: EndToken = "cut" if cut_at and place >= cut_at else "kept" if trained[place] else "masked"
    return RowTokens(side, ids, pieces, trained, cut_at, end_token, place)
