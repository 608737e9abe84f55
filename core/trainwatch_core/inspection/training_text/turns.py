"""The turns of a conversation, from any of the usual ways to write one."""

import ast
import json
import math
import zlib
from typing import Any, NamedTuple

ROLE_KEYS = ("role", "from", "speaker")
TEXT_KEYS = ("content", "value", "text")
CALL_KEYS = ("tool_calls", "function_call")
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_USERS = ("user", "human", "prompter")
_ASSISTANTS = ("assistant", "gpt", "model", "bot", "chatbot", "chatgpt", "ai")
# What each known role does in the conversation.
SIDES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(_USERS, "user"),
    **dict.fromkeys((*_ASSISTANTS, "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "environment"), "tool"),
}
ALIASES = {"user": _USERS, "assistant": _ASSISTANTS}

_LONGEST_REPR = 1_000_000  # Python's parser takes many times the memory of its text


class Turn(NamedTuple):
    role: str  # as written, in lower case
    text: str
    column: str
    extras: str = ""  # tool calls, and parts that are not text
    reasoning: str = ""
    message: dict[str, Any] | None = None  # as written, where it is one of a conversation

    @property
    def is_reply(self) -> bool:
        return SIDES.get(self.role) == "assistant"

    @property
    def is_system(self) -> bool:
        return SIDES.get(self.role) == "system"

    @property
    def is_empty(self) -> bool:
        return not self.extras and not self.text.strip()

    @property
    def whole_text(self) -> str:
        return self.reasoning + self.text + self.extras


def turns_in(value: Any, column: str) -> list[Turn]:
    """Empty unless the value is a conversation. In a CSV cell, that is one spelled as JSON or as pandas does."""
    if isinstance(value, str) and value.startswith("[") and value[1:].lstrip().startswith("{"):
        try:
            is_python = value.startswith("[{'") and len(value) < _LONGEST_REPR
            value = ast.literal_eval(value) if is_python else json.loads(value, strict=False)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return []
    if isinstance(value, dict):
        value = _messages_of(value)
    if not isinstance(value, list):
        return []
    turns = [_turn(message, column) for message in value]
    return turns if any(turn.role for turn in turns) else []


def _messages_of(value: dict[str, Any]) -> list[Any]:
    """One message by itself, or a list for each key, as Hugging Face stores a sequence of dicts."""
    if not any(key in value for key in TEXT_KEYS):
        return []
    if all(isinstance(items, list) for items in value.values()):
        return [dict(zip(value, items, strict=True)) for items in zip(*value.values(), strict=False)]
    return [value]


def _turn(message: Any, column: str) -> Turn:
    if not isinstance(message, dict):
        return Turn("", "" if message is None else str(message), column)
    role, content = message.get("role"), message.get("content")
    if len(message) == 2 and type(role) is str and type(content) is str:  # nearly every message
        return Turn(role.strip().lower(), content, column, message=message)
    written, message = message, {key.lower(): value for key, value in message.items() if value is not None}
    if not any(key in message for key in (*TEXT_KEYS, *CALL_KEYS, "role")):
        return Turn("", "", column)
    text, extras = _content(_first(message, TEXT_KEYS))
    calls = _first(message, CALL_KEYS) or []
    extras += map(_call, calls if isinstance(calls, list) else [calls])
    role = str(_first(message, ROLE_KEYS)).strip().lower()
    return Turn(role, text, column, "\n".join(extras), str(_first(message, REASONING_KEYS)), written)


def _first(message: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((message[key] for key in keys if key in message), "")


def text_in(value: Any) -> str:
    """pandas writes a missing text as NaN."""
    return "" if isinstance(value, float) and math.isnan(value) else str(value)


def _content(content: Any) -> tuple[str, list[str]]:
    """Its text, and a word on each other part."""
    if not isinstance(content, list | dict):
        return text_in(content), []
    texts, others = [], []
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            texts.append(str(part or ""))
        elif isinstance(part.get("text"), str) or part.get("type") == "text":
            texts.append(part.get("text") or part.get("value") or "")
        elif part.get("type") in (None, "tool_use", "tool_result"):
            others.append(_spelled(part))
        else:
            others.append(_medium(part))
    return "\n".join(map(str, texts)), others


def _medium(part: dict[str, Any]) -> str:
    """An image, say. A checksum of what it holds or points to tells it from another."""
    contents = {key: value for key, value in part.items() if key != "type" and value is not None}
    checksum = f" {zlib.crc32(_spelled(contents).encode(errors='replace')):08x}" if contents else ""
    return f"[{part['type']}{checksum}]"


def _call(call: Any) -> str:
    function = call.get("function") or call if isinstance(call, dict) else None
    if not isinstance(function, dict) or not function.get("name"):
        return _spelled(call)
    return f"{function['name']}({_spelled(function.get('arguments') or '')})"


def _spelled(value: Any) -> str:
    if isinstance(value, dict):  # Parquet fills in the keys of every other row with nulls
        value = {key: item for key, item in value.items() if item is not None}
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
