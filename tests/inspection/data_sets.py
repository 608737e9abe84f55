"""Small data sets and tokenizers, and `inspect` on them."""

import contextlib
import io
import json

from tokenizers import Tokenizer, models, pre_tokenizers

from trainwatch_tui import cli
from watching import lines

TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'robot' %}{{ raise_exception('No robots') }}{% endif %}"
    "<open> {{ m.role }} {{ m.content }} <close> {% endfor %}{% if add_generation_prompt %}<open> assistant {% endif %}"
)
WORDS = ["?", "user", "assistant", *"abcdefg"]  # ids 0 to 9; <open> and <close> follow


def talk(*turns):
    """Each is a role, or a role with its content."""
    said = ((turn, f"Words of the {turn}.") if isinstance(turn, str) else turn for turn in turns)
    return {"messages": [{"role": role, "content": content} for role, content in said]}


def exchange(question, reply="Gladly."):
    return talk(("user", question), ("assistant", reply))


def jsonl(path, rows):
    path.write_text(lines(rows))
    return path


def word_tokenizer(folder, template=TEMPLATE):
    """A token for each word."""
    folder.mkdir(exist_ok=True)
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["<open>", "<close>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<close>", "chat_template": template}))
    return folder


def printed(*words):
    """The exit status, and all that was printed."""
    output = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        status = cli.main([str(word) for word in words])
    return status, output.buffer.getvalue().decode()


def reported(*words):
    return json.loads(printed(*words, "--json")[1])


def rows_by_code(report):
    return {problem["code"]: problem.get("rows") for problem in report["problems"]}
