"""Data sets for fine-tuning: their shapes, their faulty rows, and the ways in which they are saved."""

import gzip
import json

import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from data_sets import jsonl, rows_by_code
from files_host import Host, settle

from trainwatch_tui import cli
from watching import lines


def chat(question, reply="Gladly.", role="assistant"):
    return {"messages": [{"role": "user", "content": question}, {"role": role, "content": reply}]}


CLEAN = [chat(f"Question number {number}?", f"Answer number {number}.") for number in range(60)]
SPOILT = [
    *CLEAN,
    chat("Anyone there?", "  "),
    {"messages": [{"role": "user", "content": "Hello?"}]},
    chat("Who are you?", role="asistant"),
    CLEAN[5],
    chat("Tell me all.", "word " * 5000),
]
FAULTS = {"empty_reply": [60], "missing_reply": [61], "unknown_role": [62], "duplicate_rows": [63], "very_long": [64]}


@pytest.fixture
def run(capsys):
    def run(*words):
        status = cli.main([str(word) for word in words])
        output = capsys.readouterr()
        return json.loads(output.out) if "--json" in words else (status, output.out + output.err)

    return run


@pytest.fixture
def saved(tmp_path):
    def saved(rows, name="data.jsonl"):
        (tmp_path / name).write_text(lines(rows))
        return tmp_path / name

    return saved


def faults_in(report):
    return {problem["code"]: problem["rows"] for problem in report["problems"]}


def _write_zstd(path, rows):
    with pa.output_stream(path, compression="zstd") as file:
        file.write(lines(rows).encode())


def _write_shards(path, rows):
    path.mkdir()
    for shard, first in enumerate(range(0, len(rows), 6)):  # 11 shards, so that 10 must follow 9
        (path / f"part-{shard}.jsonl").write_text(lines(rows[first : first + 6]))


def _save_to_disk(path, rows):
    path.mkdir()
    for name in ("data-00000-of-00001.arrow", "cache-1a2b.arrow"):
        with pa.ipc.new_stream(path / name, (table := pa.Table.from_pylist(rows)).schema) as writer:
            writer.write_table(table)
    (path / "state.json").write_text(json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}))


WRITERS = {
    "a.jsonl": lambda path, rows: path.write_text(lines(rows)),
    "windows.JSONL": lambda path, rows: path.write_text(lines(rows).replace("\n", "\r\n\r\n"), "utf-16"),
    "a.json": lambda path, rows: path.write_text(json.dumps(rows, indent=2)),
    "a.jsonl.gz": lambda path, rows: path.write_bytes(gzip.compress(lines(rows).encode())),
    "a.jsonl.zst": _write_zstd,
    "a.parquet": lambda path, rows: pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=7),
    "a.arrow": lambda path, rows: pyarrow.feather.write_feather(pa.Table.from_pylist(rows), path),
    "a.csv": lambda path, rows: pl.DataFrame({"messages": [json.dumps(r["messages"]) for r in rows]}).write_csv(path),
    "shards": _write_shards,
    "saved": _save_to_disk,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_set_reads_the_same_however_it_is_saved(tmp_path, run, name):
    WRITERS[name](tmp_path / name, SPOILT)
    report = run("inspect", tmp_path / name, "--stats", "--json")
    assert (report["data_kind"], report["rows"], faults_in(report)) == ("chat", 65, FAULTS)
    assert "Answer number 59." in run("inspect", tmp_path / name, "--row", 59)[1]


def _shared_gpt(question, reply):
    return {"conversations": [{"from": "human", "value": question}, {"from": "gpt", "value": reply}]}


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("chat", lambda question, reply: chat([{"type": "text", "text": question}], [{"type": "text", "text": reply}])),
        ("chat", lambda asked, reply: chat([{"type": "text", "value": asked}], [{"type": "text", "value": reply}])),
        ("chat", _shared_gpt),
        ("instruction", lambda question, reply: {"instruction": question, "input": "", "output": reply}),
        ("instruction", lambda question, reply: {"prompt": question, "completion": reply}),
        ("preference", lambda question, reply: {"prompt": question, "chosen": reply, "rejected": "No."}),
    ],
)
def test_each_shape_is_quiet_when_clean_and_shows_an_empty_reply(run, saved, kind, shape):
    rows = [shape(f"Why {number}?", "Because.") for number in range(20)]
    report = run("inspect", saved(rows), "--stats", "--json")
    assert (report["data_kind"], report["problems"]) == (kind, [])
    assert faults_in(run("inspect", saved([*rows, shape("So?", "")]), "--stats", "--json")) == {"empty_reply": [20]}


def test_a_tool_call_without_text_is_no_empty_reply(run, saved):
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "clock", "arguments": "{}"}}]}
    path = saved([*CLEAN, {"messages": [{"role": "user", "content": "Time?"}, call]}])
    assert run("inspect", path, "--stats", "--json")["problems"] == []
    assert "clock" in run("inspect", path, "--row", 60)[1]


def test_identical_chosen_and_rejected(run, saved):
    rows = [
        {"prompt": f"{number}?", "chosen": "Yes", "rejected": "Yes" if number == 3 else "No"} for number in range(9)
    ]
    assert faults_in(run("inspect", saved(rows), "--stats", "--json")) == {"same_pair": [3]}


def test_without_a_scan_nothing_is_called_clean(run, saved):
    assert "✔" not in run("inspect", saved(SPOILT))[1]


def test_a_bad_line_is_counted_and_named(run, tmp_path):
    (tmp_path / "a.jsonl").write_text(lines(CLEAN[:4]) + '{"messages": [\n' + lines(CLEAN[4:]))
    report = run("inspect", tmp_path / "a.jsonl", "--stats", "--json")
    assert (report["rows"], [(each["count"], each["lines"]) for each in report["problems"]]) == (60, [(1, [5])])


def test_a_compressed_line_past_the_limit_is_refused(run, tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b" " * 10**7) * 500)
    status, words = run("inspect", tmp_path / "a.jsonl.gz")
    assert (status, "over the limit" in words) == (2, True)


def test_diff_counts_shared_rows_and_prompts(run, saved):
    train = saved(CLEAN)
    leaky = saved([chat("New?"), CLEAN[7], chat("Question number 9?", "Another answer.")], "eval.jsonl")
    found = run("diff", train, leaky, "--json")
    assert (found["shared_rows"]["count"], found["shared_prompts"]["count"]) == (1, 2)
    assert [(each["row_a"], each["row_b"]) for each in found["shared_prompts"]["first"]] == [(7, 1), (9, 2)]
    assert [run("diff", train, other)[0] for other in (leaky, saved([chat("New?")], "fresh.jsonl"))] == [1, 0]


async def test_a_row_is_found_and_read_in_the_files_tab(saved):
    app = Host(saved(SPOILT))
    async with app.run_test(size=(120, 30)) as pilot:
        await settle(pilot, "tab", "v", "slash", *"42", "enter", "enter")
        assert all(words in app.page for words in ("Question number 42?", "assistant", "Answer number 42."))
        await settle(pilot, "colon", *"61", "enter")
        assert "Hello?" in app.page


def test_replies_that_are_nan_or_all_null_are_not_clean(run, tmp_path):
    with_nan = jsonl(tmp_path / "nan.jsonl", [*CLEAN[:4], chat("Well?", float("nan"))])
    assert rows_by_code(run("inspect", with_nan, "--stats", "--json")) == {"empty_reply": [4], "mixed_types": [4]}
    nulls = jsonl(tmp_path / "null.jsonl", [{"instruction": f"Do {number}.", "output": None} for number in range(3)])
    assert rows_by_code(run("inspect", nulls, "--stats", "--json")) == {"missing_reply": [0, 1, 2]}


def test_conversations_that_pandas_saved_as_csv_are_judged(run, tmp_path):
    pl.DataFrame({"messages": [repr(row["messages"]) for row in SPOILT]}).write_csv(tmp_path / "chat.csv")
    assert rows_by_code(run("inspect", tmp_path / "chat.csv", "--stats", "--json")) == FAULTS


def test_an_empty_text_keeps_its_row_in_a_csv_of_one_column(run, tmp_path):
    (tmp_path / "text.csv").write_text('text\nOnce.\n\n""\nTwice.\n')
    report = run("inspect", tmp_path / "text.csv", "--stats", "--json")
    assert (report["rows"], rows_by_code(report)) == (3, {"empty_text": [1]})


def test_a_shard_that_the_names_promise_is_missed(run, tmp_path):
    for number in (0, 2):
        jsonl(tmp_path / f"train-0000{number}-of-00003.jsonl", CLEAN[10 * number : 10 * number + 10])
    assert list(rows_by_code(run("inspect", tmp_path, "--json"))) == ["missing_shard"]


def test_a_set_of_prompts_alone_can_leak(run, tmp_path):
    asked = jsonl(tmp_path / "eval.jsonl", [{"question": "Question number 7?"}, {"question": "Something new?"}])
    assert run("diff", jsonl(tmp_path / "train.jsonl", CLEAN), asked, "--json")["shared_prompts"]["count"] == 1


@pytest.mark.parametrize(
    "row_of",
    [lambda image: chat("What is it?") | {"image": image}, lambda image: chat([{"type": "image", "url": image}])],
)
def test_the_same_words_about_another_image_are_no_leak(run, tmp_path, row_of):
    train = jsonl(tmp_path / "train.jsonl", map(row_of, ["cat.png", "dog.png"]))
    held_out = jsonl(tmp_path / "eval.jsonl", map(row_of, ["owl.png", "dog.png"]))
    assert run("diff", train, held_out, "--json")["shared_rows"]["count"] == 1
