"""The part of a diff that is about configs, tokens and the chat template."""

import json
import os

from trainwatch_core.charts.raster import Cells
from trainwatch_core.inspection.differences.settings import PromptChange, SettingChange, SideChanges, TokenChanges
from trainwatch_tui.drawing.page import PageLayout
from trainwatch_tui.drawing.text import literal, shortened, wrap

_MOST_SETTINGS = 12
_MOST_TOKENS = 8
_LONGEST_VALUE = 60
_SHARED_SHOWN = 30  # characters before and after the place where two prompts part
_LONGEST_PROMPT_PART = 200


def side_change_blocks(changes: SideChanges, layout: PageLayout, every_setting: bool) -> list[list[Cells]]:
    blocks = [_settings(changes.settings, every_setting), _tokens(changes.tokens), _template(changes)]
    return [[part for line in block for part in wrap(line, layout.width, hang=4)] for block in blocks]


def _settings(changes: tuple[SettingChange, ...], every: bool) -> list[Cells]:
    shown = changes if every else changes[:_MOST_SETTINGS]
    lines, file = [], None
    for change in shown:
        if change.file != file:
            file = change.file
            lines.append(literal(file, "strong"))
        values = [*_value(change.before, "quiet"), (" → ", "quiet"), *_value(change.after, "")]
        lines.append([*literal(f"  {change.key} ", "accent"), *values])
    if len(shown) < len(changes):
        lines.append(literal(f"… and {len(changes) - len(shown):,} more settings (diff -v lists all)", "quiet"))
    return lines


def _value(value: object, ink: str) -> Cells:
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
    return literal(shortened(text, _LONGEST_VALUE), ink)


def _tokens(changes: TokenChanges) -> list[Cells]:
    lines = [
        literal(f"  {len(tokens):,} {what} ", "accent")
        + literal(
            " ".join(token[:_LONGEST_VALUE] for token in tokens[:_MOST_TOKENS]) + " …" * (len(tokens) > _MOST_TOKENS)
        )
        for what, tokens in vars(changes).items()
        if tokens
    ]
    return [literal("Tokens", "strong"), *lines] if lines else []


def _template(changes: SideChanges) -> list[Cells]:
    if changes.prompt:
        return [literal(f"The prompt for {changes.prompt.chat}", "strong"), *_prompts(changes.prompt)]
    if changes.template_changed:
        return [literal("Chat template", "strong"), literal("  Its text changed, but the sample chats render alike.")]
    return []


def _prompts(change: PromptChange) -> list[Cells]:
    """Each around the part in which they differ."""
    start = len(os.path.commonprefix([change.before, change.after]))  # noqa: RUF071 - of texts, not paths
    rests = change.before[start:], change.after[start:]
    shared_end = len(os.path.commonprefix([rest[::-1] for rest in rests]))  # noqa: RUF071
    head = "…" * (start > _SHARED_SHOWN) + change.before[max(0, start - _SHARED_SHOWN) : start]
    lines = []
    for mark, ink, rest in (("−", "critical", rests[0]), ("+", "ok", rests[1])):
        own, end = rest[: len(rest) - shared_end], rest[len(rest) - shared_end :]
        middle = literal(shortened(own, _LONGEST_PROMPT_PART), ink)
        lines.append(
            [(f"  {mark} ", ink), *literal(head, "quiet"), *middle, *literal(shortened(end, _SHARED_SHOWN), "quiet")]
        )
    return lines
