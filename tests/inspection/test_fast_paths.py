"""Arrow reads what it can, and Python the rest. It must not matter which reads what, nor where a block ends."""

import json
from unittest import mock

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.readers import inspect
from trainwatch_core.inspection.tables import csv_rows, json_file, text_stream
from trainwatch_core.inspection.tables.analysis import with_distributions
from trainwatch_core.inspection.tables.rows import rows_from

SETTINGS = settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
ENDINGS = st.sampled_from(["\n", "\r\n", "\r"])
BLOCK_BYTES = st.integers(2, 400)


def outcome(path):
    try:
        report = with_distributions(inspect(path), Progress())
    except TrainwatchError as error:
        return str(error)
    columns = [
        (c.name, c.dtype, c.nulls, c.top_values, c.distribution and c.distribution.quantiles) for c in report.columns
    ]
    problems = sorted(report.problems, key=repr)
    return repr(
        (columns, problems, report.lengths and report.lengths.quantiles, list(rows_from(report, 0, Progress())))
    )


def in_small_blocks(path, block_bytes):
    with mock.patch.multiple(text_stream, BLOCK_BYTES=block_bytes, _LINE_BYTES=3):
        return outcome(path)


CELLS = st.sampled_from(
    ["1", "2.5", "007", "", " ", "NA", "true", "é", '"a,b"', '"x\ny"', '"q""q"', '5" pipe', ' "s"', '"o']
)
CSV_LINES = st.lists(CELLS, min_size=2, max_size=2) | st.lists(CELLS, max_size=3) | st.just(["a", "b"])


@SETTINGS
@given(st.lists(CSV_LINES, max_size=12), ENDINGS, BLOCK_BYTES)
def test_csv(tmp_path, rows, ending, block_bytes):
    path = tmp_path / "a.csv"
    path.write_bytes(ending.join(map(",".join, [["a", "b"], *[["1", "2"]] * 30, *rows])).encode())
    with mock.patch.object(csv_rows.CsvRows, "_read_by_arrow", return_value=None):
        wanted = outcome(path)
    assert in_small_blocks(path, block_bytes) == wanted


CONTENTS = st.sampled_from(["Hi", "Hi", "Yes", " ", "<|im_end|>", "2024-01-05", "\ud800", None, 3, [{"text": "Hi"}]])
MESSAGES = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant", " User", "system", "tool", "", None]), "content": CONTENTS},
    optional={"tool_calls": st.just([{"function": {"name": "clock"}}])},
)
EXTRAS = {"score": st.sampled_from([1, 1, 0.5, "nan", float("inf"), 2**70, None, {}, []])}
CHATS = st.fixed_dictionaries({"messages": st.lists(MESSAGES, max_size=3)}, optional=EXTRAS)
ALPACAS = st.fixed_dictionaries({"instruction": CONTENTS, "output": CONTENTS}, optional={"input": CONTENTS, **EXTRAS})
ODD_LINES = st.sampled_from(["", " ", "null", "{", "}", '{"score": 1}{"score": 2}', "[1]", "{}"])
USUAL = [
    {"messages": [{"role": role, "content": "Hi"} for role in ("user", "assistant")]},
    {"instruction": "Go", "output": "No"},
]


@SETTINGS
@given(st.data(), st.integers(0, 1), ENDINGS, BLOCK_BYTES)
def test_json_lines(tmp_path, data, kind, ending, block_bytes):
    lines = data.draw(st.lists((CHATS, ALPACAS)[kind].map(json.dumps) | ODD_LINES, max_size=8))
    path = tmp_path / "a.jsonl"
    path.write_bytes(ending.join([json.dumps(USUAL[kind])] * 4 + lines * 2).encode())
    with mock.patch.object(json_file, "_read_by_arrow", return_value=None):
        wanted = outcome(path)
    assert in_small_blocks(path, block_bytes) == wanted
