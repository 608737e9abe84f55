"""Renders a short chat through a template, and reads off how it ends the assistant's turn."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trainwatch_core.inspection.chat_template import ChatTemplate, Conversation, RenderedChat, TemplateError

QUESTION, REPLY, FOLLOW_UP = "What is two plus two", "It is four", "And times three"
TURNS = (("user", QUESTION), ("assistant", REPLY), ("user", FOLLOW_UP))
TOOL = {
    "type": "function",
    "function": {
        "name": "add",
        "description": "Adds one to a number.",
        "parameters": {
            "type": "object",
            "properties": {"number": {"type": "integer", "description": "The number."}},
            "required": ["number"],
        },
    },
}
# How a special token is spelled: <|im_end|>, </s>, <end_of_turn>, [/INST], <｜end▁of▁sentence｜>.
MARKER = re.compile(r"<[^<>\s]{1,60}>|\[[^\[\]\s]{1,60}\]")


@dataclass(frozen=True)
class SampleChat:
    question: str  # the user's turn alone
    prompt: str  # the same, with add_generation_prompt
    answered: str  # with the assistant's reply
    continued: str  # with one more turn of the user's

    @property
    def has_its_text(self) -> bool:
        return QUESTION in self.prompt and REPLY in self.answered

    @property
    def endings(self) -> tuple[str, str]:
        """What follows the reply where the chat ends with it, and where the user speaks again."""
        return self.answered.rpartition(REPLY)[2], self.continued.rpartition(REPLY)[2].partition(FOLLOW_UP)[0]

    @property
    def closing(self) -> str:
        """What follows the reply either way."""
        return os.path.commonprefix(self.endings)  # noqa: RUF071 - of texts, not paths

    @property
    def missing_from_prompt(self) -> str:
        """What opens the assistant's turn in a whole chat, if asking for a prompt does not add it."""
        if self.prompt != self.question or not self.answered.startswith(self.prompt):
            return ""
        return self.answered.removeprefix(self.prompt).partition(REPLY)[0].strip()


def sample_chat(source: str, special_tokens: Mapping[str, str]) -> SampleChat:
    """In the first form that the template takes: plain text, text in parts, or with a tool. Raises TemplateError."""
    attempts: list[SampleChat | TemplateError] = []
    with ChatTemplate(source, special_tokens) as template:
        for in_parts, tools in ((False, None), (True, None), (False, [TOOL])):
            attempts.append(_attempt(template, in_parts, tools))
            if isinstance(attempts[-1], SampleChat) and attempts[-1].has_its_text:
                return attempts[-1]
    if isinstance(attempts[0], TemplateError):
        raise attempts[0]
    return attempts[0]


def _attempt(template: ChatTemplate, in_parts: bool, tools: list[Any] | None) -> SampleChat | TemplateError:
    messages = [
        {"role": role, "content": [{"type": "text", "text": text}] if in_parts else text} for role, text in TURNS
    ]
    steps = ((1, False), (1, True), (2, False), (3, True))
    results = template.render_all([Conversation(messages[:count], tools, prompts) for count, prompts in steps])
    failure = next((result for result in results if isinstance(result, TemplateError)), None)
    return failure or SampleChat(*(result.text for result in results if isinstance(result, RenderedChat)))
