"""Tiny models of real architectures, saved by transformers, and the real loaders as their judge."""

import json
import warnings

import peft
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

CHATML = (
    "{% for m in messages %}<|im_start|> {{ m.role }} {{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|> assistant {% endif %}"
)
WORDS = ["<unk>", "<pad>", "<s>", "</s>", "user", "assistant", *(f"w{number}" for number in range(52))]
PAD, START, END, IMAGE, END_OF_TURN, ROWS = 1, 2, 3, 58, 60, 72  # the last rows are spare

TOKENS = {"vocab_size": ROWS, "pad_token_id": PAD, "bos_token_id": START, "eos_token_id": END}
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "num_attention_heads": 4}
DENSE = TOKENS | SIZES | {"num_key_value_heads": 2}
VISION = SIZES | {"hidden_size": 16, "num_hidden_layers": 2, "image_size": 8, "patch_size": 4}
TWO_SIDED = TOKENS | {"d_model": 32, "decoder_start_token_id": PAD}
BART = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in
        {"layers": 3, "attention_heads": 4, "ffn_dim": 48}.items()}  # fmt: skip
ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [1, 1, 2]}}
ARCHITECTURES = {
    "LlamaForCausalLM": DENSE,
    "Qwen3ForCausalLM": DENSE | {"head_dim": 16, "tie_word_embeddings": True},
    "Gemma2ForCausalLM": DENSE | {"head_dim": 16},
    "Phi3ForCausalLM": DENSE,
    "GPT2LMHeadModel": TOKENS | {"n_embd": 32, "n_layer": 3, "n_head": 4},
    "GPTNeoXForCausalLM": TOKENS | SIZES,
    "MixtralForCausalLM": DENSE | {"num_local_experts": 4},
    "Qwen3MoeForCausalLM": DENSE | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 12},
    "BertForMaskedLM": TOKENS | SIZES,
    "RobertaForSequenceClassification": TOKENS | SIZES | {"num_labels": 3},
    "T5ForConditionalGeneration": TWO_SIDED | {"d_kv": 8, "d_ff": 48, "num_layers": 3, "num_heads": 4},
    "BartForConditionalGeneration": TWO_SIDED | BART,
    "LlavaForConditionalGeneration": {
        "text_config": DENSE | {"model_type": "llama"},
        "vision_config": VISION | {"model_type": "clip_vision_model"},
        "image_token_id": IMAGE,
    },
    "Qwen2VLForConditionalGeneration": {
        "text_config": DENSE | ROPE,
        "vision_config": {"depth": 2, "embed_dim": 16, "hidden_size": 32, "num_heads": 2},
        "image_token_id": IMAGE,
    },
}


def tokenizer(extra=("<image>", "<|im_start|>", "<|im_end|>"), **settings):
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.add_special_tokens([*WORDS[:4], *extra])
    named = {"unk_token": "<unk>", "pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, **named | settings)


def build(architecture, seed=0, **changes):
    torch.manual_seed(seed)
    model_class = getattr(transformers, architecture)
    settings = json.loads(json.dumps(ARCHITECTURES[architecture]))
    settings.get("text_config", settings).update(changes)
    return model_class(model_class.config_class(**settings))


def save_model(folder, architecture="LlamaForCausalLM", **changes):
    model = build(architecture, **changes)
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def save_adapter(folder, base, base_name=None, **settings):
    """Gives the PEFT model, with an update that is not zero."""
    model = peft.get_peft_model(base, peft.LoraConfig(**{"r": 4, "target_modules": "all-linear"} | settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder, save_embedding_layers=False)
    edit_json(folder / "adapter_config.json", base_model_name_or_path=base_name and str(base_name))
    return model


def as_chat_model(folder, template=CHATML, stops=(END, END_OF_TURN)):
    (folder / "chat_template.jinja").write_text(template)
    edit_json(folder / "generation_config.json", eos_token_id=list(stops), _from_model_config=False)
    return folder


def edit_json(path, change=None, **settings):
    content = json.loads(path.read_text()) | settings
    if change:
        change(content)
    path.write_text(json.dumps(content))


def edit_weights(path, change):
    save_file(change(load_file(path)), path, {"format": "pt"})


def load(folder):
    """Raises if transformers refuses the model, or makes up or drops any weight."""
    model_class = getattr(transformers, json.loads((folder / "config.json").read_text())["architectures"][0])
    model, found = model_class.from_pretrained(folder, output_loading_info=True)
    assert not any(found.values()), found
    return model


def run(model, words):
    ids = torch.tensor([[number for number in words.get_vocab().values() if number != IMAGE] + [END]])
    if (padding := getattr(model.config.get_text_config(), "pad_token_id", None)) is not None:
        ids[0, 0] = padding
    model(input_ids=ids, **{"decoder_input_ids": ids} if model.config.is_encoder_decoder else {})


def chat_stops(model, words):
    """The model is made to write the reply as its template has it. Generation must end with that."""
    chat = [{"role": "user", "content": "w1"}, {"role": "assistant", "content": "w2"}]
    prompt = words.apply_chat_template(chat[:1], add_generation_prompt=True)["input_ids"]
    whole = words.apply_chat_template(chat)["input_ids"]
    script = whole + words.encode("w3 w3", add_special_tokens=False)
    written = model.generate(
        torch.tensor([prompt]), max_length=len(script), prefix_allowed_tokens_fn=lambda _, ids: [script[len(ids)]]
    )
    return written[0].tolist() == whole


def works(folder):
    try:
        model, words = load(folder), transformers.PreTrainedTokenizerFast.from_pretrained(folder)
        run(model, words)
        return not words.chat_template or chat_stops(model, words)
    except Exception:
        return False


def adapter_works(folder, base_folder):
    """PEFT must take every tensor of the adapter, and find one for every module that it targets."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Found missing adapter keys")
            model = peft.PeftModel.from_pretrained(load(base_folder), folder)
        saved = load_file(folder / "adapter_model.safetensors")
        loaded = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
        return sorted(t.sum().item() for t in loaded.values()) == sorted(t.sum().item() for t in saved.values())
    except Exception:
        return False
