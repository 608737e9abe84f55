"""The small files that lie beside a model's or an adapter's weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainwatch_core.inspection.files import FileError, read_json_object
from trainwatch_core.inspection.shipping.checklist import Checklist
from trainwatch_core.inspection.shipping.stopping import ChatSetup
from trainwatch_core.inspection.shipping.token_ids import GENERATION_CONFIG, Configs
from trainwatch_core.inspection.shipping.vocabulary import TokenTable, read_token_table
from trainwatch_core.inspection.tokenizer_files import TokenizerSettings, read_tokenizer_settings


@dataclass(frozen=True)
class SideFiles:
    configs: Configs
    settings: TokenizerSettings
    tokens: TokenTable | None
    why_no_tokens: str

    @property
    def chat(self) -> ChatSetup:
        settings = self.settings
        template = settings.template() or next(iter(settings.templates.values()), None)
        return ChatSetup(template, settings.template_file, settings.special_tokens, self.tokens, self.configs.stop)


def read_side_files(folder: Path, checklist: Checklist) -> SideFiles:
    """A file that is there but broken is a problem. One that is absent is not."""
    configs = Configs(_config(folder / "config.json", checklist) or {}, _config(folder / GENERATION_CONFIG, checklist))
    settings, tokens = TokenizerSettings({}, {}, {}, ""), None
    why_no_tokens = "only tokenizer.json, vocab.json and vocab.txt are read"
    if not any(folder.glob("*.model")):  # SentencePiece's
        why_no_tokens = "there is no tokenizer"
    try:
        settings = read_tokenizer_settings(folder)
        tokens = read_token_table(folder, settings)
    except FileError as error:
        why_no_tokens = "the tokenizer is broken"
        fault = f"{error.cause}, so the tokenizer will not load"
        checklist.add("error", "bad_tokenizer", error.path.name, fault, "Save the tokenizer again")
    return SideFiles(configs, settings, tokens, why_no_tokens)


def _config(path: Path, checklist: Checklist) -> dict[str, Any] | None:
    try:
        return read_json_object(path) if path.exists() else None
    except FileError as error:
        checklist.add("error", "bad_config", path.name, f"{error.cause}, so no loader can use it", "Save it again")
        return None
