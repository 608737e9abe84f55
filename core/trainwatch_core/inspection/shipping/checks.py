"""Runs the checks that apply to a model, an adapter or a GGUF file."""

import re
from dataclasses import replace
from pathlib import Path

from trainwatch_core.inspection.adapter_config import CONFIG_NAME
from trainwatch_core.inspection.files import FileError
from trainwatch_core.inspection.lora import Adapter
from trainwatch_core.inspection.model import VALUES_NOT_READ, ModelReport
from trainwatch_core.inspection.shipping import token_ids
from trainwatch_core.inspection.shipping.adapter_fit import check_adapter_names, check_against_base
from trainwatch_core.inspection.shipping.base_names import BaseModules, saved_whole
from trainwatch_core.inspection.shipping.bases import base_of, folder_of
from trainwatch_core.inspection.shipping.checklist import Checklist
from trainwatch_core.inspection.shipping.folder import SideFiles, read_side_files
from trainwatch_core.inspection.shipping.gguf_model import check_gguf
from trainwatch_core.inspection.shipping.layout import WeightLayout
from trainwatch_core.inspection.shipping.new_tokens import check_new_tokens
from trainwatch_core.inspection.shipping.scales import check_scales
from trainwatch_core.inspection.shipping.stopping import check_chat
from trainwatch_core.inspection.shipping.towers import is_multimodal
from trainwatch_core.inspection.shipping.weights import check_weights, generates_text, is_encoder_decoder, is_tied
from trainwatch_core.inspection.shipping.wrappers import check_merged, check_wrappers

_WHOLE_MODEL = re.compile(r"(diffusion_)?(pytorch_|adapter_)?model\.(safetensors|bin)|.*\.index\.json", re.IGNORECASE)
_LEFT_RANDOM = "loaders will not match it, and leave the weight random"
_ADAPTERS_STOP_KEY = "eos_token_id when you generate, and to the generation_config.json of a merge"
_WEIGHTS = "weights against the config"


def with_checks(report: ModelReport, base: Path | None = None) -> ModelReport:
    """`base` is an adapter's base model, where that is not the one it names. Raises FileError only for that."""
    checklist = Checklist()
    if base and not report.adapter:
        raise FileError(report.path, "is not an adapter, so it has no base", "unsupported")
    if report.adapter:
        _check_adapter(report, report.adapter, base, checklist)
    elif report.kind == "gguf" and report.is_whole:
        check_gguf(report, checklist)
    elif report.kind != "gguf" and stands_for_its_folder(report):
        _check_model(report, read_side_files(folder_of(report), checklist), checklist)
    else:
        checklist.skip("this is one file alone" if report.is_whole else "it is incomplete", "config", "tokenizer")
    report = replace(report, checked=("headers",) if report.stamps else (), not_checked=(VALUES_NOT_READ,))
    return checklist.applied_to(report)


def stands_for_its_folder(report: ModelReport) -> bool:
    """One shard, or an optimizer's state, is not what the config beside it describes."""
    return report.path.is_dir() or bool(_WHOLE_MODEL.fullmatch(report.path.name))


def _check_model(report: ModelReport, files: SideFiles, checklist: Checklist) -> None:
    config, layout = files.configs.model, WeightLayout(report.tensors)
    if (folder_of(report) / "modules.json").exists():
        config = config | {"architectures": []}  # sentence-transformers loads no head, whatever class is named
    is_for_a_loader = any(key in config for key in ("model_type", "architectures", "_class_name"))
    if not report.is_whole or _has_placeholders(report):
        checklist.skip("the weights are incomplete", _WEIGHTS)
    elif not is_for_a_loader:
        checklist.skip("this config is not known" if config else "there is no config.json", _WEIGHTS)
    elif check_wrappers(report.tensors, _LEFT_RANDOM, checklist) and check_merged(report.tensors, checklist):
        check_weights(config, layout, checklist)
    if report.is_whole:
        check_scales(report.tensors, config, folder_of(report), checklist)
    rows = None if "text_vocab_size" in config else layout.rows  # a speech model's main embedding is of sounds
    _check_tokens(files, rows, checklist)
    if is_for_a_loader and rows:
        token_ids.check_padding_row(files.configs, rows, checklist)
    if generates_text(config) or (files.chat.template and "architectures" not in config):
        _check_stopping(files, rows, checklist)


def _has_placeholders(report: ModelReport) -> bool:
    return any(problem.code == "empty_tensor" and problem.severity == "error" for problem in report.problems)


def _check_tokens(files: SideFiles, rows: int | None, checklist: Checklist) -> None:
    if not files.tokens:
        checklist.skip(files.why_no_tokens, "token ids")
    elif not rows:
        checklist.skip("no one embedding was found", "tokenizer against the embedding")
    else:
        is_text_only = generates_text(files.configs.model) and not is_multimodal(files.configs.model)
        token_ids.check_rows(files.tokens, files.settings.special_tokens, rows, is_text_only, checklist)


def _check_stopping(files: SideFiles, rows: int | None, checklist: Checklist) -> None:
    """One fault in the stop ids shows in several ways, and is told in the first."""
    setup, special_tokens = files.chat, dict(files.settings.special_tokens)
    chat = None
    if is_encoder_decoder(files.configs.model):
        special_tokens.pop("bos_token", None)  # its decoder starts with a token of its own
    else:
        chat = check_chat(setup, checklist)
    if not _will_not_stop(checklist):
        token_ids.check_stop_is_possible(files.configs, rows, checklist)
    if files.tokens and not _will_not_stop(checklist):
        token_ids.check_ids_agree(files.configs, files.tokens, special_tokens, chat is not None, checklist)


def _will_not_stop(checklist: Checklist) -> bool:
    return any(problem.code == "will_not_stop" for problem in checklist.problems)


def _check_adapter(report: ModelReport, adapter: Adapter, given: Path | None, checklist: Checklist) -> None:
    base = base_of(report, given)
    has_config = "peft_type" in report.metadata or "lora_alpha" in report.metadata
    if not report.is_whole or not report.tensors or _has_placeholders(report):
        checklist.skip("it is incomplete", "names", "adapter against its base")
        return
    if adapter.flavour == "peft" and has_config and not check_adapter_names(report, adapter, checklist):
        base = None
        checklist.skip("its names are wrong", "adapter against its base")
    elif reason := _why_not_comparable(report, adapter, base):
        base = None
        checklist.skip(reason, "adapter against its base")
    is_in_a_folder = has_config or (adapter.flavour == "mlx" and (folder_of(report) / CONFIG_NAME).exists())
    files = read_side_files(folder_of(report), checklist) if is_in_a_folder else None
    base_files = read_side_files(folder_of(base), Checklist()) if base else None
    if base and base_files:
        task = report.metadata.get("task_type")
        modules = BaseModules(base, base_files.configs.model, has_task_head=task not in (None, "FEATURE_EXTRACTION"))
        check_against_base(report, modules, bool(files and files.tokens), checklist)
        _note_tied_target(report, base_files, checklist)
    if files:
        _check_adapters_tokenizer(report, files, base, base_files, checklist)


def _why_not_comparable(report: ModelReport, adapter: Adapter, base: ModelReport | None) -> str | None:
    if adapter.flavour in ("kohya", "diffusers") or not report.modules:
        return "only PEFT, MLX and GGUF LoRA adapters are compared"
    if base is None:
        return f"{adapter.base_model[-80:] if adapter.base_model else 'the base'} was not found; give --base"
    if (base.kind == "gguf") != (report.kind == "gguf"):
        return "only one of the two is a GGUF file"
    return None if base.is_whole else "the base is incomplete"


def _note_tied_target(report: ModelReport, base_files: SideFiles, checklist: Checklist) -> None:
    head = next((module.name for module in report.modules if module.name.rpartition(".")[2] == "lm_head"), None)
    if head and is_tied(base_files.configs.model) and not report.metadata.get("ensure_weight_tying"):
        fault = "is tied to the embedding in the base, so merging this adapter changes both"
        checklist.add("info", "tied_target", head, fault, "Untie them before a merge")


def _check_adapters_tokenizer(
    report: ModelReport, files: SideFiles, base: ModelReport | None, base_files: SideFiles | None, checklist: Checklist
) -> None:
    """An adapter may bring its own tokenizer and template, and generates with its base's stop ids."""
    if not files.tokens and not files.chat.template:
        checklist.skip(files.why_no_tokens, "token ids", "end of turn")
        return
    base_layout = WeightLayout(base.tensors if base else ())
    own_layout = WeightLayout(replace(tensor, name=f"{name}.weight") for name, tensor in saved_whole(report).items())
    rows = own_layout.rows or base_layout.rows
    if base_files:
        configs = files.configs if files.configs.generation is not None else base_files.configs
        files = replace(files, configs=configs, tokens=files.tokens or base_files.tokens)
    if rows:
        _check_tokens(files, rows, checklist)
    if report.metadata.get("task_type") not in (None, "CAUSAL_LM"):
        return
    setup = files.chat
    if setup.stop and base_files and files.configs is base_files.configs:
        setup = replace(
            setup, stop=replace(setup.stop, source=f"the base's {setup.stop.source}", key=_ADAPTERS_STOP_KEY)
        )
    chat = check_chat(setup, checklist)
    if chat and files.tokens and base_files:
        check_new_tokens(report, chat, files.tokens, base_files.tokens, base_layout, checklist)
