"""What a folder's small files say about its tokenizer: the special tokens and the chat templates."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainwatch_core.inspection.files import FileError, as_mapping, read_json_if_there, reading, stamp_of_content

MOST_TEMPLATE_BYTES = 1_000_000


@dataclass(frozen=True)
class TokenizerSettings:
    config: dict[str, Any]  # tokenizer_config.json
    special_tokens: dict[str, str]  # by role: bos_token, eos_token, pad_token, …
    templates: dict[str, str]  # by name: "default", and sometimes "tool_use" or others
    template_file: str  # where they come from

    def template(self, with_tools: bool = False) -> str | None:
        """The one that transformers would choose."""
        return (with_tools and self.templates.get("tool_use")) or self.templates.get("default")


def read_tokenizer_settings(folder: Path) -> TokenizerSettings:
    """Files that are absent say nothing. Raises FileError for one that is broken."""
    config = read_json_if_there(folder / "tokenizer_config.json")
    older = {} if "added_tokens_decoder" in config else read_json_if_there(folder / "special_tokens_map.json")
    named = config | as_mapping(config.get("extra_special_tokens")) | older
    texts = {key: token_text(value) for key, value in named.items() if key.endswith("_token")}
    special_tokens = {key: text for key, text in texts.items() if text}
    return TokenizerSettings(config, special_tokens, *_templates(folder, config))


def token_text(token: object) -> str | None:
    """A token is saved as its text, or as an object with its options."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


def _templates(folder: Path, config: dict[str, Any]) -> tuple[dict[str, str], str]:
    files = {path.stem: path for path in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    if (default := folder / "chat_template.jinja").exists():
        files["default"] = default
    if files:
        return {name: _read_template(path) for name, path in files.items()}, default.name
    file_name, saved = "tokenizer_config.json", config.get("chat_template")
    if not saved:  # a processor keeps its own
        file_name, saved = "chat_template.json", read_json_if_there(folder / "chat_template.json").get("chat_template")
    if isinstance(saved, list):
        saved = {str(entry.get("name")): entry.get("template") for entry in map(as_mapping, saved)}
    named = saved if isinstance(saved, dict) else {"default": saved}
    return {name: source for name, source in named.items() if source and isinstance(source, str)}, file_name


def _read_template(path: Path) -> str:
    if stamp_of_content(path).size > MOST_TEMPLATE_BYTES:
        raise FileError(path, f"is over the limit of {MOST_TEMPLATE_BYTES:,} bytes for a template")
    try:
        with reading(path):
            return path.read_text(encoding="utf-8")
    except UnicodeDecodeError:
        raise FileError(path, "is not UTF-8 text") from None
