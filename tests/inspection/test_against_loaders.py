"""Each architecture, sound and then changed in each way. Whether it still works is for transformers and PEFT to say."""

import re
import shutil

import pytest
import tiny_models as tiny
import torch
from tiny_models import ARCHITECTURES, CHATML, END, as_chat_model, edit_json, edit_weights

from trainwatch_core.inspection.readers import inspect

LAYERS = ("num_hidden_layers", "n_layer", "num_layers", "encoder_layers")
WIDTH = ("hidden_size", "n_embd", "d_model")
HEADS = ("num_attention_heads", "n_head", "num_heads", "encoder_attention_heads")
MLP = ("intermediate_size", "d_ff", "encoder_ffn_dim")
EMBEDDING = r"embed_tokens|wte|embed_in|word_embeddings|shared"
LAST_OUTPUT = r"\.2\..*(o_proj|out_proj|attn\.c_proj|attention\.(output\.)?dense|SelfAttention\.o)\.weight"


def setting(keys, change):
    def edit(config):
        text = config.get("text_config", config)
        for key in (key for key in keys if text.get(key)):
            text[key] = change(text[key])
        if "layer_types" in text:
            text["layer_types"] = (text["layer_types"] * 2)[: text["num_hidden_layers"]]

    return lambda folder: edit_json(folder / "config.json", edit)


def weights(change):
    return lambda folder: edit_weights(next(folder.glob("*model.safetensors")), change)


def renamed(change):
    return weights(lambda tensors: {change(name): tensor for name, tensor in tensors.items()})


def without(pattern):
    return weights(lambda tensors: {name: tensor for name, tensor in tensors.items() if not re.search(pattern, name)})


def emptied(tensors):
    return {name: torch.zeros(0) if tensor.ndim > 1 else tensor for name, tensor in tensors.items()}


def with_more_rows(tensors):
    return {name: torch.cat([t, t[:8]]) if t.shape[:1] == (tiny.ROWS,) else t for name, t in tensors.items()}


def untied(folder):
    def edit(config):
        config["tie_word_embeddings"] = config.get("text_config", config)["tie_word_embeddings"] = False

    edit_json(folder / "config.json", edit)


def sharded(folder):
    model = tiny.load(folder)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="40KB")


def with_an_older_index(folder):
    sharded(folder)
    index = folder / "model.safetensors.index.json"
    index.write_text(re.sub(r"-of-\d+", "-of-00099", index.read_text()))


def as_a_pickle(folder):
    torch.save(tiny.load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def with_tokens(count):
    extra = ["<image>", *(f"<extra_{number}>" for number in range(count))]
    return lambda folder: tiny.tokenizer(extra).save_pretrained(folder)


def cut_short(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-30])


# name: the change, and the codes that would name its cause
CHANGES = {
    "nothing": (lambda folder: None, ""),
    "sharded": (sharded, ""),
    "a pickle": (as_a_pickle, ""),
    "tokens in the spare rows": (with_tokens(10), ""),
    "a layer more": (setting(LAYERS, lambda count: count + 1), "layer_count"),
    "a layer less": (setting(LAYERS, lambda count: count - 1), "layer_count"),
    "wider": (setting(WIDTH, lambda size: 2 * size), "config_mismatch"),
    "twice the heads": (setting(HEADS, lambda count: 2 * count), "config_mismatch"),
    "an odd number of heads": (setting(HEADS, lambda count: count + 1), "config_mismatch"),
    "other key heads": (setting(["num_key_value_heads"], lambda count: 2 * count), "config_mismatch"),
    "a wider MLP": (setting(MLP, lambda size: size + 8), "config_mismatch"),
    "more experts": (setting(["num_local_experts", "num_experts"], lambda count: count + 1), "config_mismatch"),
    "a larger vocab_size": (setting(["vocab_size"], lambda size: size + 1), "vocab_mismatch"),
    "resized": (weights(with_more_rows), "vocab_mismatch"),
    "untied": (untied, "missing_head"),
    "no head": (without(r"lm_head|embed_out"), "missing_head"),
    "no embedding": (without(EMBEDDING), "missing_embedding"),
    "a tensor less": (without(LAST_OUTPUT), "missing_tensor"),
    "no final norm": (without(r"model\.norm\.|ln_f|(neox|coder)\.final_layer_norm"), "missing_tensor"),
    "compiled": (renamed(lambda name: f"_orig_mod.{name}"), "wrapper_prefix"),
    "parallel": (renamed(lambda name: f"module.{name}"), "wrapper_prefix"),
    "not merged": (renamed(lambda name: f"base_model.model.{name}"), "unmerged_adapter"),
    "ZeRO-3": (weights(emptied), "empty_tensor"),
    "an older index": (with_an_older_index, "stale_index"),
    "tokens past the rows": (with_tokens(20), "token_beyond_embedding"),
    "padding past the rows": (setting(["pad_token_id"], lambda _: tiny.ROWS), "token_beyond_embedding"),
    "half a tokenizer": (cut_short("tokenizer.json"), "bad_tokenizer"),
    "half a config": (cut_short("config.json"), "bad_config"),
}
CHAT_CHANGES = {
    "a chat model": (as_chat_model, ""),
    "the base's stop token": (lambda folder: as_chat_model(folder, stops=[END]), "will_not_stop"),
    "another template": (lambda folder: as_chat_model(folder, CHATML.replace("im_end", "eot_id")), "end_not_a_token"),
    "a broken template": (lambda folder: as_chat_model(folder, CHATML.replace("endfor", "end")), "template_fails"),
}


def configured(**settings):
    return lambda folder: edit_json(folder / "adapter_config.json", **settings)


ADAPTER_CHANGES = {
    "nothing": (lambda folder: None, ""),
    "compiled": (renamed(lambda name: f"_orig_mod.{name}"), "wrapper_prefix"),
    "no prefix": (renamed(lambda name: name.removeprefix("base_model.model.")), "wrapper_prefix"),
    "a raw state dict": (renamed(lambda name: re.sub(r"(lora_[AB])", r"\1.default", name)), "wrapper_prefix"),
    "another path": (
        renamed(lambda name: name.replace("base_model.", "base_model.model.language_model.")),
        "base_mismatch",
    ),
    "another rank": (configured(r=8), "rank_mismatch"),
    "other targets": (configured(target_modules=["nothing"]), "not_targeted"),
    "ZeRO-3": (weights(emptied), "empty_tensor"),
}
BASE_CHANGES = {"a wider base": (WIDTH, 64), "a shallower base": (LAYERS, 2), "a deeper base": (LAYERS, 4)}
# Qwen2-VL is saved under other paths than it runs with, so wrong ones cannot be told from the files.
KNOWN_MISSES = {"Qwen2VLForConditionalGeneration": {"no prefix", "another path"}}


@pytest.fixture(scope="module", params=ARCHITECTURES)
def sound(request, tmp_path_factory):
    return request.param, tiny.save_model(tmp_path_factory.mktemp("sound"), request.param)


def contents(folder):
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    return files | {"config.json": files["config.json"].translate(None, b" \n")}


def disagreement(works, report, cause):
    codes = {problem.code for problem in report.problems if problem.severity != "info"}
    if works:
        return f"works, but has {codes}" if codes else None
    return None if cause in codes else f"does not work, and has {codes or 'no problem'}"


@pytest.mark.filterwarnings("ignore")
def test_models(sound, tmp_path):
    architecture, original = sound
    chats = architecture.endswith(("CausalLM", "LMHeadModel")) or "text_config" in ARCHITECTURES[architecture]
    wrong = {}
    for name, (change, cause) in (CHANGES | (CHAT_CHANGES if chats else {})).items():
        change(folder := shutil.copytree(original, tmp_path / name))
        if name == "nothing" or contents(folder) != contents(original):
            works = tiny.works(folder)
            assert works or cause, name
            wrong[name] = disagreement(works, inspect(folder), cause)
    assert {name: how for name, how in wrong.items() if how} == {}


@pytest.mark.filterwarnings("ignore")
def test_adapters(sound, tmp_path):
    architecture, base = sound
    tiny.save_adapter(original := tmp_path / "adapter", tiny.load(base), base)
    wrong = {}
    for name, (change, cause) in ADAPTER_CHANGES.items():
        change(folder := shutil.copytree(original, tmp_path / name))
        wrong[name] = disagreement(tiny.adapter_works(folder, base), inspect(folder), cause)
    settings = ARCHITECTURES[architecture].get("text_config", ARCHITECTURES[architecture])
    for name, (keys, value) in BASE_CHANGES.items():
        other = tiny.save_model(tmp_path / name, architecture, **{key: value for key in keys if key in settings})
        wrong[name] = disagreement(tiny.adapter_works(original, other), inspect(original, base=other), "base_mismatch")
    assert {name for name, how in wrong.items() if how} <= KNOWN_MISSES.get(architecture, set()), wrong
