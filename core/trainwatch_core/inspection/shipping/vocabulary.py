"""A tokenizer's tokens and their ids, read as data: building the tokenizer itself can take seconds."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.inspection.files import (
    FileError,
    as_mapping,
    read_json_if_there,
    read_json_object,
    read_small_file,
)
from trainwatch_core.inspection.tokenizer_files import TokenizerSettings, token_text

_MERGES = re.compile(rb',\s*"merges"\s*:\s*\[')
_ENDS_WITH_MERGES = re.compile(rb"\]\s*\}\s*\}\s*$")


@dataclass(frozen=True)
class TokenTable:
    source: str  # the file's name
    ids: dict[str, int]
    added: frozenset[str]  # matched in a text before it is split, so each is always one token
    adds_at_start: frozenset[str] = frozenset()  # what encoding puts before a text
    file: Path | None = None  # a tokenizer.json
    is_whole: bool = True  # false where only the added tokens can be read

    def text_of(self, token_id: int) -> str | None:
        """Stop tokens are nearly always among the few added ones."""
        return next((text for text in itertools.chain(self.added, self.ids) if self.ids.get(text) == token_id), None)

    def in_words(self, token_id: int) -> str:
        text = self.text_of(token_id)
        return f"{text} ({token_id})" if text else f"id {token_id}"

    def is_one_token(self, text: str) -> bool:
        if text in self.added:
            return True
        if text not in self.ids or not self.file:
            return False
        from trainwatch_core.inspection.tokenizer import load_encoder

        try:
            return self.ids[text] in load_encoder(str(self.file))([text], add_special_tokens=False)[0].ids
        except TrainwatchError:
            return False


def read_token_table(folder: Path, settings: TokenizerSettings) -> TokenTable | None:
    """None if the folder has no tokenizer. Raises FileError for a broken one."""
    file = folder / "tokenizer.json"
    content = _without_merges(file) if file.exists() else {}
    source, ids = _base_vocabulary(folder, content)
    added = _added_tokens(folder, content, settings)
    if not ids and not added:
        return None
    is_whole = bool(ids)
    # A token that is named but has no id gets the next one when the tokenizer is loaded.
    named = [*settings.special_tokens.values(), *_extra_tokens(settings.config)]
    ids.update(added)
    for text in named if is_whole else ():
        ids.setdefault(text, len(ids))
    starts = _starts(as_mapping(content.get("post_processor")))
    if not content and settings.config.get("add_bos_token"):
        starts = [settings.special_tokens.get("bos_token", "")]
    matched = frozenset([*added, *named])
    return TokenTable(source, ids, matched, frozenset(starts), file if content else None, is_whole)


def _without_merges(file: Path) -> dict[str, Any]:
    """The merges come last, and are most of the file and nearly all of the time that parsing it takes."""
    data = read_small_file(file)
    start = data.rfind(b",", 0, max(0, data.rfind(b'"merges"')))
    if start > 0 and _MERGES.match(data, start) and _ENDS_WITH_MERGES.search(data[-200:]):
        data = data[:start] + b"}}"
    try:
        content = as_mapping(orjson.loads(data))
    except orjson.JSONDecodeError:
        content = read_json_object(file)
    if not isinstance(as_mapping(content.get("model")).get("vocab"), dict | list):
        raise FileError(file, "has no model with a vocabulary")
    return content


def _base_vocabulary(folder: Path, content: dict[str, Any]) -> tuple[str, dict[str, int]]:
    source, vocab = "tokenizer.json", as_mapping(content.get("model")).get("vocab")
    if vocab is None and (folder / "vocab.json").exists():
        source, vocab = "vocab.json", read_json_object(folder / "vocab.json")
    elif vocab is None and (folder / "vocab.txt").exists():
        lines = read_small_file(folder / "vocab.txt").decode(errors="replace").removesuffix("\n").split("\n")
        return "vocab.txt", {line.removesuffix("\r"): number for number, line in enumerate(lines)}
    elif vocab is None:
        return "tokenizer_config.json", {}
    if isinstance(vocab, list):  # Unigram: each token with its score
        return source, {
            str(entry[0]): number for number, entry in enumerate(vocab) if isinstance(entry, list) and entry
        }
    return source, {text: number for text, number in vocab.items() if type(number) is int}


def _added_tokens(folder: Path, content: dict[str, Any], settings: TokenizerSettings) -> dict[str, int]:
    pairs: list[tuple[object, object]] = [*read_json_if_there(folder / "added_tokens.json").items()]
    listed = content.get("added_tokens")
    pairs += [(token, as_mapping(token).get("id")) for token in listed] if isinstance(listed, list) else []
    decoder = as_mapping(settings.config.get("added_tokens_decoder"))
    pairs += [(token, int(number)) for number, token in decoder.items() if re.fullmatch(r"[0-9]{1,12}", number)]
    return {text: number for token, number in pairs if (text := token_text(token)) and type(number) is int}


def _extra_tokens(config: dict[str, Any]) -> list[str]:
    lists = (config.get(key) for key in ("additional_special_tokens", "extra_special_tokens"))
    return [text for tokens in lists if isinstance(tokens, list) for token in tokens if (text := token_text(token))]


def _starts(processor: dict[str, Any]) -> list[str]:
    """The special token that a post-processor puts first."""
    if isinstance(steps := processor.get("processors"), list):
        return [text for step in steps for text in _starts(as_mapping(step))]
    single = processor.get("single")
    first = as_mapping(single[0]).get("SpecialToken") if isinstance(single, list) and single else None
    return [str(as_mapping(first).get("id"))] if first else []
