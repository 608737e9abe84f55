import shutil

import gguf
import numpy as np
import peft
import pytest
import tiny_models as tiny
import torch
from tiny_models import CHATML, as_chat_model, edit_json, edit_weights
from weight_files import write_llama_gguf

from trainwatch_core.inspection.diff import compare_files
from trainwatch_tui.cli import main

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def base(tmp_path):
    return tiny.save_model(tmp_path / "base")


def merged(base, adapter, folder, dtype=torch.float32):
    peft.PeftModel.from_pretrained(tiny.load(base), adapter).merge_and_unload().to(dtype).save_pretrained(folder)
    return folder


def codes(diff):
    return [problem.code for problem in diff.problems]


def test_settings_tokens_and_prompts_that_changed(base, tmp_path, capsys):
    after = as_chat_model(tiny.save_model(tmp_path / "after", max_position_embeddings=99), "Be good. " + CHATML)
    tiny.tokenizer(["<image>", "<|im_end|>", "<tool>"], eos_token="<|im_end|>").save_pretrained(after)
    edit_json(after / "config.json", transformers_version="1.0", hub_token="hf_abcdefghijklmnopqrstuvwxyz0123456789")
    found = compare_files(as_chat_model(base, stops=[3]), after).to_json()
    assert {change["key"]: change["after"] for change in found["settings"] if change["key"] != "hub_token"} == {
        "max_position_embeddings": 99,
        "eos_token_id": [3, 60],
        "eos_token": "<|im_end|>",
    }
    assert found["tokens"] == {"added": ["<tool>"], "removed": ["<|im_start|>"], "renumbered": ["<|im_end|>"]}
    assert found["prompt"]["after"] == "Be good. " + found["prompt"]["before"]
    assert (main(["diff", str(base), str(after)]), found["changed"]) == (1, [])
    printed = capsys.readouterr().out
    assert ("max_position_embeddings 2048 → 99" in printed, "+ Be good." in printed, "hf_abc" in printed) == (
        True,
        True,
        False,
    )


def test_a_template_that_is_only_written_differently_renders_alike(base, tmp_path):
    after = as_chat_model(tiny.save_model(tmp_path / "after"), "{# a comment #}" + CHATML)
    side = compare_files(as_chat_model(base), after).side
    assert (side.template_changed, side.prompt) == (True, None)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("LlamaForCausalLM", {}),
        ("LlamaForCausalLM", {"use_dora": True}),
        ("LlamaForCausalLM", {"target_modules": ["embed_tokens", "q_proj"], "modules_to_save": ["lm_head", "norm"]}),
        ("GPT2LMHeadModel", {"use_rslora": True, "bias": "all"}),
        ("LlavaForConditionalGeneration", {}),
        ("MixtralForCausalLM", {}),
    ],
    ids=str,
)
def test_a_merge_by_peft_is_base_plus_adapter(tmp_path, architecture, settings):
    base = tiny.save_model(tmp_path / "base", architecture)
    tiny.save_adapter(adapter := tmp_path / "adapter", tiny.load(base), base, **settings)
    for dtype in (torch.float32, torch.bfloat16):
        diff = compare_files(adapter, merged(base, adapter, tmp_path / str(dtype), dtype))
        assert (diff.kind, diff.problems, diff.differs) == ("merge", (), False)
        assert diff.update_share == pytest.approx(1, abs=0.01)
    update, truth = compare_files(base, adapter), compare_files(base, tmp_path / "torch.float32")
    true_changes = {change.name: change.relative_change for change in truth.changed}
    assert len(update.changed) >= 3
    for change in update.changed:
        assert change.relative_change == pytest.approx(true_changes[change.name], rel=1e-4)


def test_each_way_that_a_merge_goes_wrong(base, tmp_path):
    tiny.save_adapter(adapter := tmp_path / "adapter", tiny.load(base), base)
    tiny.save_adapter(other := tmp_path / "other", tiny.load(base), base)
    once = merged(base, adapter, tmp_path / "once")
    partly = merged(base, adapter, tmp_path / "partly")
    first_layer = {name: t for name, t in tiny.load_file(base / "model.safetensors").items() if ".0." in name}
    edit_weights(partly / "model.safetensors", lambda tensors: tensors | first_layer)
    wrong = [
        (tiny.save_model(tmp_path / "copy"), "update_lost"),
        (partly, "update_lost"),
        (merged(once, adapter, tmp_path / "twice"), "update_scaled"),
        (merged(base, other, tmp_path / "with another"), "other_update"),
        (merged(tiny.save_model(tmp_path / "seed", seed=1), adapter, tmp_path / "into another"), "other_base"),
    ]
    assert [codes(compare_files(adapter, model)) for model, _ in wrong] == [[code] for _, code in wrong]
    assert [compare_files(model, adapter).kind for model in (tmp_path / "copy", once)] == ["adapter", "merge"]
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="nobody/nothing")
    assert [compare_files(adapter, once, base=given).kind for given in (None, base)] == ["adapter", "merge"]


def test_a_small_update_is_lost_in_rounding(tmp_path):
    tiny.build("LlamaForCausalLM").bfloat16().save_pretrained(base := tmp_path / "base")
    tiny.save_adapter(adapter := tmp_path / "adapter", tiny.load(base), base, lora_alpha=0.004)
    diff = compare_files(adapter, merged(base, adapter, tmp_path / "merged", torch.bfloat16))
    assert (codes(diff), "rounding to BF16" in diff.problems[0].message) == (["update_lost"], True)


def test_updates_that_are_smaller_than_the_rounding_of_the_base_are_told_apart(tmp_path):
    tiny.build("LlamaForCausalLM").bfloat16().save_pretrained(base := tmp_path / "base")
    tiny.save_adapter(large := tmp_path / "large", tiny.load(base), base)
    tiny.save_adapter(small := tmp_path / "small", tiny.load(base), base, lora_alpha=0.004)
    earlier = shutil.copytree(small, tmp_path / "earlier")
    edit_weights(
        earlier / "adapter_model.safetensors",
        lambda tensors: {name: 0.8 * t + 0.2 * t[[*range(1, len(t)), 0]] for name, t in tensors.items()},
    )
    exact = peft.PeftModel.from_pretrained(tiny.load(base).float(), small).merge_and_unload()
    exact.save_pretrained(single := tmp_path / "single")
    exact.bfloat16().save_pretrained(half := tmp_path / "half")
    exact.float().save_pretrained(widened := tmp_path / "widened")
    cases = [
        (small, single, []),
        (large, single, ["other_update"]),
        (large, half, ["other_update"]),
        (earlier, single, ["other_update"]),
        (small, widened, ["update_lost"]),
    ]
    assert [codes(compare_files(adapter, model)) for adapter, model, _ in cases] == [found for *_, found in cases]


def test_a_gguf_against_its_source(tmp_path):
    source = as_chat_model(tiny.save_model(tmp_path / "source", intermediate_size=64))
    exact = compare_files(source, write_llama_gguf(tmp_path / "f32.gguf", source))
    assert (exact.differs, len(exact.unchanged), exact.not_compared, "prompts" in exact.checked) == (
        False,
        30,
        (),
        True,
    )
    rounded = compare_files(write_llama_gguf(tmp_path / "q4.gguf", source, gguf.GGMLQuantizationType.Q4_0), source)
    assert (rounded.problems, len(rounded.changed)) == ((), 23)
    assert np.median([change.relative_change for change in rounded.changed]) == pytest.approx(0.085, abs=0.01)
    other = as_chat_model(tiny.save_model(tmp_path / "other", seed=1, intermediate_size=64), "Be good. " + CHATML)
    assert codes(compare_files(other, tmp_path / "q4.gguf")) == ["not_from_source", "prompt_differs"]


def test_a_merge_that_went_on_to_gguf(tmp_path):
    base = tiny.save_model(tmp_path / "base", intermediate_size=64)
    tiny.save_adapter(adapter := tmp_path / "adapter", tiny.load(base), base)
    for source, expected in ((merged(base, adapter, tmp_path / "merged"), []), (base, ["update_lost"])):
        converted = write_llama_gguf(tmp_path / "m.gguf", source, gguf.GGMLQuantizationType.Q8_0)
        assert codes(compare_files(adapter, converted)) == expected
