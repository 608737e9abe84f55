"""What changed in the files beside the weights: configs, the tokenizer and the chat template."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from trainwatch_core.common.secrets import masked
from trainwatch_core.inspection.chat_template import ChatTemplate, Conversation, RenderedChat, TemplateError
from trainwatch_core.inspection.files import FileError, read_json_if_there
from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.shipping.bases import folder_of
from trainwatch_core.inspection.shipping.checklist import Checklist
from trainwatch_core.inspection.shipping.checks import stands_for_its_folder
from trainwatch_core.inspection.shipping.folder import read_side_files
from trainwatch_core.inspection.shipping.gguf_model import gguf_chat_setup
from trainwatch_core.inspection.shipping.sample_chat import TOOL, TURNS
from trainwatch_core.inspection.shipping.stopping import ChatSetup
from trainwatch_core.inspection.shipping.vocabulary import TokenTable

_FILES = ("config.json", "generation_config.json", "adapter_config.json", "tokenizer_config.json")
# These say how or where it was saved, or are compared as tokens and prompts.
_LEFT_OUT = {
    "transformers_version", "peft_version", "_name_or_path", "name_or_path", "_from_model_config", "dtype",
    "torch_dtype", "is_local", "local_files_only", "inference_mode", "chat_template", "added_tokens_decoder",
    "general.file_type", "general.quantization_version", "general.alignment", "tokenizer.chat_template",
}  # fmt: skip
_SETS = ("target_modules", "target_parameters", "modules_to_save")  # PEFT writes them in any order
_TURNS = [{"role": role, "content": text} for role, text in TURNS]
_CHATS = {
    "a question": Conversation(_TURNS[:1], add_generation_prompt=True),
    "a whole chat": Conversation(_TURNS[:2]),
    "a chat with a system turn": Conversation([{"role": "system", "content": "Be brief"}, *_TURNS], None, True),
    "a question with a tool": Conversation(_TURNS[:1], [TOOL], add_generation_prompt=True),
}


@dataclass(frozen=True)
class SettingChange:
    file: str
    key: str
    before: object  # None where it is not set
    after: object


@dataclass(frozen=True)
class TokenChanges:
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    renumbered: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.renumbered)


@dataclass(frozen=True)
class PromptChange:
    """The first of the sample chats that the two render differently."""

    chat: str
    before: str
    after: str


@dataclass(frozen=True)
class SideChanges:
    settings: tuple[SettingChange, ...] = ()
    tokens: TokenChanges = field(default_factory=TokenChanges)
    template_changed: bool = False  # its source, which may still render the same
    prompt: PromptChange | None = None

    def __bool__(self) -> bool:
        return bool(self.settings or self.tokens or self.template_changed or self.prompt)


def side_changes(before: ModelReport, after: ModelReport, checklist: Checklist) -> SideChanges:
    old, new = _chat_setup(before), _chat_setup(after)
    if old is None or new is None:
        checklist.skip("one of the two is a file alone", "config", "tokenizer", "template")
        return SideChanges()
    is_conversion = (before.kind == "gguf") != (after.kind == "gguf")
    is_alike = not is_conversion and bool(before.adapter) == bool(after.adapter)
    old_settings, new_settings = (_settings(before), _settings(after)) if is_alike else (_roles(old), _roles(new))
    if not is_alike:  # one side names fewer
        old_settings = {key: value for key, value in old_settings.items() if key in new_settings}
        new_settings = {key: value for key, value in new_settings.items() if key in old_settings}
    if old_settings or new_settings:
        checklist.done("config" if is_alike else "start and end tokens")
    keys = [key for key in old_settings | new_settings if old_settings.get(key) != new_settings.get(key)]
    keys.sort(key=lambda key: key[0])
    settings = tuple(SettingChange(*key, old_settings.get(key), new_settings.get(key)) for key in keys)
    tokens = _token_changes(old.tokens, new.tokens, is_conversion, checklist)
    if any(
        report.adapter and not setup.tokens and not setup.template for report, setup in ((before, old), (after, new))
    ):
        return SideChanges(settings, tokens)  # an adapter with no tokenizer uses its base's
    return SideChanges(settings, tokens, old.template != new.template, _prompt_change(old, new, checklist))


def _chat_setup(report: ModelReport) -> ChatSetup | None:
    if report.kind == "gguf":
        return gguf_chat_setup(report)
    if not stands_for_its_folder(report):
        return None
    found = Checklist()
    files = read_side_files(folder_of(report), found)
    for problem in found.problems:
        raise FileError(folder_of(report) / problem.subject, problem.message)
    return files.chat


def _settings(report: ModelReport) -> dict[tuple[str, str], object]:
    if report.kind == "gguf":
        stated = {key: value for key, value in report.metadata.items() if not isinstance(value, dict)}
        files = {
            "metadata": {key: value for key, value in stated.items() if not key.startswith(("split.", "quantize."))}
        }
    else:
        files = {name: masked(read_json_if_there(folder_of(report) / name)) for name in _FILES}
    return {(name, key): value for name, content in files.items() for key, value in _flattened(content, "")}


def _flattened(content: dict[str, Any], prefix: str) -> Iterator[tuple[str, object]]:
    for key, value in content.items():
        if key in _LEFT_OUT:
            continue
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, sorted(map(str, value)) if key in _SETS and isinstance(value, list) else value


def _roles(setup: ChatSetup) -> dict[tuple[str, str], object]:
    return {
        ("tokenizer", role): text for role in ("bos_token", "eos_token") if (text := setup.special_tokens.get(role))
    }


def _token_changes(
    old: TokenTable | None, new: TokenTable | None, is_conversion: bool, checklist: Checklist
) -> TokenChanges:
    if not old or not new:
        checklist.skip("one of the two has no tokenizer" if old or new else "there is no tokenizer", "tokens")
        return TokenChanges()
    old_ids, new_ids = old.ids, new.ids
    if is_conversion:  # the converter respells words and spaces, and pads the list
        special = {text for text in old.added | new.added if text.isascii() and text.split() == [text]}
        special = {text for text in special if not text.startswith("[PAD") or text == "[PAD]"}
        old_ids, new_ids = ({text: ids[text] for text in special if text in ids} for ids in (old_ids, new_ids))
    checklist.done("special tokens" if is_conversion else "tokens")
    return TokenChanges(
        added=sorted(new_ids.keys() - old_ids.keys(), key=new_ids.__getitem__),
        removed=sorted(old_ids.keys() - new_ids.keys(), key=old_ids.__getitem__),
        renumbered=[text for text, number in old_ids.items() if new_ids.get(text, number) != number],
    )


def _prompt_change(old: ChatSetup, new: ChatSetup, checklist: Checklist) -> PromptChange | None:
    if not old.template and not new.template:
        checklist.skip("there is no chat template", "prompts")
        return None
    checklist.done("prompts")
    if (old.template, old.special_tokens) == (new.template, new.special_tokens):
        return None
    prompts = zip(_CHATS, _prompts(old), _prompts(new), strict=True)
    return next((PromptChange(chat, one, other) for chat, one, other in prompts if one != other), None)


def _prompts(setup: ChatSetup) -> list[str]:
    if not setup.template:
        return ["(no template)"] * len(_CHATS)
    results: list[RenderedChat | TemplateError]
    try:
        with ChatTemplate(setup.template, setup.special_tokens) as template:
            results = template.render_all(list(_CHATS.values()))
    except TemplateError as error:
        results = [error] * len(_CHATS)
    return [result.text if isinstance(result, RenderedChat) else f"({result})" for result in results]
