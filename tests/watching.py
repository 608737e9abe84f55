"""Reading logs in tests: at once, or live under a clock that the test moves."""

import json
import subprocess
import time

import numpy as np

from pseudo_terminal import PRODUCT
from trainwatch_core.runs.keys import step_of
from trainwatch_core.sources.buffered import BufferedSource
from trainwatch_core.watch.config import Config
from trainwatch_core.watch.session import Session


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def numbered(steps, **more):
    """Rows whose loss tells their step."""
    return lines({"step": step, "loss": 1 / step} | more for step in steps)


def rows_of(first=1, **columns):
    values = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    return [
        {"step": step} | {name: value for name, value in zip(columns, row, strict=True) if value is not None}
        for step, row in enumerate(values, first)
    ]


def healthy(count, seed=0, noise=0.05):
    """A loss that falls from 5 to 1, and a steady gradient norm."""
    random = np.random.default_rng(seed)
    loss = (1 + 4 * np.exp(-np.arange(count) / (count / 12))) * random.lognormal(0, noise, count)
    return loss, random.lognormal(0, 2 * noise, count)


def append(path, text):
    with path.open("ab") as file:
        file.write(text.encode() if isinstance(text, str) else text)


def points(run, metric="loss"):
    series = run.metrics[metric]
    return list(zip(step_of(series.keys).tolist(), series.values.tolist(), strict=True))


def steps(run, metric="loss"):
    return step_of(run.metrics[metric].keys).tolist()


def alarms(run):
    return [(alert.kind, alert.step) for alert in run.alerts if alert.severity != "info"]


def read_all(*sources, config=None):
    session = Session(config or Config(), following=False)
    session.open([str(source) for source in sources])
    try:
        return session.read_to_end()
    finally:
        session.close()


def read(*sources, config=None):
    (run,) = read_all(*sources, config=config).runs
    return run


class Pieces(BufferedSource):
    """A source that gets one piece each time that the test says so."""

    def __init__(self):
        super().__init__("pieces", None)
        self.due = b""

    def _receive(self):
        due, self.due = self.due, b""
        return due

    def close(self):
        self.ended = True


def read_pieces(pieces, config=None, clock=None):
    """The snapshot after the last piece, having taken one after each."""
    session, source = Session(config or Config(), following=False, clock=clock), Pieces()
    session.sources.add_stream(source, "run")
    for piece in pieces:
        source.due = piece.encode() if isinstance(piece, str) else piece
        session.read_to_end()
    source.ended = True
    return session.read_to_end()


def read_text(text, config=None, clock=None):
    (run,) = read_pieces([text], config, clock).runs
    return run


def judge(config=None, **columns):
    return read_text(lines(rows_of(**columns)), config)


class Watcher:
    def __init__(self, *sources, config=None, pid=None, **options):
        self.skipped_seconds = 0
        self.session = Session(
            config or Config(), following=True, clock=lambda: time.time() + self.skipped_seconds, pid=pid
        )
        self.session.open([str(source) for source in sources], **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.session.close()
        self.session.sources.close_record()

    def look(self, after=0):
        self.skipped_seconds += after
        self.session.advance()
        return self.session.read_to_end()

    def run(self, after=0):
        (run,) = self.look(after).runs
        return run

    def until(self, holds, timeout=60):
        deadline = time.monotonic() + timeout
        while not holds(snapshot := self.look()):
            assert time.monotonic() < deadline, f"it never held of {snapshot.to_json()} with {snapshot.notices}"
            time.sleep(0.01)
        return snapshot

    def until_step(self, step):
        return self.until(lambda snapshot: any(run.step == step for run in snapshot.runs)).runs[0]


def command(*words, **options):
    return subprocess.run([PRODUCT, *map(str, words)], capture_output=True, text=True, timeout=120, **options)
