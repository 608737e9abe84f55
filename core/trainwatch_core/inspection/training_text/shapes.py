"""Which of the usual shapes a data set has, and one of its rows in that shape."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from trainwatch_core.inspection.training_text.turns import ALIASES, SIDES, Turn, text_in, turns_in

Kind = Literal["chat", "instruction", "preference", "text", "tokenized"]
SAMPLE_ROWS = 200

_SYSTEMS = ("system", "system_prompt", "system_message")
_PROMPTS = ("prompt", "instruction", "question", "query", "problem", "input", "inputs")
_CONTEXTS = ("input", "context")
_REPLIES = ("completion", "output", "response", "reply", "solution", "answer", "target", "targets")
_CHOSEN = ("chosen", "chosen_messages", "chosen_response", "response_chosen", "preferred_output")
_REJECTED = ("rejected", "rejected_messages", "rejected_response", "response_rejected", "non_preferred_output")
_CONVERSATIONS = ("messages", "conversations", "conversation")
_TEXTS = ("text", "content", "document")
_MASKS = ("labels", "assistant_masks", "completion_mask", "loss_mask")
_SHAREGPT_ROLES = {"human", "gpt"}


class Example(NamedTuple):
    turns: list[Turn]  # of a preference pair, those that both sides share
    chosen: list[Turn]
    rejected: list[Turn]

    @property
    def every_turn(self) -> list[Turn]:
        return self.turns + self.chosen + self.rejected

    @property
    def prompt(self) -> str:
        """What was asked before the first reply. Many rows share a system prompt, so that is left out."""
        asked = []
        for turn in self.turns:
            if turn.is_reply:
                break
            asked += [] if turn.is_system else [turn.text.strip()]
        return "\n".join(filter(None, asked))


class TokenColumns(NamedTuple):
    ids: str
    mask: str | None  # which tokens are trained on: `labels`, or one of ones and zeros
    attention: str | None


@dataclass(frozen=True)
class Shape:
    kind: Kind
    sources: tuple[tuple[str, str], ...]  # columns in their order of speaking, each with the role of its plain text
    pair: tuple[str, str] | None = None  # the columns of chosen and rejected
    has_replies: bool = True  # prompts for reinforcement learning have none
    roles: frozenset[str] = frozenset(SIDES)
    has_messages: bool = False  # and not only columns of plain text
    token_columns: TokenColumns | None = None  # in place of `sources`

    @property
    def needs_template(self) -> bool:
        """Trainers take text, and a `prompt` with its `completion` or its `chosen` and `rejected`, as they stand."""
        names = {column.strip().lower() for column in self.columns}
        return self.has_messages or (self.kind == "instruction" and names != {"prompt", "completion"})

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return (*(column for column, _ in self.sources), *(self.pair or ()))

    def example(self, record: dict[str, Any]) -> Example:
        turns = [turn for column, role in self.sources for turn in _turns(record.get(column), column, role)]
        if self.pair is None:
            return Example(turns, [], [])
        chosen, rejected = (_turns(record.get(column), column, "assistant") for column in self.pair)
        shared = 0
        while shared < min(len(chosen), len(rejected)) - 1 and chosen[shared][:2] == rejected[shared][:2]:
            shared += 1
        # Both sides often repeat the prompt that also has a column of its own.
        spoken = chosen[:shared]
        before = [turn for turn in turns if turn.text not in {other.text for other in spoken}]
        return Example(before + spoken, chosen[shared:], rejected[shared:])


def _turns(value: Any, column: str, role: str) -> list[Turn]:
    if role != "text" and (turns := turns_in(value, column)):
        return turns
    if value is None or value == [] or not role:
        return []
    turn = Turn(role, text_in(value), column)
    return [] if turn.is_empty and role in ("system", "user") else [turn]


def shape_of(records: Sequence[dict[str, Any]]) -> Shape | None:
    """Judged on a file's first rows."""
    if tokenized := _tokenized(records):
        return tokenized
    columns = _Columns(records)
    shape = _preference(columns) or _chat(columns) or _instruction(columns) or _plain_text(columns)
    if shape is None:
        return None
    used = Counter(turn.role for record in records for turn in shape.example(record).every_turn)
    has_messages = shape.kind != "text" and any(column in columns.conversations for column in shape.columns)
    return replace(shape, roles=_accepted_roles(used), has_messages=has_messages)


def prompts_only(records: Sequence[dict[str, Any]]) -> Shape | None:
    """An evaluation set may keep its answers to itself."""
    prompt = _Columns(records).named(_PROMPTS)
    return Shape("instruction", ((prompt, "user"),), has_replies=False) if prompt else None


def _accepted_roles(used: Counter[str]) -> frozenset[str]:
    """A file may call its assistant "gpt" or "model" throughout. A chat template would fail on a stray one."""
    usual = {max(names, key=lambda name: used[name]) for names in ALIASES.values()}
    aliases = {name for names in ALIASES.values() for name in names[1:]}
    return frozenset(SIDES.keys() - aliases | usual | (_SHAREGPT_ROLES if usual & _SHAREGPT_ROLES else set()))


class _Columns:
    def __init__(self, records: Sequence[dict[str, Any]]) -> None:
        self.conversations: list[str] = []
        self._by_name: dict[str, str] = {}  # those of text or conversations, by their plain names
        self._scalars: dict[str, str] = {}
        for key in dict.fromkeys(key for record in records for key in record):
            values = [record[key] for record in records if record.get(key) is not None]
            name = key.strip().lower().replace(" ", "_")
            if values and 2 * sum(bool(turns_in(value, key)) for value in values) >= len(values):
                self.conversations.append(key)
            is_text = 2 * sum(isinstance(value, str) for value in values) > len(values)
            lacks_every_reply = name in ("output", "response") and not any(map(text_in, values))
            if key in self.conversations or is_text or lacks_every_reply:
                self._by_name.setdefault(name, key)
            elif not any(isinstance(value, list | dict | bytes) for value in values):
                self._scalars.setdefault(name, key)

    def named(self, names: Iterable[str], besides: str | None = None) -> str | None:
        return next((key for name in names if (key := self._by_name.get(name)) and key != besides), None)

    def reply(self) -> str | None:
        """An answer may be a number."""
        return self.named(_REPLIES) or self._scalars.get("answer") or self._scalars.get("completion")


def _sources(*sources: tuple[str | None, str]) -> tuple[tuple[str, str], ...]:
    return tuple((column, role) for column, role in sources if column)


def _preference(columns: _Columns) -> Shape | None:
    chosen, rejected = columns.named(_CHOSEN), columns.named(_REJECTED)
    if not chosen or not rejected:
        return None
    prompt = columns.named((*_PROMPTS, *_CONVERSATIONS))
    context = columns.named(_CONTEXTS, besides=prompt)
    sources = _sources((columns.named(_SYSTEMS), "system"), (prompt, "user"), (context, "user"))
    return Shape("preference", sources, (chosen, rejected))


def _chat(columns: _Columns) -> Shape | None:
    if not columns.conversations:
        return None
    system = columns.named(_SYSTEMS), "system"
    if (whole := columns.named(_CONVERSATIONS)) in columns.conversations:
        return Shape("chat", _sources(system, (whole, "")))
    if (prompt := columns.named(_PROMPTS)) in columns.conversations:
        reply = columns.named(("completion", "output", "response"))
        return Shape("chat", _sources(system, (prompt, ""), (reply, "assistant")), has_replies=reply is not None)
    if columns.reply() in columns.conversations:
        return None
    return Shape("chat", _sources(system, (columns.conversations[0], "")))


def _instruction(columns: _Columns) -> Shape | None:
    prompt, reply = columns.named(_PROMPTS), columns.reply()
    if not prompt or not reply:
        return None
    context = columns.named(_CONTEXTS, besides=prompt)
    spoken = (columns.named(_SYSTEMS), "system"), (prompt, "user"), (context, "user"), (reply, "assistant")
    return Shape("instruction", _sources(*spoken))


def _plain_text(columns: _Columns) -> Shape | None:
    text = columns.named(_TEXTS)
    return Shape("text", ((text, "text"),), has_replies=False) if text else None


def _tokenized(records: Sequence[dict[str, Any]]) -> Shape | None:
    """A trainer that finds `input_ids` ignores any text beside them."""

    def holds_numbers(column: str) -> bool:
        values = [record[column] for record in records if record.get(column)]
        return bool(values) and all(isinstance(value, list) and isinstance(value[0], int) for value in values)

    if not holds_numbers("input_ids"):
        return None
    attention = "attention_mask" if holds_numbers("attention_mask") else None
    columns = TokenColumns("input_ids", next(filter(holds_numbers, _MASKS), None), attention)
    return Shape("tokenized", (), token_columns=columns)
