"""What the real loaders cannot judge here: stop ids, quantisers' scales, GGUF, and where a base is found."""

import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tiny_models as tiny
from safetensors.numpy import load_file
from tiny_models import CHATML, END, END_OF_TURN, as_chat_model, edit_json, edit_weights
from weight_files import codes, write_llama_gguf, write_safetensors

from trainwatch_core.inspection.readers import inspect
from trainwatch_tui.cli import main

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("original"))


@pytest.fixture
def model(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def test_the_tick_lists_what_it_rests_on_and_fail_on_counts_warnings(model, capsys):
    assert main(["inspect", str(as_chat_model(model)), "--fail-on", "warning"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "✔ No problems found Checked: headers, names, layers, hidden size, heads," in printed
    assert "end of turn" in printed.partition("Not checked")[0]
    as_chat_model(model, stops=[END])
    assert [main(["inspect", str(model), *flag]) for flag in ([], ["--fail-on", "warning"])] == [0, 1]
    assert "will not stop at <|im_end|>" in " ".join(capsys.readouterr().out.split())


def test_what_is_absent_or_unknown_is_not_checked(model):
    (model / "tokenizer.json").unlink()
    edit_weights(
        model / "model.safetensors", lambda tensors: {n.replace("layers", "cells"): t for n, t in tensors.items()}
    )
    report = inspect(model)
    assert report.problems == ()
    assert report.not_checked[:2] == (
        "weights against the config (this layout is not known)",
        "token ids (there is no tokenizer)",
    )


@pytest.mark.parametrize(
    ("template", "stops", "expected"),
    [
        (CHATML.replace("<|im_end|>", "</answer><|im_end|>"), [END_OF_TURN], [("info", "ids_disagree")] * 2),
        (CHATML.replace("<|im_end|>", ""), [END, 59], []),  # GLM stops at the next turn's start
        (CHATML + "{% if not add_generation_prompt %}</s>{% endif %}", [END], [("warning", "will_not_stop")]),
        (CHATML.replace("m.content", "m.content[0].text"), [END, END_OF_TURN], []),  # as for images
        (CHATML.replace("m.content", "m.text"), [END, END_OF_TURN], [("warning", "template_fails")]),
        ("{{ raise_exception('Only French.') }}", [END], [("warning", "template_fails")]),
        ("{% for m in messages %}{{ m.content }}\n{% endfor %}", [END], [("warning", "no_end_token")]),
        (CHATML.partition("{% if")[0], [END, END_OF_TURN], [("warning", "no_generation_prompt")]),
        ("{{ bos_token }}<s>" + CHATML, [END, END_OF_TURN], [("warning", "double_bos")]),
        (CHATML, [], [("warning", "will_not_stop")]),
    ],
)
def test_templates_against_stop_ids(model, template, stops, expected):
    assert codes(inspect(as_chat_model(model, template, stops))) == expected


def test_a_start_token_from_both_the_template_and_the_tokenizer_is_a_note(model):
    tiny.tokenizer(add_bos_token=True).save_pretrained(model)
    assert codes(inspect(as_chat_model(model, "{{ bos_token }}" + CHATML))) == [("info", "double_bos")]


def test_chat_tokens_need_a_template_only_if_the_model_stops_at_one(model):
    assert codes(inspect(model)) == [("info", "no_template")]
    edit_json(model / "generation_config.json", eos_token_id=[END, END_OF_TURN])
    assert codes(inspect(model)) == [("warning", "no_template")]


def test_ids_that_disagree(model):
    tiny.tokenizer(extra=[], eos_token="<s>").save_pretrained(model)
    (problem,) = inspect(model).problems
    assert (problem.code, "will not stop at <s>" in problem.message) == ("ids_disagree", True)


def test_a_token_that_is_only_named_gets_the_next_id(model):
    tiny.tokenizer([f"<{number}>" for number in range(14)]).save_pretrained(model)
    assert inspect(model).problems == ()
    edit_json(model / "tokenizer_config.json", pad_token="[PAD]")
    assert "pad_token [PAD] id 72" in inspect(model).problems[0].message


def test_a_trained_head_that_the_config_ties(model):
    edit_json(model / "config.json", tie_word_embeddings=True)
    assert ("warning", "untied_head") in codes(inspect(model))


def test_an_embedding_model_needs_no_head(model):
    edit_weights(model / "model.safetensors", lambda tensors: {n: t for n, t in tensors.items() if "lm_head" not in n})
    assert ("error", "missing_head") in codes(inspect(model))
    (model / "modules.json").write_text("[]")
    assert inspect(model).problems == ()


def test_an_index_beside_a_newer_whole_file(model):
    index = {"weight_map": {"lm_head.weight": "model-00001-of-00002.safetensors"}}
    (model / "model.safetensors.index.json").write_text(json.dumps(index))
    assert ("warning", "stale_index") in codes(inspect(model))


FP8 = {"weight": ((32, 32), ml_dtypes.float8_e4m3fn), "weight_scale_inv": ((2, 2), "f4")}
GPTQ = {"qweight": ((4, 32), "i4"), "qzeros": ((1, 4), "i4"), "scales": ((1, 32), "f2")}
BNB = {"weight": ((512, 1), "u1"), "weight.absmax": ((16,), "f4"), "weight.quant_map": ((16,), "f4")}


@pytest.mark.parametrize(
    ("layout", "settings", "contradiction"),
    [
        (FP8, {"quant_method": "fp8", "weight_block_size": [16, 16]}, {"weight_block_size": [8, 8]}),
        (GPTQ, {"quant_method": "gptq", "bits": 4}, {"bits": 8}),
        (BNB, {"quant_method": "bitsandbytes"}, None),
    ],
)
def test_quantised_weights_need_their_scales_and_their_config(model, layout, settings, contradiction):
    def errors(weights, quantization_config):
        write_safetensors(model / "model.safetensors", weights)
        edit_json(model / "config.json", quantization_config=quantization_config)
        return [code for severity, code in codes(inspect(model)) if severity == "error"]

    plain = load_file(model / "model.safetensors")
    whole = {name: values for name, values in plain.items() if "o_proj" not in name}
    for layer in range(3):
        whole |= {f"model.layers.{layer}.self_attn.o_proj.{leaf}": np.ones(*spec) for leaf, spec in layout.items()}
    assert errors(whole, settings) == []
    for leaf in list(layout)[1:]:
        lacking = {name: values for name, values in whole.items() if not name.endswith(f"1.self_attn.o_proj.{leaf}")}
        assert errors(lacking, settings) == ["missing_scale"]
    assert (
        errors(plain, settings)
        == errors(whole, contradiction and settings | contradiction)
        == ["quantisation_mismatch"]
    )


def setting(key, value):
    return lambda metadata, tensors: metadata.update({key: value})


def removing(name):
    return lambda metadata, tensors: (metadata if name in metadata else tensors).pop(name)


def with_own_end(kind, stop):
    def change(metadata, tensors):
        metadata["tokenizer.ggml.tokens"][END_OF_TURN], metadata["tokenizer.ggml.token_type"][END_OF_TURN] = (
            "<|x|>",
            kind,
        )
        metadata["tokenizer.chat_template"] = CHATML.replace("im_end", "x")
        metadata["tokenizer.ggml.eot_token_id"] = stop

    return change


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (with_own_end(3, END_OF_TURN), []),
        (with_own_end(3, END), [("warning", "will_not_stop")]),
        (with_own_end(1, END_OF_TURN), [("warning", "end_not_a_token")]),
        (removing("tokenizer.ggml.eot_token_id"), [("info", "will_not_stop")]),
        (removing("tokenizer.ggml.pre"), [("warning", "no_pre_tokenizer")]),
        (removing("tokenizer.ggml.merges"), [("error", "missing_key")]),
        (removing("blk.1.ffn_up.weight"), [("error", "missing_tensor")]),
        (removing("output_norm.weight"), [("error", "missing_tensor")]),
        (removing("llama.attention.head_count_kv"), [("error", "config_mismatch")]),
        (lambda metadata, tensors: metadata.update({"general.type": "imatrix", "llama.block_count": 9}), []),
        (setting("llama.block_count", 4), [("error", "layer_count")]),
        (setting("llama.embedding_length", 64), [("error", "config_mismatch")]),
        (lambda metadata, tensors: metadata["tokenizer.ggml.tokens"].pop(), [("error", "vocab_mismatch")]),
    ],
)
def test_gguf(model, tmp_path, change, expected):
    assert codes(inspect(write_llama_gguf(tmp_path / "m.gguf", as_chat_model(model), change=change))) == expected


def test_the_base_is_found_in_the_hub_cache(model, tmp_path, monkeypatch):
    tiny.save_adapter(adapter := tmp_path / "adapter", tiny.load(model), "someone/tiny")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    assert "someone/tiny was not found; give --base" in inspect(adapter).not_checked[0]
    shutil.copytree(model, tmp_path / "hub/models--someone--tiny/snapshots/abc")
    (refs := tmp_path / "hub/models--someone--tiny/refs").mkdir()
    (refs / "main").write_text("abc")
    assert "adapter against its base" in inspect(adapter).checked
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="nobody/nothing")
    assert "adapter against its base" in inspect(adapter, base=Path("someone/tiny")).checked


def test_an_adapter_that_resized_its_base(model, tmp_path):
    resized = tiny.load(model)
    resized.resize_token_embeddings(80, mean_resizing=False)
    tiny.save_adapter(adapter := tmp_path / "adapter", resized, model, modules_to_save=["embed_tokens", "lm_head"])
    (problem,) = inspect(adapter).problems
    assert (problem.severity, "resize_token_embeddings(80)" in problem.message) == ("error", True)
    assert not tiny.adapter_works(adapter, model)


@pytest.mark.parametrize("how", ["new", "zero", "alike", "learned"])
@pytest.mark.parametrize("trained", [{}, {"trainable_token_indices": [END_OF_TURN]}])
def test_chat_tokens_that_nobody_trained(model, tmp_path, how, trained):
    def change_row(tensors):
        head = tensors["lm_head.weight"]
        head[END_OF_TURN] = {"zero": 0, "alike": 1.01 * head[END_OF_TURN - 1]}.get(how, head[END_OF_TURN])
        return tensors

    edit_weights(as_chat_model(model) / "model.safetensors", change_row)
    if how == "new":
        tiny.tokenizer(extra=[]).save_pretrained(model)
    tiny.save_adapter(adapter := tmp_path / "adapter", tiny.load(model), model, **trained)
    tiny.tokenizer(chat_template=CHATML).save_pretrained(adapter)
    assert codes(inspect(adapter)) == ([] if trained or how == "learned" else [("warning", "untrained_tokens")])
