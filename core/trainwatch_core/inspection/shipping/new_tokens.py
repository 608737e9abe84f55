"""Chat tokens that an adapter uses, but that neither it nor its base has learned."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainwatch_core.inspection.files import FileError
from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.shipping.checklist import Checklist, in_words
from trainwatch_core.inspection.shipping.layout import WeightLayout, is_plain_matrix
from trainwatch_core.inspection.shipping.sample_chat import SampleChat
from trainwatch_core.inspection.shipping.vocabulary import TokenTable
from trainwatch_core.inspection.tensors import Tensor

_TABLES = re.compile(r"embed|lm_head|wte|shared|trainable_tokens")
_SAMPLED_ROWS = 64
_NEAR_ZERO = 0.05  # of a usual row's length
_ALIKE = 0.1  # the distance between two rows, as a share of a usual row's length
_MOST_TOKENS = 16
_MOST_NEIGHBOURS = 64


def check_new_tokens(
    report: ModelReport,
    chat: SampleChat,
    tokens: TokenTable,
    base_tokens: TokenTable | None,
    base: WeightLayout,
    checklist: Checklist,
) -> None:
    used = sorted(
        text for text in tokens.added if text.strip() and text in chat.continued and tokens.ids.get(text, -1) >= 0
    )
    used = used[:_MOST_TOKENS]
    if not used:
        return
    checklist.done("chat tokens are trained")
    if _trains_tokens(report):
        return
    rows = base.rows or 0
    new = [text for text in used if tokens.ids[text] >= rows > 0 or (base_tokens and text not in base_tokens.ids)]
    table = base.head or base.embedding
    # Only what closes a turn must be written by the model. An opening marker's row may rightly be idle.
    closing = [text for text in used if text in chat.closing]
    idle = [] if new or not table else _idle(table, closing, tokens)
    if new or idle:
        evidence = "the base lacks" if new else "the base never learned"
        fault = f"trains neither embed_tokens nor lm_head, but its chats use {in_words(new or idle)}, which {evidence}"
        fix = "Train again with those tokens in trainable_token_indices, or both layers in modules_to_save"
        outcome = "so the model may not learn to write them, or to stop"
        checklist.add("warning", "untrained_tokens", "the adapter", f"{fault}, {outcome}", fix)


def _trains_tokens(report: ModelReport) -> bool:
    """PEFT also saves a resized embedding that it did not train, so the tensors alone do not tell."""
    saved = report.adapter.modules_to_save if report.adapter else []
    names = [*saved, *(module.name for module in report.modules)]
    names += [tensor.name for tensor in report.tensors if "trainable_tokens" in tensor.name]
    return any(_TABLES.search(name.rpartition(".")[2]) for name in names)


@np.errstate(all="ignore")
def _idle(table: Tensor, texts: list[str], tokens: TokenTable) -> list[str]:
    """Rows that training never reached have decayed to nothing, or have all been pushed the same way."""
    if not is_plain_matrix(table) or not table.shape:
        return []
    with suppress(FileError):
        sampled = np.linspace(0, table.shape[0] - 1, _SAMPLED_ROWS).astype(int)
        usual = np.median([_length(table.row(int(number))) for number in sampled])
        added = sorted(number for text in tokens.added if 0 <= (number := tokens.ids.get(text, -1)) < table.shape[0])
        neighbours = {number: table.row(number) for number in added[:_MOST_NEIGHBOURS]}
        idle = []
        for text in texts:
            row = table.row(tokens.ids[text])
            distances = [_length(row - other) for number, other in neighbours.items() if number != tokens.ids[text]]
            if _length(row) < _NEAR_ZERO * usual or min(distances, default=usual) < _ALIKE * usual:
                idle.append(text)
        return idle
    return []


def _length(row: NDArray[Any]) -> float:
    return float(np.linalg.norm(row))
