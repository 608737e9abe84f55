"""Which of a base model's tensors each part of an adapter belongs to."""

import re
from collections import defaultdict
from typing import Any

from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.shipping.layout import IN_A_LAYER, SIDE_PARTS, WeightLayout
from trainwatch_core.inspection.shipping.towers import is_multimodal, text_section, whole_number
from trainwatch_core.inspection.tensors import Tensor

PEFT_PREFIX = "base_model.model."
_WEIGHT = re.compile(r"\.(weight|qweight|weight_packed)$")
_TOWER = re.compile(r"language_model|vision\w*|visual|text_model|encoder|decoder|thinker")
_CONTAINERS = ("model", "language_model")
_RENAMED_ON_LOAD = re.compile(r"experts|router|\.gate(\.weight)?$|shared_")
_USUAL = re.compile(
    r"self_attn\.([qkvo]|qkv|out)_proj|mlp\.((gate|up|down|gate_up)_proj|c_fc|c_proj|dense_\w+)|fc[12]|attn\.c_\w+"
    r"|(self_)?attention\.(self\.\w+|query_key_value|(output\.)?dense)|(intermediate|output)\.dense|(attn|ffn)_\w+"
)
_SHARED = ("encoder.embed_tokens", "decoder.embed_tokens")


class BaseModules:
    """A file's names are not always the loaded model's, so a few differences are allowed for."""

    def __init__(self, base: ModelReport, config: dict[str, Any], has_task_head: bool) -> None:
        self.layout = WeightLayout(base.tensors)
        self.weights = {_WEIGHT.sub("", tensor.name): tensor for tensor in base.tensors}
        self._is_multimodal = is_multimodal(config)
        self._names_its_language_model = any("language_model" in name for name in self.weights)
        self._has_task_head = has_task_head
        self._roots = {name.partition(".")[0] for name in self.weights}
        self.stated_depth = whole_number(text_section(config)[1], "num_hidden_layers")  # a file may hold spare layers
        self._by_tail: dict[str, list[str]] = defaultdict(list)
        for name in self.weights:
            self._by_tail[_tail(name)].append(name)

    def find(self, module: str) -> Tensor | None:
        name = next((name for name in self._by_tail.get(_tail(module), ()) if self._is_same(module, name)), None)
        if name:
            return self.weights[name]
        if module.endswith(".linear"):  # a wrapper that is not saved
            return self.find(module.removesuffix(".linear"))
        is_tied_copy = module.rpartition(".")[2] == "lm_head" or module.endswith(_SHARED)
        return self.layout.head or self.layout.embedding if is_tied_copy else None

    def layers_of(self, stack: str) -> dict[int, dict[str, Tensor]]:
        return next((each.layers for each in self.layout.stacks if self._is_same(stack, each.name)), {})

    def misplaced(self, module: str) -> str | None:
        """The base's name for a module that the adapter has under a path that is sure to be wrong."""
        for saved in self._by_tail.get(_tail(module), ()):
            paths = [[part for part in name.split(".") if part not in _CONTAINERS] for name in (module, saved)]
            if paths[0] == paths[1]:
                return saved
        return None

    def is_sure_to_lack(self, module: str) -> bool:
        """transformers renames or fuses the modules of some models as it loads them, but not those named as usual."""
        found = IN_A_LAYER.fullmatch(module)
        if not found or SIDE_PARTS.search(module) or _RENAMED_ON_LOAD.search(module):
            return False
        stacks = self.layout.stacks
        if layers := self.layers_of(found["stack"]):
            layer = layers.get(int(found["number"]))
            return layer is None or _is_named_as_usual(layer)
        is_plain = len(stacks) == 1 and self.layout.embedding and not self._is_multimodal
        return (
            bool(is_plain)
            and _tail(module) not in self._by_tail
            and all(map(_is_named_as_usual, stacks[0].layers.values()))
        )

    def _is_same(self, module: str, saved: str) -> bool:
        if module == saved:
            return True
        if self._is_multimodal:
            return self._settled(module) == self._settled(saved)
        root, _, rest = module.partition(".")
        if rest == saved and root not in self._roots:  # the base was saved without its head, as GPT-2 was
            return not _TOWER.fullmatch(root)
        root, _, rest = saved.partition(".")
        return rest == module and not self._has_task_head and not _TOWER.fullmatch(root)

    def _settled(self, name: str) -> list[str]:
        """transformers 5 moved the containers in multimodal models, and still saves the old names."""
        moved = ("model",) if self._names_its_language_model else ("model", "language_model")
        first, *rest = [part for part in name.split(".") if part not in moved] or [""]
        return [first, *(part for part in rest if part != "vision_model")]


def _tail(name: str) -> str:
    found = IN_A_LAYER.fullmatch(name)
    return f"{found['number']}.{found['rest']}" if found else name.rpartition(".")[2]


def _is_named_as_usual(layer: dict[str, Tensor]) -> bool:
    matrices = [name for name, tensor in layer.items() if len(tensor.shape or ()) == 2 and _WEIGHT.search(name)]
    return all(_USUAL.fullmatch(_WEIGHT.sub("", name)) or _RENAMED_ON_LOAD.search(name) for name in matrices)


def saved_whole(adapter: ModelReport) -> dict[str, Tensor]:
    """The weights that an adapter replaces, by their modules' names."""
    names = ((tensor.name.removeprefix(PEFT_PREFIX).replace(".base_layer.", "."), tensor) for tensor in adapter.tensors)
    return {
        name.removesuffix(".weight"): tensor
        for name, tensor in names
        if name.endswith(".weight") and "lora" not in name and tensor.elements
    }
