import copy
import math
import pickle

import pytest
import torch
from recorded import complaints, layer_norms, lines_of, rows_of, true_norm
from torch import nn

from trainwatch_core import Recorder
from trainwatch_core.recording.layers import MOST_LAYERS, layers_of


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


def loss_of(model):
    return (model(torch.linspace(-3, 3, 24).view(6, 4)) - 5).square().mean()


def test_norms_are_from_before_clipping_and_tensors_from_the_moment_of_the_call(model, path):
    with Recorder(path, model=model) as recorder:
        loss, tokens = loss_of(model), torch.tensor(2**40 + 1)
        loss.backward()
        total, first, last = true_norm(model), true_norm(model[0]), true_norm(model[2])
        recorder.log(torch.tensor(1), loss=loss, tokens=tokens)
        tokens += 1
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    [row] = rows_of(path)
    assert (row["step"], row["loss"], row["tokens"]) == (1, loss.item(), 2**40 + 1)
    assert row["grad_norm"] == pytest.approx(total)
    assert layer_norms(row) == pytest.approx({"0": first, "2": last})
    assert not {"gpu_memory_gb", "compute_time", "loss_scale"} & set(row)


def test_norms_are_taken_once_a_step_and_only_with_the_training_loss(model, path):
    loss_of(model).backward()
    with Recorder(path, model=model) as recorder:
        recorder.log(1, lr=0.1, loss_scale=2.0)
        recorder.log(1, {"train": {"loss": 1.0}})
        recorder.log(1, aux_loss=1.0)
        recorder.log(2, {"val/loss": 1.0, "eval_loss": 1.0})
        recorder.log(2, loss=1.0)
    assert ["grad_norm" in row for row in rows_of(path)] == [False, True, False, False, True]


def test_the_callers_norm_wins_and_undoes_clipping_in_the_layers(model, path):
    loss_of(model).backward()
    expected = {"0": true_norm(model[0]), "2": true_norm(model[2])}
    with Recorder(path, model=model) as recorder:
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        recorder.log(1, loss=1.0, grad_norm=norm)
    [row] = rows_of(path)
    assert row["grad_norm"] == norm.item()
    assert layer_norms(row) == pytest.approx(expected, rel=1e-5)


def test_layers_zeroed_by_clipping_an_infinite_norm_are_not_recorded_as_vanished(model, path):
    loss_of(model).backward()
    model[2].bias.grad.fill_(math.inf)
    with Recorder(path, model=model) as recorder:
        recorder.log(1, loss=1.0, grad_norm=nn.utils.clip_grad_norm_(model.parameters(), 1.0))
    assert layer_norms(rows_of(path)[0]) == {"2": "nan"}


def test_nan_stays_in_its_layer(model, path):
    loss_of(model).backward()
    model[0].bias.grad[0] = math.nan
    with Recorder(path, model=model) as recorder:
        recorder.log(1, loss=1.0)
    [row] = rows_of(path)
    assert row["grad_norm"] == "nan"
    assert layer_norms(row) == {"0": "nan", "2": pytest.approx(true_norm(model[2]))}


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("stages_before_log", range(4))
def test_a_scaler_is_accounted_for_wherever_log_is_called(model, path, stages_before_log, fused):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.0, fused=fused)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024.0, growth_interval=1)
    stages = [lambda: scaler.unscale_(optimizer), lambda: scaler.step(optimizer), scaler.update]
    loss_of(model).backward()
    expected = true_norm(model)
    with Recorder(path, model=model, scaler=scaler) as recorder:
        for step in range(3):
            optimizer.zero_grad()
            for _ in range(4):
                scaler.scale(loss_of(model) / 4).backward()
            for stage in [*stages[:stages_before_log], None, *stages[stages_before_log:]]:
                recorder.log(step, loss=1.0) if stage is None else stage()
    assert [row["grad_norm"] for row in rows_of(path)] == pytest.approx([expected] * 3, rel=1e-5)
    first_scale = 2048 if stages_before_log == 3 else 1024
    assert [row["loss_scale"] for row in rows_of(path)] == [first_scale, 2 * first_scale, 4 * first_scale]


def test_a_disabled_scaler_changes_nothing(model, path, caplog):
    with Recorder(path, model=model, scaler=torch.amp.GradScaler("cpu", enabled=False)) as recorder:
        loss_of(model).backward()
        recorder.log(1, loss=1.0)
    assert rows_of(path)[0]["grad_norm"] == pytest.approx(true_norm(model))
    assert not complaints(caplog)


def test_half_double_sparse_and_frozen_parameters_together(path):
    model = nn.ModuleDict(
        {
            "wide": nn.Linear(300, 300).half(),
            "sparse": nn.Embedding(5, 2, sparse=True),
            "frozen": nn.Linear(2, 2).requires_grad_(False),
            "precise": nn.Linear(2, 2).double(),
        }
    )
    model["wide"].weight.grad = torch.full((300, 300), 1024.0).half()  # its norm is beyond float16
    model["sparse"](torch.tensor([1, 1, 3])).sum().backward()
    model["precise"].bias.grad = torch.ones(2).double()
    with Recorder(path, model=model) as recorder:
        recorder.log(1, loss=1.0)
    norms = layer_norms(rows_of(path)[0])
    assert list(norms) == ["wide", "sparse", "precise"]
    assert norms == pytest.approx({name: true_norm(model[name]) for name in norms})


def test_a_compiled_model_keeps_its_names_and_the_recorder_is_never_traced(model, path, caplog):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(model, backend=backend)
    with Recorder(path, model=compiled) as recorder:

        @torch.compile(backend=backend)
        def train(step):
            loss = loss_of(compiled)
            loss.backward()
            recorder.log(step, loss=loss)

        for step in range(1, 5):
            model.zero_grad()
            train(step)
    assert [row["grad_norm"] for row in rows_of(path)] == pytest.approx([true_norm(model)] * 4)
    assert list(layer_norms(rows_of(path)[0])) == ["0", "2"]
    assert len(graphs) == 1
    assert not complaints(caplog)


def test_training_is_bit_for_bit_the_same_and_the_model_still_pickles(model, path):
    def train(model, log):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step in range(5):
            optimizer.zero_grad()
            loss = loss_of(model)
            loss.backward()
            log(step, loss=loss)
            optimizer.step()
        return nn.utils.parameters_to_vector(model.parameters())

    unwatched = train(copy.deepcopy(model), lambda step, loss: None)
    with Recorder(path, model=model, scaler=torch.amp.GradScaler("cpu")) as recorder:
        assert torch.equal(train(model, recorder.log), unwatched)
        assert torch.equal(pickle.loads(pickle.dumps(model))[0].weight, model[0].weight)


def test_parameters_that_were_replaced_are_found_again(model, path):
    with Recorder(path, model=model) as recorder:
        model.load_state_dict(copy.deepcopy(model.state_dict()), assign=True)
        loss_of(model).backward()
        recorder.log(1, loss=1.0)
    assert rows_of(path)[0]["grad_norm"] == pytest.approx(true_norm(model))


@pytest.mark.parametrize(("watched", "advice"), [(nn.Linear(1, 1), "backward()"), ("a model", "read the model")])
def test_without_gradients_the_loss_is_still_recorded(path, caplog, watched, advice):
    with Recorder(path, model=watched) as recorder:
        for step in range(3):
            recorder.log(step, loss=1.0)
    assert [set(row) for row in rows_of(path)] == [{"step", "time", "loss"}] * 3
    assert advice in complaints(caplog)[0]


def test_forked_data_loaders_leave_the_log_alone(path):
    with Recorder(path) as recorder:
        for epoch in range(2):
            for batch in torch.utils.data.DataLoader(range(3), num_workers=1, multiprocessing_context="fork"):
                recorder.log(3 * epoch + batch.item(), loss=1.0)
    assert [line.get("event", line.get("step")) for line in lines_of(path)] == ["start", *range(6), "finish"]


@pytest.mark.parametrize(
    ("blocks", "second", "last"),
    [(12, "net.h.0.ln", "net.h.11.mlp"), (40, "net.h.0", "net.h.39"), (126, "net.h.0-2", "net.h.123-125")],
)
def test_deeper_models_get_coarser_layers(blocks, second, last):
    parts = ("ln.bias", "attn.q.weight", "attn.k.weight", "mlp.up.weight")
    names = ["net.wte.weight", *(f"net.h.{block}.{part}" for block in range(blocks) for part in parts), "head.weight"]
    layers = list(dict.fromkeys(layers_of([f"_orig_mod.module.{name}" for name in names])))
    assert len(layers) <= MOST_LAYERS
    assert layers[:2] + layers[-2:] == ["net.wte", second, last, "head"]


def test_many_unnumbered_layers_are_merged_too():
    layers = layers_of([f"conv{number}.weight" for number in range(100)])
    assert (layers[0], len(set(layers))) == ("conv0-conv1", 50)
