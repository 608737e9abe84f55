"""Rows through a tokenizer and its chat template. transformers is the judge."""

import importlib.util
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_sets import exchange, jsonl, printed, reported, rows_by_code, talk, word_tokenizer
from files_host import Host, settle
from hypothesis import given, settings
from hypothesis import strategies as st

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.inspection.tokenizer import tokenizer_file
from trainwatch_core.inspection.training_text.tokens import TextTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT = [exchange("a b", "c"), exchange("a b c", "d e f g"), exchange("a b c d e f", "g")]
ZONE = {"type": "object", "properties": {"zone": {"type": "string", "description": "Where"}}, "required": ["zone"]}
CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "clock", "arguments": {"zone": "UTC"}}}
CHATS = [
    exchange("Wie spät ist es? 🕰", "Zwölf."),
    talk(("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello."), ("user", "And?"), ("assistant", "Bye.")),
    {
        "messages": [
            {"role": "user", "content": "Time?"},
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
            {"role": "tool", "name": "clock", "tool_call_id": CALL["id"], "content": "12:00"},
            {"role": "assistant", "content": "It is noon."},
        ],
        "tools": [{"type": "function", "function": {"name": "clock", "description": "The time", "parameters": ZONE}}],
    },
]


@pytest.fixture(scope="module")
def real_tokenizer():
    try:
        return tokenizer_file(MODEL).parent
    except TrainwatchError:
        pytest.skip(f"{MODEL} cannot be reached")


def with_template(tokenizer, name, folder):
    """TRL's package holds the templates of many models."""
    if name == "its own":
        return tokenizer
    if not (trl := importlib.util.find_spec("trl")):
        pytest.skip("TRL is not installed")
    shutil.copytree(tokenizer, folder)
    shutil.copy(Path(trl.origin).parent / "chat_templates" / f"{name}.jinja", folder / "chat_template.jinja")
    return folder


def trained_text(tokens):
    return "".join(piece for piece, is_trained in zip(tokens["pieces"], tokens["trained"], strict=True) if is_trained)


@pytest.mark.parametrize(
    "name", ["its own", "qwen2_5", "qwen3", "llama3_1", "mistral_medium_3_5", "gptoss", "qwen3_training"]
)
def test_tokens_equal_those_of_apply_chat_template(real_tokenizer, tmp_path, name):
    from transformers import PreTrainedTokenizerFast

    folder = with_template(real_tokenizer, name, tmp_path / "tokenizer")
    judge = PreTrainedTokenizerFast.from_pretrained(folder)  # AutoTokenizer may not keep to tokenizer.json
    wanted = [judge.apply_chat_template(row["messages"], row.get("tools"), return_dict=False) for row in CHATS]
    path = jsonl(tmp_path / "a.jsonl", CHATS)
    report = reported("inspect", path, "--tokenizer", folder, "--max-tokens", min(map(len, wanted)))
    assert (report["tokens"]["total"], report["truncation"]["cut"]) == (sum(map(len, wanted)), 2)
    assert report["lengths"]["max"] == max(map(len, wanted))
    (tokens,) = reported("inspect", path, "--tokenizer", folder, "--row", 2)["tokens"]
    assert tokens["ids"] == wanted[2]
    assert [words in trained_text(tokens) for words in ("Time?", "12:00", "It is noon.")] == [False, False, True]


def test_parquets_filled_in_nulls_change_no_token(real_tokenizer, tmp_path):
    pq.write_table(pa.Table.from_pylist(CHATS[::-1]), tmp_path / "a.parquet")
    paths = tmp_path / "a.parquet", jsonl(tmp_path / "a.jsonl", CHATS)
    first, second = (reported("inspect", path, "--tokenizer", real_tokenizer)["tokens"] for path in paths)
    assert first == second


@pytest.fixture(scope="module")
def counter(real_tokenizer):
    return TextTokenizer(str(real_tokenizer))


@settings(deadline=None)
@given(st.lists(st.lists(st.sampled_from(["the", " ", "ing", "\n", "12", "é", "🕰", "<|im_end|>", "."]), max_size=40)))
def test_a_place_falls_at_the_token_where_the_text_before_it_ends(counter, stretches):
    texts = ["".join(word for stretch in stretches[:end] for word in stretch) for end in range(len(stretches) + 1)]
    (counts,) = counter.counts_before([(texts[-1], list(map(len, texts)))])
    assert counts == [len(counter.ids(text)) for text in texts]
    assert "".join(counter.pieces(counter.ids(texts[-1]))) == texts[-1]


def test_totals_and_what_each_limit_would_cut(tmp_path):
    path = jsonl(tmp_path / "a.jsonl", SHORT)
    report = reported("inspect", path, "--tokenizer", word_tokenizer(tmp_path), "--max-tokens", 10)
    assert report["truncation"] == {"max_tokens": 10, "cut": 2, "lost_reply": 1}
    assert (report["tokens"]["total"], report["tokens"]["supervised"]) == (9 + 13 + 13, 2 + 5 + 2)
    assert [tuple(limit.values()) for limit in report["tokens"]["limits"]] == [
        (8, 3, 2, 8),
        (10, 2, 1, 5),
        (16, 0, 0, 0),
    ]


def test_without_a_template_no_row_is_said_to_fit(tmp_path):
    path = jsonl(tmp_path / "a.jsonl", SHORT)
    fits = printed("inspect", path, "--tokenizer", word_tokenizer(tmp_path / "chat"), "--max-tokens", 99)[1]
    bare = printed("inspect", path, "--tokenizer", word_tokenizer(tmp_path / "base", None), "--max-tokens", 99)[1]
    assert ("every row fits" in fits, "every row fits" in bare, "has no chat template" in bare) == (True, False, True)


def test_a_row_that_the_template_refuses_is_named(tmp_path):
    path = jsonl(tmp_path / "a.jsonl", [*SHORT, talk("user", "robot")])
    report = reported("inspect", path, "--tokenizer", word_tokenizer(tmp_path))
    assert (rows_by_code(report)["template_error"], "No robots" in str(report["problems"])) == ([3], True)


def test_a_template_that_drops_the_reply_is_no_success(tmp_path):
    folder = word_tokenizer(tmp_path, "{{ messages[0].content }}")
    report = reported("inspect", jsonl(tmp_path / "a.jsonl", SHORT), "--tokenizer", folder)
    assert rows_by_code(report) == {"template_error": [0, 1, 2]}


@pytest.mark.parametrize(
    ("row", "trained"),
    [
        (talk(("user", "a"), ("assistant", "b"), ("user", "c"), ("assistant", "d")), ["b <close> d <close>"]),
        ({"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]}, ["b <close>"]),
        ({"instruction": "a", "input": "b", "output": "c"}, ["c <close>"]),
        ({"prompt": "a", "completion": " b"}, ["b <close>"]),
        ({"text": "a b"}, ["a b <close>"]),
        ({"prompt": "a", "chosen": " b", "rejected": " c d"}, ["b <close>", "c d <close>"]),
        (
            {
                "prompt": talk("user", "assistant", "user")["messages"],
                "completion": talk(("assistant", "b"))["messages"],
            },
            ["b <close>"],
        ),
        ({"input_ids": [3, 4, 11], "labels": [-100, 4, 11]}, ["b <close>"]),
        ({"input_ids": [3, 4, 11], "completion_mask": [0, 1, 1]}, ["b <close>"]),
    ],
)
def test_which_tokens_of_a_row_are_trained_on(tmp_path, row, trained):
    found = reported("inspect", jsonl(tmp_path / "a.jsonl", [row]), "--tokenizer", word_tokenizer(tmp_path), "--row", 0)
    assert [(trained_text(side).strip(), side["end_token"]) for side in found["tokens"]] == [
        (t, "kept") for t in trained
    ]


@pytest.mark.parametrize(
    ("ids", "labels", "most", "end_token"),
    [([3, 4, 11], [-100, 4, 11], 2, "cut"), ([3, 4, 11], [-100, 4, -100], 9, "masked"), ([3, 4], [3, 4], 9, "absent")],
)
def test_whether_the_end_token_survives(tmp_path, ids, labels, most, end_token):
    path = jsonl(tmp_path / "a.jsonl", [{"input_ids": ids, "labels": labels}])
    found = reported("inspect", path, "--tokenizer", word_tokenizer(tmp_path), "--max-tokens", most, "--row", 0)
    assert found["tokens"][0]["end_token"] == end_token


def test_a_printed_row_shows_where_the_cut_falls(tmp_path):
    path = jsonl(tmp_path / "a.jsonl", SHORT)
    words = printed("inspect", path, "--tokenizer", word_tokenizer(tmp_path), "--max-tokens", 10, "--row", 1)[1]
    drawn = [" ".join(line.replace("╌", "").split()) for line in words.splitlines()[-3:]]
    assert drawn == ["trained ▎ d e", "✂ cut at 10", "lost ▎ f g <close>"]


async def test_the_files_tab_takes_a_tokenizer_and_shows_a_rows_tokens(tmp_path):
    word_tokenizer(tmp_path / "model")
    jsonl(tmp_path / "train.jsonl", SHORT)
    app = Host(tmp_path / "model")
    async with app.run_test(size=(120, 30)) as pilot:
        await settle(pilot, "t")
        app.pane.reveal(tmp_path / "train.jsonl")
        await settle(pilot)
        assert "Tokens 35 in all, 9 supervised" in app.text
        await settle(pilot, "enter", "enter", "n")
        assert all(words in app.page for words in ("Row 1", "13 tokens, 5 trained on", "<close> is trained on"))
