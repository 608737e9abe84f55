"""Token ids: against the embedding's rows, and among the files that state them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trainwatch_core.inspection.report import Severity
from trainwatch_core.inspection.shipping.checklist import Checklist, and_more, in_words
from trainwatch_core.inspection.shipping.stopping import StopRule
from trainwatch_core.inspection.shipping.towers import text_section
from trainwatch_core.inspection.shipping.vocabulary import TokenTable

GENERATION_CONFIG = "generation_config.json"
_MOST_IDS = 100
_NOT_FOR_TEXT = re.compile(r"mask|image|video|audio", re.IGNORECASE)


@dataclass(frozen=True)
class Configs:
    model: dict[str, Any]
    generation: dict[str, Any] | None  # None where there is no such file

    def in_model_config(self, key: str) -> tuple[int, ...]:
        return _ids(self.model.get(key)) or _ids(text_section(self.model)[1].get(key))

    def in_use(self, key: str) -> tuple[str, tuple[int, ...]]:
        """Where generation_config.json exists, `generate` reads nothing else."""
        if self.generation is None:
            return "config.json", self.in_model_config(key)
        return GENERATION_CONFIG, _ids(self.generation.get(key))

    @property
    def stop(self) -> StopRule | None:
        """None where it is left to a default of the model's class."""
        source, ids = self.in_use("eos_token_id")
        strings = (self.generation or {}).get("stop_strings") or []
        texts = tuple(text for text in (strings if isinstance(strings, list) else [strings]) if isinstance(text, str))
        return StopRule(source, "its eos_token_id", ids, texts) if ids or self.generation is not None else None


def _ids(value: object) -> tuple[int, ...]:
    return tuple(item for item in (value[:_MOST_IDS] if isinstance(value, list) else [value]) if type(item) is int)


def check_rows(
    tokens: TokenTable, special_tokens: Mapping[str, str], rows: int, is_text_only: bool, checklist: Checklist
) -> None:
    """Spare rows are normal: embeddings are padded to round sizes."""
    if tokens.is_whole:
        checklist.done("tokenizer against the embedding")
    else:
        checklist.done("added tokens against the embedding")
        checklist.skip("only tokenizer.json, vocab.json and vocab.txt are read", "the other tokens")
    beyond = sorted((number, text) for text, number in tokens.ids.items() if number >= rows)
    if not beyond:
        return
    roles = {text: role for role, text in special_tokens.items()}
    number, text = next((entry for entry in beyond if entry[1] in roles), beyond[0])
    token = f"{roles.get(text, 'token')} {text}"
    fault = f"gives the {token} id {number:,}{and_more(beyond)}, but the embedding has {rows:,} rows"
    fix = "Call resize_token_embeddings(len(tokenizer)) and save again, or use the model's own tokenizer"
    # BART-CNN and Gemma 3 1B share a tokenizer with relatives that fill masks or see images.
    is_unused = is_text_only and all(text in tokens.added and _NOT_FOR_TEXT.search(text) for _, text in beyond)
    checklist.add(
        "info" if is_unused else "warning",
        "token_beyond_embedding",
        tokens.source,
        f"{fault}; a batch that holds it will crash",
        fix,
    )


def check_padding_row(configs: Configs, rows: int, checklist: Checklist) -> None:
    """Most models pass it to their embedding as `padding_idx`."""
    for number in configs.in_model_config("pad_token_id"):
        if number >= rows:
            fault = f"has pad_token_id {number:,}, but the embedding has {rows:,} rows, so loading or padding will fail"
            checklist.add(
                "error", "token_beyond_embedding", "config.json", fault, "Set it to a token of the vocabulary"
            )


def check_stop_is_possible(configs: Configs, rows: int | None, checklist: Checklist) -> None:
    stop = configs.stop
    if stop is None:
        return
    if not stop.ids and not stop.strings and configs.in_model_config("eos_token_id"):
        fault = "has no eos_token_id, and hides the one in config.json, so transformers will not stop generating"
        checklist.add("warning", "will_not_stop", stop.source, fault, "Add the end token's id to it")
    elif rows and stop.ids and min(stop.ids) >= rows:
        fault = f"stops only at id {stop.ids[0]:,}, but the model has {rows:,} tokens, so generation will not stop"
        checklist.add("warning", "will_not_stop", stop.source, fault, f"Put the end token's id in {stop.key}")


def check_ids_agree(
    configs: Configs, tokens: TokenTable, special_tokens: Mapping[str, str], is_chat: bool, checklist: Checklist
) -> None:
    """A chat's end is judged by its template, so there a differing end token is only worth a note."""
    for role in ("eos_token", "bos_token"):
        text = special_tokens.get(role)
        source, ids = configs.in_use(f"{role}_id")
        if text is None or text not in tokens.ids or not ids:
            continue
        checklist.done("token ids")
        if tokens.ids[text] not in ids:
            stated = in_words([tokens.in_words(number) for number in ids])
            fault = f"has {role}_id {stated}, but the tokenizer's {role} is {tokens.in_words(tokens.ids[text])}"
            if role == "eos_token":
                is_harmless, outcome = is_chat, f"generation will not stop at {text}"
            else:
                is_harmless, outcome = (
                    text not in tokens.adds_at_start,
                    "programs will start a text with different tokens",
                )
            severity: Severity = "info" if is_harmless else "warning"
            checklist.add(severity, "ids_disagree", source, f"{fault}, so {outcome}", "Make the two agree")
    _check_configs_agree(configs, tokens, is_chat, checklist)


def _check_configs_agree(configs: Configs, tokens: TokenTable, is_chat: bool, checklist: Checklist) -> None:
    in_model, (source, in_use) = configs.in_model_config("eos_token_id"), configs.in_use("eos_token_id")
    if in_model and in_use and not set(in_model) & set(in_use):
        stated = f"has eos_token_id {tokens.in_words(in_model[0])}, but {source} has {tokens.in_words(in_use[0])}"
        fault = f"{stated}, so a program that reads only config.json will not stop there"
        checklist.add("info" if is_chat else "warning", "ids_disagree", "config.json", fault, "Make the two agree")
