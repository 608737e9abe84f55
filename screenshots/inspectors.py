"""Real files for the inspectors' screenshots: a downloaded model, and a LoRA, a GGUF and a table made from it."""

import inspect
import json
import shutil
import sys
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_STEPS, _TOKENS = 12, 64


def scenes(scratch: Path) -> dict[str, Path]:
    """Screenshot name -> the path to open."""
    import torch
    from huggingface_hub import hf_hub_download
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = scratch / "finetune"
    base = folder / "SmolLM2-135M-Instruct"
    base.mkdir(parents=True)
    for name in (
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    ):
        shutil.copyfile(hf_hub_download(MODEL, name), base / name)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(base)
    documents = _docstrings(tokenizer)
    _write_table(documents, folder / "docstrings.parquet")
    _write_chats(documents, folder / "chats.jsonl")
    _write_gguf(model, tokenizer, folder / "smollm2-mixed.gguf")
    _train_lora(model, documents, folder / "docstring-lora")
    return {
        "shipping": _export_with_the_base_models_stop_token(base, folder / "export"),
        "safetensors": base / "model.safetensors",
        "lora": folder / "docstring-lora",
        "gguf": folder / "smollm2-mixed.gguf",
        "table": folder / "docstrings.parquet",
        "conversation": folder / "chats.jsonl",
    }


def _export_with_the_base_models_stop_token(model: Path, folder: Path) -> Path:
    """A common slip: the chat model is saved with the settings of the model that it was tuned from."""
    shutil.copytree(model, folder)
    for name in ("config.json", "generation_config.json"):
        settings = json.loads((folder / name).read_text())
        (folder / name).write_text(json.dumps(settings | {"eos_token_id": 0}))
    return folder


def _docstrings(tokenizer: Any) -> list[dict[str, Any]]:
    """The training data: what Python's standard library says about itself."""
    packages = ["argparse", "asyncio", "collections", "decimal", "difflib", "inspect", "logging", "os", "pathlib"]
    packages += ["random", "statistics", "subprocess", "tarfile", "threading", "typing", "unittest", "zipfile"]
    documents = []
    for package in packages:
        members = inspect.getmembers(__import__(package))
        members += [pair for _, owner in members if inspect.isclass(owner) for pair in vars(owner).items()]
        for name, member in members:
            if not name.startswith("_") and callable(member) and (text := inspect.getdoc(member)):
                tokens = tokenizer.encode(text)
                documents.append(
                    {
                        "package": package,
                        "name": name,
                        "kind": "class" if inspect.isclass(member) else "function",
                        "text": text,
                        "input_ids": tokens,
                        "tokens": len(tokens),
                        "chars_per_token": len(text) / len(tokens),
                        "has_example": ">>>" in text,
                    }
                )
    return documents


def _write_table(documents: list[dict[str, Any]], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.Table.from_pylist(documents), path, row_group_size=500, compression="zstd")


def _write_chats(documents: list[dict[str, Any]], path: Path) -> None:
    """Each docstring as two questions: its first paragraph answers one, and the rest the other."""
    with path.open("w") as file:
        for document in documents:
            summary, _, details = document["text"].partition("\n\n")
            if document["package"] == "statistics" and details:
                turns = [
                    ("system", "You answer questions about Python's standard library, briefly."),
                    ("user", f"What does {document['package']}.{document['name']} do?"),
                    ("assistant", summary),
                    ("user", "Tell me more, with an example if you have one."),
                    ("assistant", details),
                ]
                print(json.dumps({"messages": [{"role": role, "content": text} for role, text in turns]}), file=file)


def _write_gguf(model: Any, tokenizer: Any, path: Path) -> None:
    import gguf

    config, types = model.config, gguf.GGMLQuantizationType
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("SmolLM2 135M Instruct")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_merges(
        [" ".join(pair) for pair in json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]]
    )
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))))
    writer.add_chat_template(tokenizer.chat_template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        precise = types.Q8_0 if "embed" in name else types.Q5_0 if "down_proj" in name or "v_proj" in name else None
        kind = types.F32 if parameter.ndim == 1 else precise or types.Q4_0
        data = gguf.quantize(parameter.detach().numpy(), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _train_lora(model: Any, documents: list[dict[str, Any]], folder: Path) -> None:
    import torch
    from peft import LoraConfig, get_peft_model

    model = get_peft_model(model, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"))
    model.peft_config["default"].base_model_name_or_path = MODEL
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    long_enough = [document["input_ids"][:_TOKENS] for document in documents if document["tokens"] >= _TOKENS]
    for batch in torch.tensor(long_enough)[torch.randperm(len(long_enough))].split(2)[:_STEPS]:
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)


if __name__ == "__main__":
    for scene, path in scenes(Path(sys.argv[1])).items():
        print(scene, path)
