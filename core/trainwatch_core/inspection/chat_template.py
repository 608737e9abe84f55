"""Renders chats as transformers' `apply_chat_template` does, with limits on time and size."""

import contextlib
import json
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from trainwatch_core.common.errors import TrainwatchError

MOST_SECONDS = 2  # of CPU, to compile the template or to render one chat
MOST_BYTES = 2_000_000_000
MOST_ADDED_CHARACTERS = 1_000_000  # beyond twice the text that it was given
_WORKER = Path(__file__).with_name("template_worker.py")
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class TemplateError(TrainwatchError):
    """A "refusal" is the template's own `raise_exception`, and a "fault" is a mistake in it."""

    def __init__(self, failure: Literal["refusal", "fault", "limit"], cause: str) -> None:
        super().__init__(f"the chat template fails: {cause}")
        self.failure, self.cause = failure, cause


@dataclass(frozen=True)
class Conversation:
    messages: Sequence[Mapping[str, Any]]
    tools: Sequence[Mapping[str, Any]] | None = None
    add_generation_prompt: bool = False
    variables: Mapping[str, Any] | None = None  # such as `enable_thinking` or `documents`


@dataclass(frozen=True)
class RenderedChat:
    text: str
    generated: tuple[tuple[int, int], ...]  # the start and end in `text` of each `{% generation %}` block


class ChatTemplate:
    """Use it in a `with`, from one thread: it keeps a process, which takes a tenth of a second to start.

    `special_tokens` are the template's `bos_token`, `eos_token` and so on. Raises TemplateError if it does not compile.
    """

    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        self._special_tokens = dict(special_tokens)
        limits = json.dumps([MOST_SECONDS, MOST_BYTES, MOST_ADDED_CHARACTERS])
        self._worker = subprocess.Popen(
            [sys.executable, "-P", _WORKER, limits],  # -P: our modules beside it must not shadow the library's
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        try:
            self._send(source)
            if failure := self._receive():
                raise TemplateError(**failure)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._worker.kill()
        with contextlib.suppress(BrokenPipeError), self._worker:  # closes its pipes, and waits for it
            pass

    def render_all(self, conversations: Sequence[Conversation]) -> list[RenderedChat | TemplateError]:
        """Give it some hundreds at a time. A chat that fails gets its error; running past a limit raises it."""
        self._send([self._variables(conversation) for conversation in conversations])
        results: list[RenderedChat | TemplateError] = []
        for _ in conversations:
            answer = self._receive()
            if answer.get("failure") == "limit":
                self.close()
                raise TemplateError(**answer)
            if "failure" in answer:
                results.append(TemplateError(**answer))
            else:
                results.append(RenderedChat(answer["text"], tuple(map(tuple, answer["generated"]))))
        return results

    def _variables(self, conversation: Conversation) -> dict[str, Any]:
        return {
            **self._special_tokens,
            "documents": None,
            **(conversation.variables or {}),
            "messages": [_as_templates_expect(message) for message in conversation.messages],
            "tools": conversation.tools,
            "add_generation_prompt": conversation.add_generation_prompt,
        }

    def _send(self, request: object) -> None:
        assert self._worker.stdin
        line = json.dumps(request, default=lambda value: f"<{type(value).__name__}>")  # an image's bytes, for one
        with contextlib.suppress(BrokenPipeError):  # the missing answer says why
            self._worker.stdin.write(line.encode() + b"\n")
            self._worker.stdin.flush()

    def _receive(self) -> dict[str, Any]:
        assert self._worker.stdout
        line = self._worker.stdout.readline()
        if line.endswith(b"\n"):
            return dict(json.loads(line))
        status = self._worker.wait()
        if status == -signal.SIGPROF:
            raise TemplateError("limit", f"it runs for over {MOST_SECONDS} seconds")
        raise TemplateError("limit", f"the process that renders it ended with status {status}")


def _as_templates_expect(message: Mapping[str, Any]) -> dict[str, Any]:
    """Without the nulls that a table fills in, and with its reasoning under both names that templates read."""
    fields = {key: value for key, value in message.items() if value is not None}
    for key in _REASONING_KEYS:
        if key in fields:
            return {"thinking": fields[key], **fields, "reasoning_content": fields[key]}
    return fields
