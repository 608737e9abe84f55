"""A GGUF model, as llama.cpp will read it."""

from typing import Any

from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.shipping.checklist import Checklist
from trainwatch_core.inspection.shipping.layout import WeightLayout, rows_of
from trainwatch_core.inspection.shipping.sizes import SizeSource, check_sizes
from trainwatch_core.inspection.shipping.stopping import ChatSetup, StopRule, check_chat
from trainwatch_core.inspection.shipping.towers import gguf_tower
from trainwatch_core.inspection.shipping.vocabulary import TokenTable

TOKENS, TYPES = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"
MOST_TOKENS = 2_000_000
_FIX = "Convert the model again"
_REQUIRED = ("block_count", "embedding_length", "context_length")
_WHOLE_TYPES = (2, 3, 4)  # unknown, control and user-defined tokens are matched in a text before it is split
_ROLES = {"bos": "bos_token", "eos": "eos_token", "padding": "pad_token", "unknown": "unk_token"}
_STOP_ROLES = ("eos", "eot", "eom")
# llama.cpp makes these control tokens, and stops at them, whatever the header says.
_STOPS_BY_NAME = (
    "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|return|>", "<|call|>", "<end_of_turn>", "<|endoftext|>",
    "<|end_of_text|>", "<end_of_utterance>", "<EOT>", "[EOT]", "[EOS]", "</s>", "<eos>", "<turn|>",
    "<｜end▁of▁sentence｜>",
)  # fmt: skip


def check_gguf(report: ModelReport, checklist: Checklist) -> None:
    if report.metadata.get("general.type", "model") != "model":  # an importance matrix, or an image projector
        checklist.skip("it is no whole model", "metadata against tensors")
        return
    layout = WeightLayout(report.tensors)
    _check_tensors(report, layout, checklist)
    if not _length(report.metadata, TOKENS):
        checklist.skip("there is no tokenizer", "tokens", "end of turn")
        return
    _check_tokenizer(report, layout, checklist)
    setup = gguf_chat_setup(report)
    if setup.tokens is None:
        checklist.skip(f"there are over {MOST_TOKENS:,} tokens", "end of turn")
    else:
        check_chat(setup, checklist)


def gguf_chat_setup(report: ModelReport) -> ChatSetup:
    metadata, name = report.metadata, report.path.name
    texts = list(map(str, report.whole_array(TOKENS))) if _length(metadata, TOKENS) <= MOST_TOKENS else []
    types = report.whole_array(TYPES) if _length(metadata, TYPES) <= MOST_TOKENS else []
    ids = dict(zip(texts, range(len(texts)), strict=True))
    whole = {text for text, kind in zip(texts, types, strict=False) if kind in _WHOLE_TYPES}
    whole |= {text for text in _STOPS_BY_NAME if text in ids}
    stated = {role: metadata.get(f"tokenizer.ggml.{role}_token_id") for role in (*_ROLES, *_STOP_ROLES)}
    valid = {role: number for role, number in stated.items() if type(number) is int and 0 <= number < len(texts)}
    special_tokens = {key: texts[valid[role]] for role, key in _ROLES.items() if role in valid}
    starts = [special_tokens.get("bos_token", "")] if metadata.get("tokenizer.ggml.add_bos_token") else []
    stop_ids = tuple(dict.fromkeys(valid[role] for role in _STOP_ROLES if role in valid))
    template = metadata.get("tokenizer.chat_template")
    return ChatSetup(
        template=template if isinstance(template, str) else None,
        template_file=name,
        special_tokens={"bos_token": "", "eos_token": ""} | special_tokens,
        tokens=TokenTable(name, ids, frozenset(whole), frozenset(starts)) if texts else None,
        stop=StopRule(name, "it as tokenizer.ggml.eot_token_id", stop_ids, known_to_llama_cpp=_STOPS_BY_NAME),
    )


def _length(metadata: dict[str, Any], key: str) -> int:
    array = metadata.get(key)
    return int(array["length"]) if isinstance(array, dict) else len(array) if isinstance(array, list) else 0


def _check_tensors(report: ModelReport, layout: WeightLayout, checklist: Checklist) -> None:
    tower, name = gguf_tower(report.metadata, layout), report.path.name
    if tower is None:
        checklist.skip("this layout is not known" if report.tensors else "there are none", "metadata against tensors")
        return
    if "general.architecture" not in report.metadata:
        checklist.add("error", "missing_key", name, "has no general.architecture, so llama.cpp will refuse it", _FIX)
        return
    for key in _REQUIRED:
        if key not in tower.settings:
            fault = f"has no {report.metadata['general.architecture']}.{key}, so llama.cpp will refuse it"
            checklist.add("error", "missing_key", name, fault, _FIX)
    check_sizes(tower, SizeSource(name, _FIX), checklist)
    names = {tensor.name for tensor in layout.outside}
    normalises_input = any("attn_norm.weight" in layer for layer in tower.stack.layers.values())
    needed = ["token_embd.weight"] * bool(_length(report.metadata, TOKENS))
    needed += ["output_norm.weight"] * (normalises_input and not any("norm" in each for each in names))
    for missing in (each for each in needed if each not in names):
        checklist.add("error", "missing_tensor", missing, "is missing, so llama.cpp will refuse the file", _FIX)


def _check_tokenizer(report: ModelReport, layout: WeightLayout, checklist: Checklist) -> None:
    metadata, name = report.metadata, report.path.name
    count = _length(metadata, TOKENS)
    if layout.embedding and layout.embedding.name == "token_embd.weight":
        checklist.done("tokens against the embedding")
        if (rows := rows_of(layout.embedding)) != count:
            fault = (
                f"lists {count:,} tokens, but {layout.embedding.name} has {rows:,} rows, so llama.cpp will refuse it"
            )
            fix = "Make the tokenizer and vocab_size agree with the embedding, and convert again"
            checklist.add("error", "vocab_mismatch", name, fault, fix)
    for key in (TYPES, "tokenizer.ggml.scores"):
        if key in metadata and _length(metadata, key) < count:
            fault = f"has {_length(metadata, key):,} entries for {count:,} tokens, so llama.cpp will refuse the file"
            checklist.add("error", "vocab_mismatch", key, fault, _FIX)
    checklist.done("token ids")
    for role in (*_ROLES, "eot", "eom"):
        number = metadata.get(key := f"tokenizer.ggml.{role}_token_id")
        if type(number) is int and count <= number < 2**32 - 1:  # the largest stands for none
            fault = f"is {number:,}, but there are {count:,} tokens, so llama.cpp will use a default in its place"
            checklist.add("warning", "token_beyond_embedding", key, fault, "Correct the id, and convert again")
    if "tokenizer.ggml.model" not in metadata and "token_embd.weight" in (tensor.name for tensor in layout.outside):
        checklist.add("error", "missing_key", name, "has no tokenizer.ggml.model, so llama.cpp will refuse it", _FIX)
    elif metadata.get("tokenizer.ggml.model") == "gpt2":
        _check_bpe(metadata, name, checklist)


def _check_bpe(metadata: dict[str, Any], name: str, checklist: Checklist) -> None:
    checklist.done("pre-tokenizer")
    if not metadata.get("tokenizer.ggml.pre"):
        fault = "names no pre-tokenizer (tokenizer.ggml.pre), so text is split wrongly and answers get worse"
        checklist.add("warning", "no_pre_tokenizer", name, fault, "Convert it again with a current llama.cpp")
    if "tokenizer.ggml.merges" not in metadata and metadata.get("tokenizer.ggml.pre") != "kimi-k2":
        checklist.add("error", "missing_key", name, "has no tokenizer.ggml.merges, so llama.cpp will refuse it", _FIX)
