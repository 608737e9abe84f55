"""The parts that transformer models share, found by the names that most of them use."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from trainwatch_core.inspection.tensors import Tensor

IN_A_LAYER = re.compile(r"(?P<stack>(?:.*?\.)??(?:layers?|h|blocks?|blk))\.(?P<number>\d{1,6})\.(?P<rest>.+)")
VISION = re.compile(r"vision|visual|image|(?<![a-z])vit(?![a-z])")
# What stands beside a language model in the same file.
SIDE_PARTS = re.compile(
    rf"{VISION.pattern}|audio|speech|codec|vq|projector|connector|resampler|perceiver|qformer|aligner|mtp|depth_decoder"
)
_EMBEDDING = re.compile(
    r"(.*\.)?(embed_tokens|wte|word_embeddings|tok_embeddings|embed_in|shared|token_embedding|token_embd"
    r"|backbone\.embeddings?|embed)\.weight"
)
_HEAD = re.compile(
    r"((.*\.)?(lm_head|embed_out)|output|head|proj_out|output_projection)\.(weight|qweight|weight_packed)"
)


@dataclass(frozen=True)
class Stack:
    """Numbered layers, each with its tensors by the rest of their names."""

    name: str
    layers: dict[int, dict[str, Tensor]]

    @cached_property
    def names(self) -> list[str]:
        """Of the tensors in any layer."""
        return sorted(set().union(*self.layers.values()))

    def weights(self, pattern: str) -> list[Tensor]:
        """Those of the modules with such a name."""
        wanted = list(filter(re.compile(rf"({pattern})\.weight").fullmatch, self.names))
        return [layer[name] for layer in self.layers.values() for name in wanted if name in layer]

    def matrices(self, pattern: str) -> list[Tensor]:
        """Without packed ones, whose shapes are not their true ones."""
        return list(filter(is_plain_matrix, self.weights(pattern)))


class WeightLayout:
    def __init__(self, tensors: Iterable[Tensor]) -> None:
        stacks: dict[str, dict[int, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))
        self.outside: list[Tensor] = []  # of any layer
        for tensor in tensors:
            if found := IN_A_LAYER.fullmatch(tensor.name):
                stacks[found["stack"]][int(found["number"])][found["rest"]] = tensor
            else:
                self.outside.append(tensor)
        self.stacks = [Stack(name, dict(sorted(layers.items()))) for name, layers in stacks.items()]
        self.embedding = self._only(_EMBEDDING)
        self.head = self._only(_HEAD)

    @property
    def rows(self) -> int | None:
        """How many token ids the model takes. With tied weights, either of the two may be the one that is saved."""
        table = self.embedding or self.head
        return rows_of(table) if table else None

    def has_outside(self, pattern: str) -> bool:
        """Whether a tensor of the language model, in none of its layers, has this in its name."""
        return any(re.search(pattern, t.name) and not SIDE_PARTS.search(t.name) for t in self.outside)

    def _only(self, pattern: re.Pattern[str]) -> Tensor | None:
        """None where there are several of different sizes, as in a model with two vocabularies."""
        found = [t for t in self.outside if pattern.fullmatch(t.name) and not SIDE_PARTS.search(t.name)]
        found = [tensor for tensor in found if len(tensor.shape or ()) == 2]
        return found[0] if len({tensor.shape for tensor in found}) == 1 else None


def is_plain_matrix(tensor: Tensor) -> bool:
    is_container = tensor.dtype in ("U8", "U32", "I32")
    return len(tensor.shape or ()) == 2 and tensor.parameters <= tensor.elements and not is_container


def rows_of(table: Tensor) -> int | None:
    """MLX packs along a row, so it keeps their number."""
    return table.shape[0] if table.shape and (is_plain_matrix(table) or table.dtype == "U32") else None


def shape_in_words(tensor: Tensor) -> str:
    return "×".join(map(str, tensor.shape or ()))
