"""A model that is only partly compiled, or compiled late, trains and compiles as it would with no probes."""

import contextlib

import pytest
import torch
from recorded import complaints, rows_of
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from trainwatch_core import Recorder


class Backend:
    """Counts the graphs that it is given, and notes the function modes under which they run."""

    def __init__(self):
        self.graphs = 0
        self.modes = set()

    def __call__(self, graph, inputs):
        self.graphs += 1

        def run(*arguments):
            self.modes.update(type(mode).__name__ for mode in torch.overrides._get_current_function_mode_stack())
            return graph(*arguments)

        return run


def heads_of(projection, x):
    return projection(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(8, 24)
        self.heads_of = heads_of

    def forward(self, x):
        mixed = functional.scaled_dot_product_attention(*self.heads_of(self.qkv, x), is_causal=True)
        return x + mixed.transpose(1, 2).flatten(2)


class Model(nn.Module):
    def __init__(self, checkpointed):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])
        self.checkpointed = checkpointed

    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.checkpointed else block(x)
        return x.square().mean()


def compile_part(model, part, **options):
    if part == "whole":
        model.compile(**options)
        return
    for place, block in enumerate(model.blocks):
        if part == "helper":
            block.heads_of = torch.compile(heads_of, **options)
        elif part == "forward":
            block.forward = torch.compile(block.forward, **options)
        elif part == "in place":
            block.compile(**options)
        else:
            model.blocks[place] = torch.compile(block, **options)


def train(path, part, compiled_at, checkpointed, fullgraph):
    """Returns the weights, the number of graphs, and the modes under which those ran."""
    torch.compiler.reset()
    torch.manual_seed(0)
    model, backend = Model(checkpointed), Backend()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with Recorder(path, model=model, probes=True) if path else contextlib.nullcontext() as recorder:
        for step in range(22):
            if step == compiled_at:
                compile_part(model, part, backend=backend, fullgraph=fullgraph)
            loss = model(torch.randn(2, 6, 8))
            loss.backward()
            if recorder:
                recorder.log(step, loss=loss)
            optimizer.step()
            optimizer.zero_grad()
    return [weight.tolist() for weight in model.parameters()], backend.graphs, backend.modes


@pytest.mark.parametrize("part", ["helper", "forward", "in place", "wrapped", "whole"])
@pytest.mark.parametrize(
    ("compiled_at", "checkpointed", "fullgraph"),
    [(0, False, True), (0, True, False), (3, False, False), (10, True, True)],
)
def test_probes_change_neither_the_weights_nor_what_is_compiled(log, part, compiled_at, checkpointed, fullgraph):
    case = part, compiled_at, checkpointed, fullgraph
    assert train(log, *case) == train(None, *case)


def test_attention_beside_a_compiled_helper_is_still_measured(tmp_path, caplog):
    logits = []
    for compiled_at in (0, None):
        train(path := tmp_path / f"{compiled_at}.jsonl", "helper", compiled_at, checkpointed=False, fullgraph=True)
        logits.append([value for row in rows_of(path) for name, value in row.items() if "attention_logit" in name])
    assert (len(logits[0]), logits[0], complaints(caplog)) == (6, logits[1], [])


def test_the_users_own_mode_keeps_its_place(log):
    class Own(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return function(*args, **kwargs or {})

    class Doubling(nn.Linear):
        def forward(self, x):
            with Own(), torch.device("cpu"):
                return double(super().forward(x))

    backend, model = Backend(), Doubling(2, 1)
    double = torch.compile(lambda x: x * 2, backend=backend)
    with Recorder(log, model=model, probes=True) as recorder:
        recorder.log(0, loss=model(torch.ones(2)))
    assert (backend.graphs, "Attention" in backend.modes) == (1, False)
    assert not torch.overrides._get_current_function_mode_stack()
