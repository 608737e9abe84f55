"""Small model files, written by the libraries that own their formats."""

import json

import gguf
import numpy as np
from safetensors.numpy import load_file, save_file


def layered_weights(layers=3, seed=0):
    # RandomState's stream is frozen, which keeps snapshots stable across numpy versions.
    random = np.random.RandomState(seed)
    weights = {"embed.weight": random.normal(size=(96, 32)), "norm.weight": np.ones(32)}
    for layer in range(layers):
        for name, rows in (("attn.q", 32), ("attn.v", 32), ("mlp.up", 64)):
            weights[f"layers.{layer}.{name}.weight"] = random.normal(0, 0.02 * (1 + layer + rows / 32), (rows, 32))
    return {name: values.astype(np.float32) for name, values in weights.items()}


def write_safetensors(path, weights=None, metadata=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(layered_weights() if weights is None else weights, path, metadata)
    return path


def write_sharded(folder, weights, shards=2):
    files = {name: f"model-{i % shards + 1:05d}-of-{shards:05d}.safetensors" for i, name in enumerate(weights)}
    for file in set(files.values()):
        write_safetensors(folder / file, {name: weights[name] for name in weights if files[name] == file})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    return folder


def write_gguf(path, weights=None, kind=None, describe=lambda writer: None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_context_length(2048)
    writer.add_token_list([f"token{index}" for index in range(300)])
    describe(writer)
    for name, values in (layered_weights() if weights is None else weights).items():
        if kind and values.ndim > 1:
            writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_llama_gguf(path, source, kind=None, change=lambda metadata, tensors: None):
    """A tiny Llama of `tiny_models`, laid out as llama.cpp's converter does it."""
    config = json.loads((source / "config.json").read_text())
    names, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"]), {}
    for name, values in load_file(source / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            halves = values.reshape(-1, 2, config["head_dim"] // 2, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        tensors[names.get_name(name, [".weight"])] = values
    words = ["<unk>", "<pad>", "<s>", "</s>", "user", "assistant", *(f"w{number}" for number in range(52))]
    words += ["<image>", "<|im_start|>", "<|im_end|>"]
    spare = [f"[PAD{number}]" for number in range(len(words), config["vocab_size"])]
    metadata = {
        "llama.block_count": config["num_hidden_layers"],
        "llama.context_length": 64,
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.merges": ["w 0"],
        "tokenizer.ggml.tokens": words + spare,
        "tokenizer.ggml.token_type": [3 if word.startswith("<") else 1 for word in words] + [5] * len(spare),
        "tokenizer.ggml.bos_token_id": 2,
        "tokenizer.ggml.eos_token_id": 3,
    }
    if (template := source / "chat_template.jinja").exists():
        metadata |= {"tokenizer.chat_template": template.read_text(), "tokenizer.ggml.eot_token_id": 60}
    change(metadata, tensors)

    def describe(writer):
        writer.kv_data[0] = {"general.architecture": writer.kv_data[0]["general.architecture"]}
        for key, value in metadata.items():
            {int: writer.add_uint32, str: writer.add_string, list: writer.add_array}[type(value)](key, value)

    return write_gguf(path, tensors, kind, describe)


def write_lora(folder, layers=3, **config):
    random, weights = np.random.RandomState(0), {}
    for layer in range(layers):
        for module in ("q_proj", "v_proj"):
            name = f"base_model.model.layers.{layer}.{module}"
            weights[f"{name}.lora_A.weight"] = random.normal(size=(4, 16)).astype(np.float32)
            weights[f"{name}.lora_B.weight"] = random.normal(0, 0.01 * (1 + layer), (16, 4)).astype(np.float32)
    write_safetensors(folder / "adapter_model.safetensors", weights)
    settings = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "target_modules": ["q_proj", "v_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(settings | config))
    return folder


def cut(path, byte_count):
    with path.open("r+b") as file:
        file.truncate(path.stat().st_size - byte_count)
    return path


def codes(report):
    return [(problem.severity, problem.code) for problem in report.problems]
