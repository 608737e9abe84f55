"""Rows as the trainer sees them: one text for each, or two for a pair, with the stretches that are trained on."""

import json
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from trainwatch_core.inspection.chat_template import ChatTemplate, Conversation, RenderedChat, TemplateError
from trainwatch_core.inspection.tables.chunks import Record
from trainwatch_core.inspection.training_text.reply_spans import ReplyFinder, Span
from trainwatch_core.inspection.training_text.shapes import Shape
from trainwatch_core.inspection.training_text.tokens import TextTokenizer
from trainwatch_core.inspection.training_text.turns import SIDES, Turn


@dataclass(frozen=True)
class TrainingText:
    text: str
    trained: list[Span]  # in characters


@dataclass(frozen=True)
class TrainingSequence:
    text: str
    length: int  # in tokens
    trained: list[Span]  # in tokens


@dataclass(frozen=True)
class _Thread:
    """A row's turns from first to last. A pair has two such threads."""

    turns: list[Turn]
    replies: list[Turn]  # the last ones, which are trained on
    record: Record


class SequenceMaker:
    """`processes` ends those that render the templates."""

    def __init__(self, shape: Shape, file_format: str, tokenizer: TextTokenizer, processes: ExitStack) -> None:
        self._shape, self._tokenizer, self._processes = shape, tokenizer, processes
        self._fills_in_nulls = file_format.startswith(("Parquet", "Arrow"))
        self._templates: dict[str, tuple[ChatTemplate, ReplyFinder]] = {}
        self.uses_template = shape.needs_template and tokenizer.settings.template() is not None
        self.sides = 2 if shape.pair else 1
        # A template writes the start token itself.
        self._before, self._after = ([], []) if self.uses_template else (tokenizer.before_text, tokenizer.after_text)

    def sequences(self, records: Sequence[Record]) -> list[list[TrainingSequence] | TemplateError]:
        """For each row, its sides, or why the template cannot render it."""
        threads = [thread for record in records for thread in self._threads(record)]
        texts = self._rendered(threads) if self.uses_template else list(map(self._joined, threads))
        measured = iter(self._measured([text for text in texts if isinstance(text, TrainingText)]))
        rows: list[list[TrainingSequence] | TemplateError] = []
        for first in range(0, len(texts), self.sides):
            sides = texts[first : first + self.sides]
            sequences = [next(measured) for side in sides if isinstance(side, TrainingText)]
            rows.append(next((side for side in sides if isinstance(side, TemplateError)), sequences))
        return rows

    def ids(self, sequence: TrainingSequence) -> list[int]:
        return self._before + self._tokenizer.ids(sequence.text) + self._after

    def _threads(self, record: Record) -> list[_Thread]:
        example = self._shape.example(record)
        if self._shape.pair:
            return [_Thread(example.turns + side, _replies(side), record) for side in example[1:]]
        if self._shape.kind == "text":
            return [_Thread(example.turns, example.turns, record)]
        # Where the reply has a column of its own, those within the prompt are not trained on.
        last = [turn for turn in example.turns if turn.column == self._shape.columns[-1]]
        return [_Thread(example.turns, _replies(last) if self._shape.has_replies else [], record)]

    def _joined(self, thread: _Thread) -> TrainingText | TemplateError:
        """Trainers end plain text with the end token."""
        separator = "\n" if self._shape.needs_template else ""
        text, trained = "", []
        for turn in thread.turns:
            start = len(text := text + separator if text else "")
            text += turn.whole_text
            if any(turn is reply for reply in thread.replies):
                trained.append((start, len(text)))
        end_token = self._tokenizer.end_token
        if trained and trained[-1][1] == len(text) and not text.endswith(end_token) and not self._after:
            text += end_token
            trained[-1] = trained[-1][0], len(text)
        return TrainingText(text, trained)

    def _rendered(self, threads: list[_Thread]) -> list[TrainingText | TemplateError]:
        chats = list(map(self._conversation, threads))
        sources = [self._tokenizer.settings.template(with_tools=bool(chat.tools)) or "" for chat in chats]
        texts: dict[int, TrainingText | TemplateError] = {}
        for source in set(sources):
            template, finder = self._template(source)
            places = [place for place, its_source in enumerate(sources) if its_source == source]
            for place, result in zip(places, template.render_all([chats[place] for place in places]), strict=True):
                texts[place] = _with_replies(result, threads[place], finder)
        return [texts[place] for place in range(len(threads))]

    def _template(self, source: str) -> tuple[ChatTemplate, ReplyFinder]:
        if source not in self._templates:
            tokenizer = self._tokenizer
            template = self._processes.enter_context(ChatTemplate(source, tokenizer.settings.special_tokens))
            self._templates[source] = template, ReplyFinder(template, tokenizer.added_tokens, tokenizer.end_token)
        return self._templates[source]

    def _conversation(self, thread: _Thread) -> Conversation:
        messages = list(map(_message, thread.turns))
        tools, variables = (_parsed(thread.record.get(key)) for key in ("tools", "chat_template_kwargs"))
        if self._fills_in_nulls:
            messages, tools, variables = _without_nulls([messages, tools, variables])
        return Conversation(
            messages,
            tools if tools and isinstance(tools, list) else None,
            add_generation_prompt=not self._shape.has_replies,
            variables=variables if isinstance(variables, dict) else None,
        )

    def _measured(self, texts: list[TrainingText]) -> list[TrainingSequence]:
        asked = [(each.text, [*_edges(each), len(each.text)]) for each in texts]
        sequences = []
        for each, counts in zip(texts, self._tokenizer.counts_before(asked), strict=True):
            *edges, length = (len(self._before) + count for count in counts)
            if edges and edges[-1] == length:  # the end token that the tokenizer adds belongs to the reply
                edges[-1] += len(self._after)
            trained = [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end]
            sequences.append(TrainingSequence(each.text, length + len(self._after), trained))
        return sequences


def _replies(turns: list[Turn]) -> list[Turn]:
    return [turn for turn in turns if turn.is_reply]


def _with_replies(
    chat: RenderedChat | TemplateError, thread: _Thread, finder: ReplyFinder
) -> TrainingText | TemplateError:
    if isinstance(chat, TemplateError):
        return chat
    if not thread.replies:
        return TrainingText(chat.text, [])
    spans = list(chat.generated) or finder.spans(chat.text, thread.replies[-1].text.strip())
    if not spans and not thread.replies[-1].is_empty:
        return TemplateError("refusal", "it leaves the reply out")
    trains_on_all = len(thread.replies) == len(_replies(thread.turns))
    return TrainingText(chat.text, spans if trains_on_all else spans[-len(thread.replies) :])


def _edges(each: TrainingText) -> list[int]:
    """A space before a reply is part of the reply's first token."""
    return [edge for start, end in each.trained for edge in (start - each.text.endswith(" ", 0, start), end)]


def _message(turn: Turn) -> dict[str, Any]:
    """As written, if it has the form that templates take. Trainers convert ShareGPT and Alpaca to that form."""
    if turn.message and "role" in turn.message:
        return turn.message
    return {"role": SIDES.get(turn.role, turn.role), "content": turn.whole_text}


def _parsed(value: Any) -> Any:
    """Tools are often stored as JSON text, because their schemas differ."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
