import json

import numpy as np
import peft
import pytest
import torch
from peft.tuners.lora import LoraLayer
from safetensors.numpy import load_file
from weight_files import codes, write_lora, write_safetensors

from trainwatch_core.inspection.readers import inspect
from trainwatch_core.inspection.scan import scan


class Experts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up_proj = torch.nn.Parameter(torch.randn(3, 16, 12))
        self.down_proj = torch.nn.Parameter(torch.randn(3, 12, 16))


def base_model():
    blocks = [torch.nn.ModuleDict({"q": torch.nn.Linear(16, 12), "v": torch.nn.Linear(16, 20)}) for _ in range(2)]
    parts = {"embed": torch.nn.Embedding(30, 16), "conv": torch.nn.Conv2d(6, 10, 3), "head": torch.nn.Linear(16, 2)}
    return torch.nn.ModuleDict({"layers": torch.nn.ModuleList(blocks), "experts": Experts(), **parts})


def saved_adapter(folder, config, trained=True, **options):
    torch.manual_seed(0)
    model = peft.get_peft_model(base_model(), config)
    for parameter in model.parameters():
        if trained and parameter.requires_grad:
            torch.nn.init.normal_(parameter, std=0.1)
    model.save_pretrained(folder, save_embedding_layers=False, **options)
    return model


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["q", "v"]},
        {"target_modules": r"layers\.1\..*", "use_rslora": True},
        {"target_modules": ["q", "v"], "rank_pattern": {"1.q": 2, "q": 6}, "alpha_pattern": {"^layers.0.v": 3}},
        {"target_modules": ["q"], "use_dora": True},
        {"target_modules": ["q"], "lora_bias": True, "modules_to_save": ["head"]},
        {"target_modules": ["embed", "conv"]},
        {"target_modules": [], "target_parameters": ["experts.up_proj", "experts.down_proj"]},
        {"target_modules": ["q"], "target_parameters": ["down_proj", "up_proj"], "rank_pattern": {"up_proj": 2}},
        {"target_modules": ["q"], "target_parameters": ["up_proj", "down_proj"], "rank_pattern": {"up_proj": 8}},
        {"target_modules": [], "target_parameters": ["up_proj", "down_proj"], "alpha_pattern": {"up_proj": 80}},
    ],
    ids=str,
)
def test_updates_match_those_that_peft_computes(tmp_path, settings):
    model = saved_adapter(tmp_path, peft.LoraConfig(r=4, lora_alpha=10, **settings))
    layers = {name: layer for name, layer in model.base_model.model.named_modules() if isinstance(layer, LoraLayer)}
    report = scan(inspect(tmp_path))
    assert report.problems == ()
    assert report.parameter_count == model.get_nb_trainable_parameters()[0]
    assert {module.name for module in report.modules} == layers.keys()
    for module in report.modules:
        layer = layers[module.name]
        delta = layer.get_delta_weight("default").detach()
        assert (module.rank, module.scale) == pytest.approx((layer.r["default"], layer.scaling["default"]))
        assert module.delta_norm == pytest.approx(delta.norm().item(), rel=1e-5)
        if module.experts == 1:
            singular = torch.linalg.svdvals(delta.flatten(1))[: module.rank]
            entropy = torch.special.entr(singular / singular.sum()).sum()
            assert module.effective_rank == pytest.approx(entropy.exp().item(), rel=1e-4)


@pytest.mark.parametrize("targets", [["q", "v"], ["embed"]])
def test_an_untrained_adapter_is_noticed_without_a_scan(tmp_path, targets):
    saved_adapter(tmp_path, peft.LoraConfig(target_modules=targets), trained=False)
    assert codes(inspect(tmp_path)) == codes(scan(inspect(tmp_path))) == [("warning", "untrained")]


def test_a_pickled_adapter_reads_like_a_safetensors_one(tmp_path):
    saved_adapter(tmp_path / "safe", peft.LoraConfig(target_modules=["q"]))
    saved_adapter(tmp_path / "pickled", peft.LoraConfig(target_modules=["q"]), safe_serialization=False)
    assert scan(inspect(tmp_path / "pickled")).modules == scan(inspect(tmp_path / "safe")).modules != ()


def test_another_peft_type_is_named_and_summarised(tmp_path):
    model = saved_adapter(tmp_path, peft.IA3Config(target_modules=["q"], feedforward_modules=[]))
    report = scan(inspect(tmp_path))
    assert (report.adapter.type, report.adapter.rank, report.problems) == ("IA3", None, ())
    assert report.parameter_count == model.get_nb_trainable_parameters()[0]


def test_unpaired_idle_and_misshapen_modules_are_named(tmp_path):
    path = write_lora(tmp_path) / "adapter_model.safetensors"
    weights, prefix = load_file(path), "base_model.model.layers"
    del weights[f"{prefix}.0.q_proj.lora_B.weight"]
    weights[f"{prefix}.1.q_proj.lora_B.weight"] = np.ones((16, 3), "f4")
    weights[f"{prefix}.2.q_proj.lora_B.weight"] = np.zeros((16, 4), "f4")
    write_safetensors(path, weights)
    assert [(p.code, p.subject.removeprefix("base_model.model.")) for p in scan(inspect(tmp_path)).problems] == [
        ("unpaired", "layers.0.q_proj.lora_A.weight"),
        ("shape_mismatch", "layers.1.q_proj"),
        ("untrained", "layers.2.q_proj"),
    ]


def test_a_rank_that_contradicts_the_config_is_an_error(tmp_path):
    assert set(codes(inspect(write_lora(tmp_path, r=8)))) == {("error", "rank_mismatch")}


@pytest.mark.parametrize("content", ["", "{oops", "[]", '{"peft_type": "LORA", "r": "four", "rank_pattern": {"(": 1}}'])
def test_a_bad_config_still_gives_the_weights(tmp_path, content):
    (write_lora(tmp_path) / "adapter_config.json").write_text(content)
    report = scan(inspect(tmp_path))
    assert ("error", "bad_config") in codes(report)
    assert [module.rank for module in report.modules] == [4] * 6


@pytest.mark.parametrize(
    ("content", "problem"),
    [(None, ("warning", "missing_weights")), (b"", ("error", "empty_file")), (b"junk" * 9, ("error", "corrupt"))],
)
def test_bad_weights_still_give_the_config(tmp_path, content, problem):
    weights = write_lora(tmp_path) / "adapter_model.safetensors"
    weights.unlink() if content is None else weights.write_bytes(content)
    report = inspect(tmp_path)
    assert (codes(report), report.adapter.scale) == ([problem], 2)


DOWN, UP = np.random.default_rng(0).normal(size=(4, 16)), np.random.default_rng(1).normal(size=(12, 4))
EMBEDDED = {"lora_adapter_metadata": json.dumps({"transformer.r": 4, "transformer.lora_alpha": 12})}


@pytest.mark.parametrize(
    ("flavour", "weights", "metadata", "scale"),
    [
        (
            "kohya",
            {"u_0_q.lora_down.weight": DOWN, "u_0_q.lora_up.weight": UP, "u_0_q.alpha": np.array(2.0)},
            None,
            0.5,
        ),
        ("diffusers", {"unet.q.lora.down.weight": DOWN, "unet.q.lora.up.weight": UP}, None, 1),
        ("diffusers", {"transformer.q.lora_A.weight": DOWN, "transformer.q.lora_B.weight": UP}, EMBEDDED, 3),
    ],
)
def test_single_file_adapters(tmp_path, flavour, weights, metadata, scale):
    report = scan(inspect(write_safetensors(tmp_path / "style.safetensors", weights, metadata)))
    assert (report.kind, report.adapter.flavour, report.adapter.scale) == ("adapter", flavour, scale)
    assert (report.parameter_count, report.problems) == (DOWN.size + UP.size, ())
    assert report.modules[0].delta_norm == pytest.approx(np.linalg.norm(scale * UP @ DOWN))


def test_mlx_stores_its_factors_transposed_and_its_scale_directly(tmp_path):
    write_safetensors(tmp_path / "adapters.safetensors", {"q.lora_a": DOWN.T.copy(), "q.lora_b": UP.T.copy()})
    (tmp_path / "adapter_config.json").write_text('{"lora_parameters": {"rank": 4, "scale": 20.0}, "model": "base"}')
    report = scan(inspect(tmp_path))
    assert (report.adapter.base_model, report.problems) == ("base", ())
    assert report.modules[0].delta_norm == pytest.approx(np.linalg.norm(20 * UP @ DOWN))


@pytest.mark.parametrize("decay", [1.0, 0.9, 0.5, 0.0])
@pytest.mark.parametrize("size", [1e-25, 1.0, 1e25])
def test_a_large_update_has_the_spectrum_of_the_full_matrix(tmp_path, decay, size):
    random = np.random.default_rng(0)
    mixing = np.linalg.qr(random.normal(size=(32, 32)))[0]
    down = (random.normal(size=(32, 4000)) * size).astype("f4")
    up = (random.normal(size=(40, 32)) * decay ** np.arange(32) @ mixing).astype("f4")
    path = write_safetensors(tmp_path / "a.safetensors", {"unet.q.lora_A.weight": down, "unet.q.lora_B.weight": up})
    (module,) = scan(inspect(path)).modules
    singular = np.linalg.svd(up.astype("f8") @ down.astype("f8"), compute_uv=False)[:32]
    shares = singular / singular.sum()
    assert module.delta_norm == pytest.approx(np.linalg.norm(singular), rel=1e-5, abs=0)
    assert module.effective_rank == pytest.approx(np.exp(-(shares * np.log(shares)).sum()), rel=1e-3)
