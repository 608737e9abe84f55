"""The process that renders a chat template. It is run as a script, and imports nothing of ours.

Jinja's sandbox keeps a stranger's template from our files, but not from looping or from filling the memory. So the
operating system limits both. The first line on stdin is the template, and each later one a list of chats. Every
template or chat is answered with one line.
"""

import contextlib
import json
import resource
import signal
import sys
from collections.abc import Callable
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

_output: list[str] = []  # of the chat that is being rendered
_generated: list[tuple[int, int]] = []


class Refusal(Exception):
    """The template's own `raise_exception`."""


class GenerationTag(Extension):
    """`{% generation %}…{% endgeneration %}` marks the text that a model is trained to write."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_mark"), [], [], body).set_lineno(line)

    def _mark(self, caller: Callable[[], str]) -> str:
        text, start = caller(), sum(map(len, _output))
        _generated.append((start, start + len(text)))
        return text


def _refuse(message: object) -> NoReturn:
    raise Refusal(message)


def _to_json(
    value: object, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _compile(source: str) -> Template:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, loopcontrols]
    )
    sandbox.filters["tojson"] = _to_json
    sandbox.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
    return sandbox.from_string(source)


def _render(template: Template, variables: dict[str, Any], room: int) -> dict[str, object]:
    _output.clear()
    _generated.clear()
    for piece in template.generate(variables):
        _output.append(piece)
        room -= len(piece)
        if room < 0:
            raise MemoryError
    return {"text": "".join(_output), "generated": _generated}


def _failure(error: Exception) -> dict[str, object]:
    if isinstance(error, MemoryError):
        return {"failure": "limit", "cause": "it writes or holds far more text than any chat needs"}
    line = f"line {error.lineno}: " if hasattr(error, "lineno") else ""
    return {"failure": "refusal" if isinstance(error, Refusal) else "fault", "cause": f"{line}{error}"[:300]}


def serve(seconds: float, most_bytes: int, most_added_characters: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with contextlib.suppress(ValueError, OSError):  # macOS has no such limit, and a job's own may be lower
        resource.setrlimit(resource.RLIMIT_AS, (most_bytes, most_bytes))
    source = json.loads(sys.stdin.readline())
    signal.setitimer(signal.ITIMER_PROF, seconds)  # counts CPU time, and its signal ends the process even inside C
    try:
        template = _compile(source)
    except Exception as error:  # a template fails in any way at all
        print(json.dumps(_failure(error)), flush=True)
        return
    print("{}", flush=True)
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, 0)
        for variables in json.loads(line):
            signal.setitimer(signal.ITIMER_PROF, seconds)
            try:
                answer = _render(template, variables, 2 * len(line) + most_added_characters)
            except Exception as error:
                answer = _failure(error)
            print(json.dumps(answer))
        sys.stdout.flush()


if __name__ == "__main__":
    serve(*json.loads(sys.argv[1]))
