"""Whether generation stops: the chat template, against the tokens and the ids that end it."""

from collections.abc import Mapping
from dataclasses import dataclass

from trainwatch_core.inspection.chat_template import TemplateError
from trainwatch_core.inspection.shipping.checklist import Checklist, in_words
from trainwatch_core.inspection.shipping.sample_chat import MARKER, SampleChat, sample_chat
from trainwatch_core.inspection.shipping.vocabulary import TokenTable

_ENDS_OF_TURNS = ("<|im_end|>", "<|eot_id|>", "<end_of_turn>", "<|end|>", "<|END_OF_TURN_TOKEN|>", "<turn|>")
_MOST_NAMED = 4


@dataclass(frozen=True)
class StopRule:
    """What ends generation, and where that is written."""

    source: str
    key: str
    ids: tuple[int, ...]
    strings: tuple[str, ...] = ()
    known_to_llama_cpp: tuple[str, ...] = ()  # tokens that it stops at by their text, whatever the ids say


@dataclass(frozen=True)
class ChatSetup:
    template: str | None
    template_file: str
    special_tokens: Mapping[str, str]
    tokens: TokenTable | None
    stop: StopRule | None


def check_chat(setup: ChatSetup, checklist: Checklist) -> SampleChat | None:
    """Gives the rendered chat, if there is one."""
    if not setup.template:
        checklist.skip("there is no chat template", "end of turn")
        _check_needs_no_template(setup, checklist)
        return None
    checklist.done("chat template")
    chat = _rendered(setup.template, setup, checklist)
    if chat is None:
        checklist.skip("the template fails", "end of turn")
        return None
    if opening := chat.missing_from_prompt:
        fault = f"ignores add_generation_prompt, so a prompt lacks {opening[:80]!r} and the model may not answer"
        checklist.add("warning", "no_generation_prompt", setup.template_file, fault, "Write that when it is true")
    if setup.tokens is None:
        checklist.skip("there is no tokenizer", "end of turn")
    else:
        _check_start(chat, setup, setup.tokens, checklist)
        _check_end(chat, setup, setup.tokens, checklist)
    return chat


def _rendered(template: str, setup: ChatSetup, checklist: Checklist) -> SampleChat | None:
    fix = "Use the template that the model was trained with"
    try:
        chat = sample_chat(template, setup.special_tokens)
    except TemplateError as error:
        if error.failure == "refusal":  # on purpose, as a translator's or a speech model's does
            fault = f"has a chat template that refuses a plain chat, so chat clients cannot use it: {error.cause}"
            checklist.add("warning", "template_fails", setup.template_file, fault)
        else:
            fault = f"has a chat template that fails, so every chat request will: {error.cause.rstrip('.')}"
            checklist.add("error", "template_fails", setup.template_file, fault, fix)
        return None
    if not chat.has_its_text:
        fault = "has a chat template that leaves out the text of a plain chat's messages, so the model will not see it"
        checklist.add("warning", "template_fails", setup.template_file, fault, fix)
        return None
    return chat


def _check_needs_no_template(setup: ChatSetup, checklist: Checklist) -> None:
    """Base models have chat tokens too, in reserve. Only a chat model stops at one."""
    tokens = setup.tokens
    present = [text for text in _ENDS_OF_TURNS if tokens and text in tokens.added]
    if not tokens or not present:
        return
    stop_ids = setup.stop.ids if setup.stop else ()
    used = [
        text for text in present if tokens.ids.get(text) in stop_ids or text == setup.special_tokens.get("eos_token")
    ]
    if used:
        fault = f"ends a turn with {used[0]} but has no chat template, so chat requests fail or get a guessed format"
        checklist.add("warning", "no_template", tokens.source, fault, "Add the template that it was trained with")
    else:
        fault = f"has chat tokens such as {present[0]} but no chat template, which is right only for a base model"
        checklist.add("info", "no_template", tokens.source, fault)


def _check_start(chat: SampleChat, setup: ChatSetup, tokens: TokenTable, checklist: Checklist) -> None:
    start = setup.special_tokens.get("bos_token")
    if not start or not chat.prompt.startswith(start):
        return
    if chat.prompt.removeprefix(start).lstrip().startswith(start):
        fault = f"writes the start token {start} twice, so every prompt begins with a doubled one"
        checklist.add("warning", "double_bos", setup.template_file, fault, "Write it once")
    elif start in tokens.adds_at_start:
        # Llama 3, Gemma and Mistral are all published so. apply_chat_template and llama.cpp add no second one.
        fault = f"writes the start token {start}, and the tokenizer adds one too, so tokenizing its text doubles it"
        checklist.add("info", "double_bos", setup.template_file, fault, "Pass add_special_tokens=False there")


def _check_end(chat: SampleChat, setup: ChatSetup, tokens: TokenTable, checklist: Checklist) -> None:
    stop = setup.stop
    stop_texts = [text for number in (stop.ids if stop else ()) if (text := tokens.text_of(number))]
    stop_texts = [text for text in stop_texts if _ends_with(chat, text) and tokens.is_one_token(text)]
    if stop_texts or (stop and any(text in ending for text in stop.strings for ending in chat.endings)):
        checklist.done("end of turn")
        return
    marker = _end_marker(chat, tokens)
    if marker and marker not in tokens.added and not tokens.is_whole:
        checklist.skip("the tokenizer's vocabulary cannot be read", "end of turn")
    elif marker and not tokens.is_one_token(marker):
        checklist.done("end of turn")
        fault = f"ends the assistant's turn with {marker}, which is not one token, so generation will not stop there"
        fix = "Use the tokenizer that the model was trained with, or the template that belongs to this one"
        checklist.add("warning", "end_not_a_token", setup.template_file, fault, fix)
    elif stop is None:
        checklist.skip("no file states them", "stop tokens")
    else:
        checklist.done("end of turn")
        _report_no_stop(marker, setup, stop, tokens, checklist)


def _ends_with(chat: SampleChat, text: str) -> bool:
    """A token that only ends the whole text, after the turn's own end, comes too late."""
    return bool(text.strip()) and (text in chat.closing or any(e.lstrip().startswith(text) for e in chat.endings))


def _end_marker(chat: SampleChat, tokens: TokenTable) -> str | None:
    """The first thing after the reply that is a special token, or is spelled like one."""
    for ending in chat.endings:
        places = [(ending.find(text), -len(text), text) for text in tokens.added if text.strip() and text in ending]
        if found := MARKER.match(ending.lstrip()):
            places.append((ending.find(found[0]), 0, found[0]))
        if places:
            return min(places)[2]
    return None


def _report_no_stop(
    marker: str | None, setup: ChatSetup, stop: StopRule, tokens: TokenTable, checklist: Checklist
) -> None:
    named = [tokens.in_words(number) for number in stop.ids[:_MOST_NAMED]]
    stops = f"stops only at {in_words(named)}" if named else "names no stop token"
    if marker is None:
        fault = "ends the assistant's turn with no token, so a model that is trained with it will not learn to stop"
        checklist.add("warning", "no_end_token", setup.template_file, fault, "Write eos_token after each reply")
        return
    fix = f"Add {tokens.ids.get(marker, 'its id')} to {stop.key}"
    if marker in stop.known_to_llama_cpp:
        fault = f"{stops}; llama.cpp knows {marker} by name, but a program that goes by the ids will not stop there"
        checklist.add("info", "will_not_stop", stop.source, fault, fix)
    else:
        fault = f"{stops}, so generation will not stop at {marker}, which ends the assistant's turn"
        checklist.add("warning", "will_not_stop", stop.source, fault, fix)
