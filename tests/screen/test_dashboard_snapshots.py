from dataclasses import replace

import pytest
from screens import app_of, demo_run

from watching import lines, read_text, rows_of

SIZES = pytest.mark.parametrize("size", [(80, 24), (160, 48)], ids=["80x24", "160x48"])


@pytest.fixture(autouse=True)
def colour(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.delenv("COLORFGBG", raising=False)


@SIZES
def test_snapshot_of_a_healthy_run(snap_compare, size):
    assert snap_compare(app_of(demo_run(400, state="live")), terminal_size=size)


@SIZES
@pytest.mark.parametrize("keys", ["1", "2", "3"], ids=["dashboard", "alerts", "layers"])
def test_snapshot_of_a_blow_up(snap_compare, size, keys):
    assert snap_compare(app_of(demo_run()), press=keys, terminal_size=size)


def test_snapshot_of_ranks_and_a_restart_in_the_light_theme(snap_compare):
    losses = demo_run(400).loss.values
    rows = [
        row | {"rank": rank}
        for rank in (0, 1)
        for first in (1, 200)
        for row in rows_of(first, loss=losses[first : first + 249] + rank / 3 + first / 500)
    ]
    run = replace(read_text(lines(rows)), last_write=None)
    assert snap_compare(app_of(run), press="t", terminal_size=(100, 30))


def test_snapshot_in_sixteen_colours(snap_compare):
    assert snap_compare(app_of(demo_run(), colour_system="standard"), press="3", terminal_size=(80, 24))
