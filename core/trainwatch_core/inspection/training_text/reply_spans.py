"""Where the assistant's replies stand in a rendered chat, for a template that does not mark them itself.

A few short chats show what the template writes before a reply and after it.
"""

import os
import re
from collections.abc import Collection
from typing import Any, NamedTuple, Self

from trainwatch_core.inspection.chat_template import ChatTemplate, Conversation, RenderedChat

Span = tuple[int, int]
# Words that no template has of its own.
_ASKED, _ANSWERED, _ASKED_AGAIN, _ANSWERED_AGAIN = "Qone", "Aone", "Qtwo", "Atwo"
_TOOL, _ARGUMENT, _RESULT = "Tone", "Cone", "Rone"
_CALL = {"id": "a1b2c3d4e", "type": "function", "function": {"name": _TOOL, "arguments": {"key": _ARGUMENT}}}
_HALF_A_TAG = re.compile(r"[<\[][^>\]]*$")


class _ShortChats(NamedTuple):
    """As the template renders them; empty where it refuses."""

    question: str
    prompted: str  # the same, ready for a reply
    two_rounds: str
    call: str
    call_and_reply: str

    @classmethod
    def through(cls, template: ChatTemplate) -> Self:
        asked, answered = _said("user", _ASKED), _said("assistant", _ANSWERED)
        call = {**_said("assistant", ""), "tool_calls": [_CALL]}
        result = {**_said("tool", _RESULT), "name": _TOOL, "tool_call_id": _CALL["id"]}
        chats = [
            Conversation([asked]),
            Conversation([asked], add_generation_prompt=True),
            Conversation([asked, answered, _said("user", _ASKED_AGAIN), _said("assistant", _ANSWERED_AGAIN)]),
            Conversation([asked, call]),
            Conversation([asked, call, result, answered]),
        ]
        return cls(*(each.text if isinstance(each, RenderedChat) else "" for each in template.render_all(chats)))

    def reply_openings(self) -> list[str]:
        before_reply = _common_start(_between(self.two_rounds, _ASKED, _ANSWERED), _between(self.prompted, _ASKED))
        opening = before_reply.removeprefix(_common_start(before_reply, _between(self.question, _ASKED)))
        opening = opening if opening.strip() else before_reply  # [/INST] ends the question and opens the reply
        after_result = _between(self.call_and_reply, _RESULT, _ANSWERED)
        return [opening] if opening in after_result else [opening, after_result]

    def end_tokens(self, added_tokens: Collection[str]) -> set[str]:
        after_last = _between(self.two_rounds, _ANSWERED_AGAIN).lstrip()
        if not after_last.startswith(tuple(added_tokens)):
            return set()  # any token after an earlier reply then belongs to the next turn
        after_earlier = _between(self.two_rounds, _ANSWERED).lstrip()
        after_call = _between(self.call, _ARGUMENT).rstrip()
        return {
            token
            for token in added_tokens
            if after_last.startswith(token) or after_earlier.startswith(token) or after_call.endswith(token)
        }

    def other_openings(self) -> list[str]:
        """Of a question and of a tool's result."""
        before_result = _between(self.call_and_reply, _ARGUMENT, _RESULT)
        before_result = before_result.removeprefix(_common_start(before_result, _between(self.call, _ARGUMENT)))
        before_question = _between(self.two_rounds, _ANSWERED, _ASKED_AGAIN)
        return [before_question.lstrip(), before_result.partition(_TOOL)[0].lstrip()]


class ReplyFinder:
    def __init__(self, template: ChatTemplate, added_tokens: Collection[str], end_token: str) -> None:
        chats = _ShortChats.through(template)
        self._opening = re.compile(_any_of(chats.reply_openings()))
        end_tokens = _any_of({*chats.end_tokens(added_tokens), end_token})
        self._ending = re.compile(f"{end_tokens}|(?={_any_of(chats.other_openings())})")

    def spans(self, text: str, last_reply: str) -> list[Span]:
        """Each with its end token. If the template gave no clue, at least the last reply is found by its words."""
        spans: list[Span] = []
        while opening := self._opening.search(text, spans[-1][1] if spans else 0):
            spans.append(self._span_from(text, opening.end()))
        if not spans and last_reply and last_reply in text:
            spans.append(self._span_from(text, text.rindex(last_reply)))
        return [(start, end) for start, end in spans if start < end]

    def _span_from(self, text: str, start: int) -> Span:
        ending = self._ending.search(text, start)
        return start, ending.end() if ending else len(text)


def _said(role: str, content: str) -> dict[str, Any]:
    return {"role": role, "content": content}


def _between(text: str, start: str, end: str | None = None) -> str:
    rest = text.partition(start)[2]
    return rest if end is None else rest.partition(end)[0] if end in rest else ""


def _common_start(one: str, other: str) -> str:
    return _HALF_A_TAG.sub("", os.path.commonprefix([one, other]))  # noqa: RUF071


def _any_of(texts: Collection[str]) -> str:
    """A pattern, which never matches if all are blank."""
    longest_first = sorted(filter(str.strip, texts), key=len, reverse=True)
    return "|".join(map(re.escape, longest_first)) or "(?!)"
