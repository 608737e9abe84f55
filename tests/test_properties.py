"""What must hold for any log: chunking changes nothing, the future changes nothing, and no input breaks a parser."""

import json
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import sample_logs
from trainwatch_core.common import strict_json
from trainwatch_core.formats import jsonl, jsonl_bulk
from trainwatch_core.formats.base import ReadOptions
from trainwatch_core.formats.console.format import ConsoleLog
from trainwatch_core.formats.tfevents import EventFile
from trainwatch_core.formats.tfrecords import crc32c
from trainwatch_core.runs.keys import step_of
from watching import alarms, healthy, lines, points, read_pieces, read_text, rows_of


def everything(snapshot):
    series = [{name: points(run, name) for name in run.metrics} for run in snapshot.runs]
    return json.loads(strict_json.dumps([snapshot.to_json(), series]))


def split(data, shares):
    cuts = [0, *sorted(int(share * len(data)) for share in shares), len(data)]
    return [data[start:stop] for start, stop in pairwise(cuts)]


SHARES = st.lists(st.floats(0, 1), max_size=12)
VALUES = st.floats() | st.integers(-9, 9) | st.sampled_from(["nan", "-inf", "2.5", "text", "a: NaN", None, True, [1]])
ROWS = st.fixed_dictionaries(
    {},
    optional={
        "step": st.integers(0, 30),
        "epoch": st.integers(0, 3),
        "loss": VALUES,
        "val_loss": st.floats(0, 9),
        "mode": st.sampled_from(["train", "val"]),
        "event": st.sampled_from(["start", "finish", "eval"]),
        "a:b": st.fixed_dictionaries({}, optional={"c": VALUES}) | VALUES,
    },
)
JSON_LINES = st.lists(ROWS.map(json.dumps) | st.sampled_from(["", "junk é", '{"step": 3, "lo']), max_size=30)


@settings(max_examples=200)
@given(JSON_LINES, SHARES, st.sampled_from(["\n", "\r\n"]))
def test_any_split_of_json_lines_gives_the_same_run(rows, shares, ending):
    data = ending.join(['{"step": 0, "loss": 9}', *rows, ""]).encode()
    assert everything(read_pieces(split(data, shares))) == everything(read_pieces([data]))


@settings(max_examples=200)
@given(JSON_LINES)
def test_polars_reads_what_json_reads(rows):
    data = "\n".join(['{"step": 0, "loss": 9, "val_loss": 9}', *rows, ""]).encode()
    by_json = everything(read_pieces([data, data]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonl, "BULK_BYTES", 100)
        patch.setattr(jsonl_bulk, "_MOST_STRAYS", 0.5)
        assert everything(read_pieces([data, data])) == by_json


def test_a_messy_piece_stays_with_polars():
    data = (
        b'{"step": 1, "loss": NaN, "m": {"x": "-inf"}}\njunk\n{"step": 2, "loss": null, "t": "12:30"}\n{"step": 3, "lo'
    )
    bulk = jsonl_bulk.read_bulk(data, {"step": float, "loss": float, "m": {"x": float}, "t": str}, expects_clean=True)
    assert (
        str({name: column.values.tolist() for name, column in bulk.columns.items()})
        == "{'step': [1.0, 2.0], 'loss': [nan], 'm/x': [-inf]}"
    )
    assert [row for row, _ in bulk.refused] == [1, 3]


def test_a_few_stray_lines_are_mended_or_handed_back_whole():
    refused = {0: b"", 8: b"junk", 9: b'{"loss": 9, "many": [1, NaN]}', 199: b'{"lo'}
    strays = refused | {7: b'{"loss": NaN}', 50: b'{"loss":-Infinity}'}
    data = b"".join(strays.get(row, b'{"loss": %d}' % row) + b"\n" for row in range(200))
    bulk = jsonl_bulk.read_bulk(data, {"loss": float}, expects_clean=False)
    assert dict(bulk.refused) == refused
    losses = dict(zip(*(array.tolist() for array in bulk.columns["loss"]), strict=True))
    assert (str(losses.pop(7)), str(losses.pop(50))) == ("nan", "-inf")
    assert losses == {row: row for row in range(200) if row not in strays}


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return next(sample_logs.write_events(tmp_path_factory.mktemp("events") / "run", 20).iterdir()).read_bytes()


@settings(max_examples=40)
@given(shares=SHARES, kind=st.sampled_from(["csv", "console", "events"]))
def test_any_split_of_the_other_formats_gives_the_same_run(events, shares, kind):
    data = {
        "csv": b"A title\r\n\r\nstep,loss,lr\r\n" + b"".join(b"%d,%d.5,\r\n" % (n % 9, n) for n in range(20)),
        "console": "".join(f"é\r[rank{n % 2}]: step {n // 2} loss {n}.5\r\n" for n in range(20)).encode(),
        "events": events,
    }[kind]
    assert everything(read_pieces(split(data, shares))) == everything(read_pieces([data]))


@st.composite
def troubled_runs(draw):
    count, seed = draw(st.integers(30, 700)), draw(st.integers(0, 99))
    loss, norm = healthy(count, seed, draw(st.sampled_from([0.01, 0.2])))
    rate, pace = np.full(count, 1e-3), np.ones(count)
    for _ in range(draw(st.integers(1, 4))):
        start, length = draw(st.integers(0, count - 1)), draw(st.sampled_from([1, 4, 30, 300]))
        factor = draw(st.sampled_from([0, 3, 50, np.nan, np.inf]))
        with np.errstate(invalid="ignore"):
            draw(st.sampled_from([loss, loss, norm, rate]))[start : start + length] *= factor
        pace[start : start + length] *= draw(st.sampled_from([1, 5]))
    validation = [1 + abs(step - count / 3) / 50 if step % 10 == 0 else None for step in range(count)]
    rows = rows_of(loss=loss, grad_norm=norm, lr=rate, val_loss=validation, time=1.79e9 + np.cumsum(pace))
    return rows + rows[draw(st.integers(0, count)) :]


@settings(max_examples=25)
@given(troubled_runs())
def test_alerts_are_the_same_a_line_at_a_time(rows):
    assert everything(read_pieces(lines([row]) for row in rows)) == everything(read_pieces([lines(rows)]))


@settings(max_examples=100)
@given(troubled_runs(), st.floats(0.05, 1))
def test_alerts_are_causal(rows, share):
    early = read_text(lines(rows[: max(1, int(share * len(rows)))]))
    now = max(int(series.keys[-1]) for series in (early.loss, early.metrics["grad_norm"]))

    def raised(run):
        alerts = [alert for alert in run.alerts if alert.raised <= now and alert.kind != "overflow_skip"]
        return {(alert.kind, alert.began, alert.raised) for alert in alerts}

    then, later = raised(early), raised(read_text(lines(rows)))
    # A rise that only repeated another alert is shown after all if it turns critical.
    assert then <= later
    assert {kind for kind, _, _ in later - then} <= {"divergence"}


@settings(max_examples=50)
@given(troubled_runs(), st.sampled_from([2.0**-17, 2.0**30]))
def test_units_do_not_matter(rows, unit):
    scaled = [row | {key: row[key] * unit for key in ("loss", "val_loss", "grad_norm") if key in row} for row in rows]
    plain, changed = (
        [
            (alert.kind, alert.severity, alert.step, step_of(alert.raised), alert.ended)
            for alert in read_text(lines(log)).alerts
        ]
        for log in (rows, scaled)
    )
    assert plain == changed


def verdicts(rows):
    return [(alert.kind, alert.severity, alert.metric, alert.began) for alert in read_text(lines(rows)).alerts]


@settings(max_examples=50)
@given(troubled_runs(), st.sampled_from(["tokens_per_second", "act_rms/reward_head", "gpu_temp", "klingon"]), VALUES)
def test_an_unrelated_metric_changes_no_alert(rows, name, value):
    assert verdicts([row | {name: value} for row in rows]) == verdicts(rows)


@settings(max_examples=50)
@given(troubled_runs(), st.floats(0.05, 1))
def test_a_critical_alert_is_never_withdrawn_when_a_reward_appears(rows, share):
    cut = max(1, int(share * len(rows)))
    # The end of a log makes a lone NaN critical, so the early log must end on a number.
    assume(np.isfinite(rows[cut - 1]["loss"]))
    later = [row | {"eval/reward": row["step"]} for row in rows[cut:]]
    critical = {verdict for verdict in verdicts(rows[:cut]) if verdict[1] == "critical"}
    assert critical <= set(verdicts(rows[:cut] + later))


@settings(max_examples=50)
@given(st.integers(300, 4000), st.floats(1.5, 5), st.floats(3, 1000), st.floats(0.005, 0.04), st.integers(0, 99))
def test_a_lasting_fall_back_is_caught_with_or_without_the_first_fifth(count, rise, untrained, noise, seed):
    done = np.arange(count) / count
    level = np.where(done < 0.7, 2 + untrained * np.exp(-done * 150), 2 * rise)
    rows = rows_of(loss=level * np.random.default_rng(seed).lognormal(0, noise, count))
    for log in (rows, rows[count // 5 :]):
        assert "divergence" in dict(alarms(read_text(lines(log))))


WORDS = ["step", "loss", "Epoch", "val", "Test", " ", ":", "=", "|", "/", "[", "]", "(", ")", "{", "}", "'", ",", "%|"]
WORDS += [
    "1",
    "9" * 400,
    "1e999",
    "-",
    ".",
    "nan",
    "inf",
    "\r",
    "\n",
    "\x1b[",
    "\0",
    "é",
    "2026-01-01 10:00:00",
    "Traceback",
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(WORDS), max_size=60).map("".join) | st.text())
@example("2026-01-01 10:00:001lossEpoch1")
def test_no_console_text_breaks_the_parser(text):
    (run,) = read_pieces(["step 1 loss 2.5\n", text]).runs
    assert (run.format, points(run)[0]) == (ConsoleLog.name, (1, 2.5))


def framed(record):
    def checksum(data):
        crc = crc32c(data)
        return ((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")

    length = len(record).to_bytes(8, "little")
    return length + checksum(length) + record + checksum(record)


@settings(max_examples=500)
@given(
    edits=st.lists(st.tuples(st.integers(0, 28), st.integers(0, 3), st.binary(max_size=4)), max_size=3),
    junk=st.binary(max_size=40),
)
def test_no_event_breaks_the_parser(events, edits, junk):
    record = bytearray(b"\x09" + bytes(8) + b"\x10\x01\x2a\x0d\x0a\x0b\x0a\x04fuzz\x15" + bytes(4))
    for start, length, replacement in edits:
        record[start : start + length] = replacement
    data = events + framed(bytes(record)) * 2 + junk
    used, (batch,) = EventFile(ReadOptions()).parse(data, final=True)
    assert used == len(data)
    assert len(batch.columns["loss"].rows) == 20
