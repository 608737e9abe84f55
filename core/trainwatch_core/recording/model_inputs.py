"""Hands a Hugging Face model's inputs to the batch selector, with each micro-batch's own loss."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from trainwatch_core.recording.batch_items import LONGEST_TEXT, of_numbers, of_tokens
from trainwatch_core.recording.batches import Batches, MicroBatch
from trainwatch_core.recording.complaints import Complaints
from trainwatch_core.recording.module_hooks import after_every_module, is_training_pass, unobserved
from trainwatch_core.recording.tensors import is_capturing_graph

_IGNORED_LABEL = -100


class ModelInputs:
    def __init__(self, model: torch.nn.Module, tokenizer: Any, batches: Batches, complaints: Complaints) -> None:
        self._model = model
        self._decode = _decoder(getattr(tokenizer, "tokenizer", tokenizer))  # a processor holds one
        self._batches = batches
        self._complaints = complaints
        self.stop = after_every_module(self._see)

    def _see(self, module: torch.nn.Module, arguments: Any, named: Mapping[str, Any], output: Any) -> None:
        if torch.compiler.is_compiling() or self._model not in (module, module._modules.get("_orig_mod")):
            return
        with self._complaints.instead_of_raising("keep the batch"):
            if not is_training_pass() or is_capturing_graph():
                return
            if (tokens := named.get("input_ids")) is None:
                self._complaints.once("no tokens", "the model is given no input_ids, so no batches are kept.")
                return
            with unobserved():
                losses = _losses(output, named)
                items = of_tokens(tokens.reshape(-1, tokens.shape[-1]), self._decode)
                self._batches.add(MicroBatch(items, None if losses is None else of_numbers(losses)))


def _losses(output: Any, named: Mapping[str, Any]) -> torch.Tensor | None:
    """The micro-batch's part of the step's loss, and its loss for each label."""
    loss = output.get("loss") if isinstance(output, Mapping) else None
    if not isinstance(loss, torch.Tensor):
        return None
    loss = loss.float().mean()
    if named.get("num_items_in_batch") is None or "labels" not in named:
        return torch.stack([loss, loss])
    labels = (named["labels"] != _IGNORED_LABEL).sum().to(loss.device)
    return torch.stack([loss, loss / labels.clamp(min=1)])


def _decoder(tokenizer: Any) -> Callable[[list[int]], object]:
    if not hasattr(tokenizer, "decode"):
        return list

    def decode(tokens: list[int]) -> object:
        try:
            return tokenizer.decode(tokens, skip_special_tokens=True)[:LONGEST_TEXT]
        except Exception:  # an id outside the vocabulary may be the very fault
            return tokens

    return decode
