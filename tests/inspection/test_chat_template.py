import json

import pytest
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from trainwatch_core.inspection import chat_template
from trainwatch_core.inspection.chat_template import ChatTemplate, Conversation, TemplateError
from trainwatch_core.inspection.tokenizer_files import read_tokenizer_settings

TEMPLATE = """{{ bos_token }}
{% if tools %}
    {% for tool in tools %}{{ tool | tojson(indent=1) }}{% endfor %}
{% endif %}
{% for message in messages %}
    {% if message.role == 'skipped' %}{% continue %}{% endif %}
    {% if message.role == 'robot' %}{{ raise_exception('No robots.') }}{% endif %}
    {% if message.role == 'assistant' %}
        {% generation %}{{ message.reasoning_content }}{{ message.content + eos_token }}{% endgeneration %}
    {% else %}
{{ message.role }}{{ ' calls' if 'tool_calls' in message }}: {{ message.content }}
    {% endif %}
{% endfor %}
{% if add_generation_prompt %}assistant in {{ strftime_now('%Y') }}:{% endif %}"""
MESSAGES = [
    {"role": "system", "content": "Sé <breve>."},
    {"role": "skipped", "content": "x"},
    {"role": "user", "content": "Hi", "tool_calls": None},
    {"role": "assistant", "content": "Hello", "reasoning": "Hmm. "},
]
TOOLS = [{"type": "function", "function": {"name": "añadir", "description": "a < b"}}]


@pytest.mark.parametrize("as_own_file", [True, False])
def test_it_renders_what_transformers_renders(tmp_path, as_own_file):
    words = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    saved = PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE)
    saved.save_pretrained(tmp_path)
    if not as_own_file:
        (tmp_path / "chat_template.jinja").unlink()
        config = json.loads((tmp_path / "tokenizer_config.json").read_text())
        config["chat_template"] = [{"name": "default", "template": TEMPLATE}]
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    settings, theirs = read_tokenizer_settings(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    with ChatTemplate(settings.template(), settings.special_tokens) as template:
        for options in ({}, {"tools": TOOLS}, {"add_generation_prompt": True}):
            (rendered,) = template.render_all([Conversation(MESSAGES, **options)])
            assert rendered.text == theirs.apply_chat_template(MESSAGES, tokenize=False, **options)
            assert [rendered.text[start:end] for start, end in rendered.generated] == ["Hmm. Hello</s>"]


def test_a_chat_that_fails_leaves_the_others_rendered():
    roles = ("robot", "assistant", "user")
    with ChatTemplate(TEMPLATE, {}) as template:
        refused, faulty, fine = template.render_all([Conversation([{"role": role, "content": "a"}]) for role in roles])
    assert (refused.failure, refused.cause, faulty.failure, fine.text) == (
        "refusal",
        "No robots.",
        "fault",
        "\nuser: a\n",
    )


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\n{% if %}", "line 2"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "runs for over"),
        ("{{ 9 ** (9 ** 9) }}", "runs for over"),
        ("{{ messages | length | string | center(99999999999) }}", "far more text"),
        ("{% for a in range(99999) %}{{ 'x' * 99999 }}{% endfor %}", "far more text"),
    ],
)
def test_a_template_is_held_to_its_limits(monkeypatch, source, cause):
    monkeypatch.setattr(chat_template, "MOST_SECONDS", 0.3)
    with pytest.raises(TemplateError, match=cause), ChatTemplate(source, {}) as template:
        raise template.render_all([Conversation(MESSAGES)])[0]
