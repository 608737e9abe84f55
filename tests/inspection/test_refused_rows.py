"""Rows that a trainer refuses or learns nothing from, and rows that leak."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_sets import exchange, jsonl, printed, reported, rows_by_code, talk, word_tokenizer

CLEAN = [exchange(f"Question number {number}?") for number in range(10)]
CALL = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "clock", "arguments": "{}"}}]}


def parquet(path, rows):
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def found_in(path, *options):
    return rows_by_code(reported("inspect", path, "--stats", *options))


@pytest.mark.parametrize(
    ("row", "code"),
    [
        (talk("user", "user", "assistant"), "turn_order"),
        (talk("user", "assistant", "assistant"), "turn_order"),
        (talk("system", "assistant", "user", "assistant"), "turn_order"),
        (talk("user", "assistant", "system", "user", "assistant"), "turn_order"),
        (talk("user", "tool", "assistant"), "turn_order"),
        (exchange(" \n"), "empty_prompt"),
        (exchange("Hello?", "Hello.<|im_end|>"), "special_token"),
        (talk("system", "developer", "user", "assistant", "tool", "tool", "assistant"), None),
        ({"messages": [*exchange("Time?")["messages"], CALL, *talk("tool", "assistant")["messages"]]}, None),
        (exchange("How do I strike out?", "With <s>this</s>."), None),
    ],
)
@pytest.mark.parametrize(("name", "save"), [("a.jsonl", jsonl), ("a.parquet", parquet)])
def test_a_conversation_that_a_trainer_refuses(tmp_path, row, code, name, save):
    assert found_in(save(tmp_path / name, [*CLEAN, row])) == ({code: [10]} if code else {})


def test_each_side_of_a_pair_has_its_own_order(tmp_path):
    def pair(number, *rejected):
        asked = ("user", f"Why {number}?")
        return {"chosen": talk(asked, ("assistant", "So."))["messages"], "rejected": talk(asked, *rejected)["messages"]}

    rows = [pair(0, "assistant"), pair(1, "user", "assistant")]
    assert found_in(jsonl(tmp_path / "a.jsonl", rows)) == {"turn_order": [1]}


def test_an_instruction_may_lack_its_input_but_not_both(tmp_path):
    asked = [("Add.", "1 and 2"), ("Sing.", ""), ("", None)]
    rows = [{"instruction": instruction, "input": given, "output": "Done."} for instruction, given in asked]
    assert found_in(jsonl(tmp_path / "a.jsonl", rows)) == {"empty_prompt": [2]}


def test_special_tokens_are_the_tokenizers_own_and_may_be_meant(tmp_path):
    path = jsonl(tmp_path / "a.jsonl", [*CLEAN, exchange("a <close> b")])
    assert (found_in(path), found_in(path, "--tokenizer", word_tokenizer(tmp_path))) == ({}, {"special_token": [10]})
    templated = [{"prompt": f"<|user|>{number}?<|assistant|>", "completion": "Yes."} for number in range(5)]
    assert found_in(jsonl(tmp_path / "b.jsonl", templated)) == {}


@pytest.mark.parametrize(
    "ask",
    [
        lambda tags: "<image>" * tags + "What?",
        lambda tags: [{"type": "image"}] * tags + [{"type": "text", "text": "What?"}],
    ],
)
def test_images_must_match_their_tags(tmp_path, ask):
    counts = [(1, 1), (2, 2), (0, 0), (0, 1), (2, 1)]
    rows = [exchange(ask(tags), ask(0)) | {"images": ["a.png"] * images} for tags, images in counts]
    assert found_in(jsonl(tmp_path / "a.jsonl", rows)) == {"media_tags": [3, 4]}


def test_images_without_any_tags_are_placed_by_the_trainer(tmp_path):
    assert found_in(jsonl(tmp_path / "a.jsonl", [row | {"image": "a.png"} for row in CLEAN])) == {}


@pytest.mark.parametrize(("name", "save"), [("a.jsonl", jsonl), ("a.parquet", parquet)])
def test_labels_that_teach_nothing(tmp_path, name, save):
    labels = [[-100, 2, 3], [-100, -100, -100], [1, -100, 3], [1, 2]]
    rows = [{"input_ids": [row, 2, 3], "labels": its_labels} for row, its_labels in enumerate(labels)]
    report = reported("inspect", save(tmp_path / name, rows), "--max-tokens", 1)
    assert rows_by_code(report) == {
        "all_masked": [1],
        "uneven_labels": [3],
        "cut_rows": [0, 1, 2, 3],
        "lost_reply": [0],
    }
    assert (report["data_kind"], report["tokens"]["total"], report["tokens"]["supervised"]) == ("tokenized", 12, 6)


def test_padding_is_not_cut_and_an_encoders_labels_are_not_uneven(tmp_path):
    rows = [{"input_ids": [row, 2, 0, 0], "attention_mask": [1, 1, 0, 0], "labels": [7]} for row in range(4)]
    assert found_in(jsonl(tmp_path / "a.jsonl", rows), "--max-tokens", 2) == {}


def test_a_nested_field_that_changes_its_type_is_named(tmp_path):
    rows = [row | {"meta": {"scores": [3 if number != 7 else "high"]}} for number, row in enumerate(CLEAN)]
    (problem,) = reported("inspect", jsonl(tmp_path / "a.jsonl", rows))["problems"]
    assert (problem["code"], problem["subject"], problem["rows"]) == ("mixed_types", "meta.scores[]", [7])
    assert "begins as a number, but is text in 1 row" in problem["message"]


@pytest.mark.parametrize(
    ("odd", "code", "words"),
    [
        ({"a": 1, "b": {"c": 1}, "d": 1}, "different_columns", "adds d"),
        ({"a": 1, "b": {"e": 1}}, "different_columns", "adds b.e and lacks b.c"),
        ({"a": 1, "b": {"c": "x"}}, "mixed_types", "a number in 1.parquet, but text in 0.parquet"),
    ],
)
def test_the_shard_that_differs_is_named(tmp_path, odd, code, words):
    for number, row in enumerate([odd, {"a": 1, "b": {"c": 1}}, {"a": 1.5, "b": {"c": 1}}]):
        parquet(tmp_path / f"{number}.parquet", [row])
    (problem,) = reported("inspect", tmp_path)["problems"]
    assert (problem["code"], words in problem["message"]) == (code, True)
    assert "0.parquet" in problem["subject"] + problem["message"]


def test_a_copy_is_found_in_a_shard_that_stores_it_otherwise(tmp_path):
    jsonl(tmp_path / "0.jsonl", [{"text": "Once.", "meta": {"a": 1, "b": [1, 2]}}])
    others = [{"b": [2, 1], "a": 1}, {"b": [1, 2], "a": 1}, {"b": [], "a": 0.5, "c": True}]
    jsonl(tmp_path / "1.jsonl", [{"meta": meta, "text": "Once."} for meta in others])
    assert found_in(tmp_path) == {"duplicate_rows": [2]}


def test_the_tick_says_what_it_rests_on_and_a_warning_can_fail(tmp_path):
    status, words = printed("inspect", jsonl(tmp_path / "a.jsonl", CLEAN), "--stats", "--fail-on", "warning")
    assert (status, all(each in words for each in ("✔", "the order of turns", "no --tokenizer"))) == (0, True)
    spoilt = jsonl(tmp_path / "b.jsonl", [*CLEAN, exchange("")])
    assert [printed("inspect", spoilt, "--stats", "--fail-on", level)[0] for level in ("warning", "error")] == [1, 0]


def _prose(seed, words=30):
    return " ".join(random.Random(seed).choices([a + b for a in "bcdfghklmn" for b in "aeiou"], k=words))


def leaks(tmp_path, trained, held_out):
    files = (jsonl(tmp_path / name, rows) for name, rows in (("a.jsonl", trained), ("b.jsonl", held_out)))
    return [(leak["row_a"], leak["row_b"], leak["likeness"]) for leak in reported("diff", *files)["leaks"]["first"]]


@pytest.mark.parametrize("more_in_b", [0, 40])
def test_each_leak_is_listed_once_with_its_closest_likeness(tmp_path, more_in_b):
    trained = [exchange("Isn't it well-known?"), exchange("Who are you?"), *map(exchange, map(_prose, range(20)))]
    held_out = [
        exchange("isnt it  WELL KNOWN", "gladly"),
        exchange("Who are you", "Me."),
        exchange(_prose(5) + " then"),
    ]
    held_out += map(exchange, map(_prose, range(100, 101 + more_in_b)))
    assert leaks(tmp_path, trained, held_out) == [(0, 0, "row"), (1, 1, "prompt"), (7, 2, "near")]
    assert printed("diff", tmp_path / "a.jsonl", tmp_path / "b.jsonl")[1].count("Who are you") == 1


@pytest.mark.parametrize(
    ("one", "other"), [("6 - 2?", "6 * 2?"), ("1.5 cups", "15 cups"), ("1 2", "12"), ("x = -1", "x = 1"), ("कल", "काल")]
)
def test_marks_that_change_the_question_are_no_punctuation(tmp_path, one, other):
    assert leaks(tmp_path, [exchange(one)], [exchange(other)]) == []


def test_an_instruction_above_each_question_makes_none_alike(tmp_path):
    rows = [exchange(f"{_prose('above', 120)} {_prose(seed, 12)}") for seed in range(40)]
    assert leaks(tmp_path, rows[:30], rows[30:]) == []
