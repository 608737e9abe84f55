"""Small model files, written by the libraries that own their formats."""

import json

import gguf
import numpy as np
from safetensors.numpy import save_file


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
