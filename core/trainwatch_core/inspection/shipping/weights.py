"""A model's weights against its config.json."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from trainwatch_core.inspection.dtypes import widened
from trainwatch_core.inspection.files import FileError, as_mapping
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.shipping.checklist import Checklist
from trainwatch_core.inspection.shipping.layout import WeightLayout, rows_of, shape_in_words
from trainwatch_core.inspection.shipping.sizes import SizeSource, check_sizes
from trainwatch_core.inspection.shipping.towers import Tower, text_section, towers_of, whole_number
from trainwatch_core.inspection.tensors import Tensor

CONFIG = SizeSource("config.json", "Use the config that was saved with these weights")
_GENERATES = re.compile(r".*(ForCausalLM|LMHeadModel|ForConditionalGeneration)")
_CLASSIFIES = re.compile(r".*For(Sequence|Token|Image)Classification")
_CLASSIFIER = re.compile(r"(score|classifier|classifier\.out_proj|classification_head\.out_proj)\.weight")
# These give the embedding rows beyond vocab_size, for image, audio or padding tokens.
_WITH_EXTRA_ROWS = ("mllama", "moshi", "kyutai_speech_to_text", "cpmant", "mamba", "musicgen")
_IN_A_HEAD = re.compile(r"lm_head\.(?!bias|dense|layer_norm)")  # however a quantiser names its weight
_INPUT_NORMS = ("input_layernorm.weight", "ln_1.weight", "layer.0.layer_norm.weight")
_TIED_TOLERANCE = 0.01  # two copies may have been rounded to different types


def architecture_of(config: dict[str, Any]) -> str:
    architectures = config.get("architectures")
    return str(architectures[0]) if isinstance(architectures, list) and architectures else ""


def generates_text(config: dict[str, Any]) -> bool:
    return bool(_GENERATES.fullmatch(architecture_of(config)))


def is_encoder_decoder(config: dict[str, Any]) -> bool:
    return bool(config.get("is_encoder_decoder") or text_section(config)[1].get("is_encoder_decoder"))


def is_tied(config: dict[str, Any]) -> bool | None:
    """None where that is left to the model's class, or stated both ways."""
    text = text_section(config)[1]
    if not _says_tied(text) and str(config.get("transformers_version")).startswith("4."):
        return None  # version 4 went by the language model's own default, whatever stood at the top
    if "scale_decoder_outputs" in config:  # T5 as transformers 5 saves it, which goes by the weights alone
        return None
    stated = {settings["tie_word_embeddings"] for settings in (config, text) if _says_tied(settings)}
    return stated.pop() if len(stated) == 1 else None


def _says_tied(settings: dict[str, Any]) -> bool:
    return isinstance(settings.get("tie_word_embeddings"), bool)


def check_weights(config: dict[str, Any], layout: WeightLayout, checklist: Checklist) -> None:
    towers = towers_of(config, layout)
    if not towers:
        checklist.skip("this layout is not known", "weights against the config")
        return
    found = Checklist()
    for tower in towers:
        check_sizes(tower, CONFIG, found)
    if found.problems and "auto_map" in config:
        checklist.skip("they differ, but the model has code of its own", "sizes against the config")
    else:
        checklist.problems += found.problems
        checklist.checked += found.checked
    checklist.skip("its shapes do not show it", *(t for t in ("hidden size", "heads") if t not in found.checked))
    _check_vocabulary(config, layout, checklist)
    _check_labels(config, layout, checklist)
    if generates_text(config) or layout.has_outside(r"token_type_embeddings"):  # the second is BERT's family
        _check_ends(config, layout, towers[-1], checklist)


def _check_vocabulary(config: dict[str, Any], layout: WeightLayout, checklist: Checklist) -> None:
    prefix, text = text_section(config)
    stated = whole_number(text, "vocab_size")
    if not stated or not layout.embedding:
        return
    checklist.done("vocabulary size")
    has_other_sizes = any(value for key, value in text.items() if re.fullmatch(r"(?!type_).+_vocab_size", key))
    may_have_more = has_other_sizes or str(config.get("model_type")).startswith(_WITH_EXTRA_ROWS)
    for table in (layout.embedding, layout.head if generates_text(config) and not has_other_sizes else None):
        rows = table and rows_of(table)
        if table and rows and rows != stated and not (may_have_more and rows > stated):
            fault = f"says {prefix}vocab_size {stated:,}, but {table.name} has {rows:,} rows, so it will not load"
            fix = "Save the model again after resize_token_embeddings, which sets both"
            checklist.add("error", "vocab_mismatch", CONFIG.name, fault, fix)
            return


def _check_labels(config: dict[str, Any], layout: WeightLayout, checklist: Checklist) -> None:
    labels = len(as_mapping(config.get("id2label")))
    classifier = next((tensor for tensor in layout.outside if _CLASSIFIER.fullmatch(tensor.name)), None)
    if labels and classifier and _CLASSIFIES.fullmatch(architecture_of(config)) and rows_of(classifier):
        checklist.done("labels")
        if rows_of(classifier) != labels:
            fault = f"has {labels} labels, but {classifier.name} is {shape_in_words(classifier)}, so it will not load"
            checklist.add("error", "config_mismatch", CONFIG.name, fault, "Give id2label one entry for each row")


def _check_ends(config: dict[str, Any], layout: WeightLayout, tower: Tower, checklist: Checklist) -> None:
    """The embedding before the layers, and the norm and the head after them."""
    vocab_size = whole_number(text_section(config)[1], "vocab_size")
    if not vocab_size:
        return
    checklist.done("embeddings")
    tables = [tensor for tensor in layout.outside if len(tensor.shape or ()) > 1 and vocab_size in (tensor.shape or ())]
    tables = [table for table in tables if table.elements > vocab_size]  # not a bias
    has_embedding = layout.has_outside(r"embed_tokens|word_embed|wte") or any(
        table is not layout.head for table in tables
    )
    has_head = layout.head is not None or len(tables) > 1 or any(_IN_A_HEAD.search(t.name) for t in layout.outside)
    tied = is_tied(config)
    if not has_embedding and (tied is False or not has_head):
        fault = "is not in the weights, so the model would be refused, or run with a random one"
        checklist.add("error", "missing_embedding", "the token embedding", fault, "Save the model again")
    elif not has_head and tied is False and (generates_text(config) or architecture_of(config).endswith("MaskedLM")):
        fault = "is not in the weights, and tie_word_embeddings is false, so the model would write noise"
        fix = "Set tie_word_embeddings to true if it was trained tied, or else save it again with its head"
        checklist.add("error", "missing_head", "lm_head", fault, fix)
    elif tied and not is_encoder_decoder(config) and layout.head and _differ(layout.embedding, layout.head):
        fault = "differs from the embedding, but tie_word_embeddings is true, so most loaders will discard it"
        checklist.add("warning", "untied_head", layout.head.name, fault, "Set tie_word_embeddings to false")
    _check_final_norm(layout, tower, checklist)


def _check_final_norm(layout: WeightLayout, tower: Tower, checklist: Checklist) -> None:
    """Layers that normalise their input leave the last output to a norm beside the stack."""
    names = next(iter(tower.stack.layers.values()))
    normalises_input = any(name in names for name in _INPUT_NORMS)
    if normalises_input and layout.embedding and not layout.has_outside("norm|ln_"):
        fault = "is not in the weights, so the model would be refused, or run without what it learned there"
        checklist.add("error", "missing_tensor", "the final norm", fault, "Save the model again")


def _differ(embedding: Tensor | None, head: Tensor) -> bool:
    """Going by their first values."""
    if embedding and embedding.chunks and head.chunks and embedding.shape == head.shape and head.dtype[0] in "FB":
        with suppress(FileError, StopIteration), np.errstate(all="ignore"):
            one, other = (widened(next(table.read(Progress()))) for table in (embedding, head))
            return bool(np.abs(one - other).sum() > _TIED_TOLERANCE * np.abs(one).sum())
    return False
