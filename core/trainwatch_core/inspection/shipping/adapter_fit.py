"""An adapter's names and shapes: as PEFT will read them, and against its base."""

import re

from trainwatch_core.inspection.adapter_config import CONFIG_NAME, is_targeted
from trainwatch_core.inspection.lora import Adapter, LoraModule
from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.shipping.base_names import PEFT_PREFIX, BaseModules, saved_whole
from trainwatch_core.inspection.shipping.checklist import Checklist, and_more
from trainwatch_core.inspection.shipping.layout import IN_A_LAYER, is_plain_matrix, shape_in_words
from trainwatch_core.inspection.shipping.wrappers import check_wrappers
from trainwatch_core.inspection.tensors import Tensor

_DOES_NOTHING = "PEFT will not match it, so the model acts like its base"
_RIGHT_BASE = "Use the base that it was trained on"
_NAMED_FACTOR = re.compile(r".*\.lora_[AB]\.(?!default)\w+\.weight")  # PEFT takes its default name
_TASK_HEAD = re.compile(r"(.*\.)?(score|classifier|pre_classifier|qa_outputs|classification_head|pooler)(\..*)?")


def check_adapter_names(report: ModelReport, adapter: Adapter, checklist: Checklist) -> bool:
    """Whether PEFT will find the tensors at all."""
    if not check_wrappers(report.tensors, _DOES_NOTHING, checklist):
        return False
    factors = [module.down.name for module in report.modules]
    fix = "Save it with the PEFT model's save_pretrained"
    if factors and not factors[0].startswith("base_model.") and _may_be_converted(factors, adapter):
        fault = f"lacks the prefix {PEFT_PREFIX}, which PEFT supplies only for models whose names it converts"
        checklist.add("info", "wrapper_prefix", factors[0], fault, fix)
        return True
    if odd := [name for name in factors if not name.startswith(PEFT_PREFIX) or name.startswith(2 * PEFT_PREFIX)]:
        fault = f"does not begin with the prefix {PEFT_PREFIX} exactly once{and_more(odd)}; {_DOES_NOTHING}"
        checklist.add("error", "wrapper_prefix", odd[0], fault, fix)
    elif odd := [name for name in factors if _NAMED_FACTOR.fullmatch(name)]:
        fault = f"still has the adapter's name in it, as in a raw state dict{and_more(odd)}; {_DOES_NOTHING}"
        checklist.add("error", "wrapper_prefix", odd[0], fault, fix)
    elif odd := _untargeted(report, adapter):
        fault = f"is not among the config's target_modules{and_more(odd)}, so PEFT will drop its update"
        checklist.add("error", "not_targeted", odd[0], fault, f"Use the {CONFIG_NAME} that was saved with it")
    return not odd


def _may_be_converted(factors: list[str], adapter: Adapter) -> bool:
    """transformers 5 changed the names in mixtures of experts and in multimodal models."""
    return bool(adapter.target_parameters) or any("language_model." in name for name in factors)


def _untargeted(report: ModelReport, adapter: Adapter) -> list[str]:
    if not adapter.target_modules or adapter.target_modules == "all-linear":
        return []
    names = [module.name for module in report.modules if "lm_head" not in module.name]  # PEFT may add a tied head
    return [name for name in names if not _is_adapted(name, adapter)]


def _is_adapted(module: str, adapter: Adapter) -> bool:
    """A target parameter with no module in its name is an expert's or a router's."""
    owner = module.replace(".base_layer", "")
    owners = [target.rpartition(".")[0] for target in adapter.target_parameters]
    is_an_expert = "" in owners and bool(re.search(r"expert|router|gate$", owner))
    return is_targeted(module, adapter.target_modules) or is_targeted(owner, owners) or is_an_expert


def check_against_base(report: ModelReport, base: BaseModules, has_tokenizer: bool, checklist: Checklist) -> None:
    found = {module.name: base.find(module.name) for module in report.modules}
    absent = [name for name, tensor in found.items() if tensor is None and not _TASK_HEAD.fullmatch(name)]
    if report.metadata.get("layer_replication"):
        checklist.skip("it repeats the base's layers", "adapter against its base")
        return
    checklist.done("adapter against its base")
    if not _report_absent(absent, base, checklist) and report.adapter and report.adapter.flavour == "peft":
        _check_no_layer_is_left_out(report, report.adapter, base, checklist)
    resized = _check_saved_whole(report, base, has_tokenizer, checklist)
    misfits = [(m, weight) for m in report.modules if (weight := found[m.name]) and not _fits(m, weight)]
    misfits = [(module, weight) for module, weight in misfits if not (resized and _is_table(weight, base))]
    if misfits:
        module, weight = misfits[0]
        update = "×".join(map(str, module.update_shape))
        fault = f"has an update of {update}{and_more(misfits)}, but the base's weight is {shape_in_words(weight)}"
        checklist.add("error", "base_mismatch", module.name, f"{fault}, so the adapter will not load", _RIGHT_BASE)


def _report_absent(absent: list[str], base: BaseModules, checklist: Checklist) -> bool:
    """Whether any is surely absent."""
    certain = [name for name in absent if base.misplaced(name) or base.is_sure_to_lack(name)]
    if len(certain) < len(absent):
        checklist.skip("loaders may rename them", f"{len(absent) - len(certain):,} of its modules")
    if not certain:
        return False
    other = base.misplaced(certain[0])
    if other:
        fault = f"is named {other} in the base{and_more(certain)}, so loaders skip it and serve the base unchanged"
        fix = "Load the base with the class that it was trained with, or rename the adapter's tensors"
    else:
        fault, fix = f"is not in the base{and_more(certain)}, so its update is silently dropped", _RIGHT_BASE
    checklist.add("error", "base_mismatch", certain[0], fault, fix)
    return True


def _check_no_layer_is_left_out(report: ModelReport, adapter: Adapter, base: BaseModules, checklist: Checklist) -> None:
    """A deeper base takes the adapter without complaint."""
    if report.metadata.get("layers_to_transform") is not None or report.metadata.get("exclude_modules"):
        return
    names = {module.name for module in report.modules}
    kinds = {(found["stack"], found["rest"]) for name in names if (found := IN_A_LAYER.fullmatch(name))}
    left_out = []
    for stack, rest in sorted(kinds):
        layers = list(base.layers_of(stack).items())[: base.stated_depth]
        for number, layer in layers:
            name = f"{stack}.{number}.{rest}"
            is_there = base.find(name) or ("experts" in rest and any("experts" in each for each in layer))
            if name not in names and is_there and _is_adapted(name, adapter):
                left_out.append(name)
    if left_out:
        fault = f"is targeted in the base but is not in the adapter{and_more(left_out)}, so it stays untrained"
        checklist.add("warning", "base_mismatch", left_out[0], fault, _RIGHT_BASE)


def _check_saved_whole(report: ModelReport, base: BaseModules, has_tokenizer: bool, checklist: Checklist) -> bool:
    """Whether the adapter was trained with another number of tokens."""
    for name, tensor in saved_whole(report).items():
        weight = None if _TASK_HEAD.fullmatch(name) else base.find(name)
        if not weight or weight.shape == tensor.shape or (len(weight.shape or ()) > 1 and not is_plain_matrix(weight)):
            continue
        shape, base_shape = tensor.shape or (), weight.shape or ()
        if _is_table(weight, base) and shape[1:] == base_shape[1:]:
            fault = (
                f"has {shape[0]:,} rows, but the base's vocabulary has {base_shape[0]:,}, so PeftModel will not load it"
            )
            fix = f"Call resize_token_embeddings({shape[0]}) on the base first, or ship a merged model"
            # AutoPeftModel resizes the base to the tokenizer that lies beside the adapter.
            checklist.add("warning" if has_tokenizer else "error", "base_mismatch", name, fault, fix)
            return True
        fault = f"is {shape_in_words(tensor)}, but the base's is {shape_in_words(weight)}, so the adapter will not load"
        checklist.add("error", "base_mismatch", name, fault, _RIGHT_BASE)
        break
    return False


def _is_table(weight: Tensor, base: BaseModules) -> bool:
    return weight is base.layout.embedding or weight is base.layout.head


def _fits(module: LoraModule, weight: Tensor) -> bool:
    """Embeddings and GPT-2's layers are stored transposed. Of a packed weight only the count is known."""
    outputs, inputs = module.update_shape
    if module.experts > 1 or len(module.down.shape or ()) > 2 or _TASK_HEAD.fullmatch(module.name):
        return True
    if is_plain_matrix(weight):
        return weight.shape in ((outputs, inputs), (inputs, outputs))
    return weight.parameters <= weight.elements or weight.parameters == outputs * inputs
