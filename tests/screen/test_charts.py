import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from trainwatch_core.charts.axes import Scale, step_ticks, time_ticks
from trainwatch_core.charts.columns import columns_of, sparkline
from trainwatch_core.charts.curves import DrawnCurve
from trainwatch_core.charts.plot import AxisMark, draw
from trainwatch_core.charts.ruler import Ruler
from trainwatch_core.charts.viewport import Viewport
from trainwatch_core.common.text import number
from trainwatch_core.postmortem.svg import figure
from trainwatch_core.runs.series import Series


def series_of(values, steps=None, pieces=1):
    series, keys = Series(), np.arange(len(values)) if steps is None else np.array(steps)
    for some in np.array_split(np.arange(len(values)), pieces):
        series.extend(keys[some], np.array(values, float)[some])
        series.view()
    return series.view()


def plot_of(series, span=None, log=False, size=(70, 14), marks=()):
    span = span or Viewport().visible(Ruler().extent(series))
    return draw([DrawnCurve("loss", series, "curve0")], marks, Viewport(), span, log, size)


def text_of(plot):
    return ["".join(text for text, _ in row) for row in plot.rows]


@pytest.fixture(scope="module")
def million():
    return series_of(np.random.default_rng(0).normal(2, 0.1, 10**6), pieces=7)


@given(st.integers(0, 10**6 - 2), st.integers(1, 10**6), st.integers(2, 400))
def test_columns_hold_every_point_of_their_span(million, start, length, count):
    stop = min(start + length, 10**6 - 1)
    columns = columns_of(million, million.stretches[0], Ruler(), (start, stop), count)
    half = (stop - start) / (count - 1) / 2
    inside = million.values[max(0, int(np.ceil(start - half))) : int(np.ceil(stop + half))]
    assert (columns.low.min(), columns.high.max(), columns.count.sum()) == (inside.min(), inside.max(), len(inside))


def test_one_spike_and_one_nan_among_a_million_show(million):
    values = million.values.copy()
    values[250_000], values[750_000] = 1e6, np.nan
    series = series_of(values)
    plot = plot_of(series)
    top = text_of(plot)[0]
    assert [(top.index(mark) - plot.gutter) * 4 // (plot.columns - 2) for mark in "↑✕"] == [0, 3]
    assert plot.clipped_high == 1e6
    assert Ruler().most_striking(series, plot.span_at(top.index("↑"))) == 250_000
    assert sparkline(series, 21).index("✕") == 15


@pytest.mark.parametrize("peak", [2.6, 1e6])
def test_only_a_spike_with_an_alert_has_an_alerts_colour(peak):
    values = np.random.default_rng(0).normal(2, 0.02, 2000) + np.linspace(1, 0, 2000)
    values[1500] = peak + 0.4

    def has_alert_colour(marks):
        plot = plot_of(series_of(values), marks=marks)
        return any(ink in ("spike", "warning") for row in plot.rows[:-2] for _, ink in row)

    assert has_alert_colour([AxisMark(1500, "▲", "warning")])
    assert not has_alert_colour([AxisMark(200, "▲", "warning"), AxisMark(1500, "◆", "ok")])


def test_a_huge_first_loss_does_not_flatten_the_curve():
    rows = text_of(plot_of(series_of([1e9, *np.linspace(3, 1, 200)])))
    assert "↑" in rows[0]
    assert sum(any("⠀" < character <= "⣿" for character in row) for row in rows) >= 10  # of 12


def test_noise_is_a_dim_band_under_the_line(million):
    inks = [{ink for _, ink in row} & {"curve0", "curve0-dim"} for row in plot_of(million).rows[:-2]]
    assert (inks[2], inks[-3]) == ({"curve0-dim"}, {"curve0-dim"})
    assert "curve0" in inks[5] | inks[6]


def test_two_curves_that_coincide_both_show():
    series = series_of(np.linspace(3, 1, 50))
    curves = [DrawnCurve("loss", series, "curve0"), DrawnCurve("val_loss", series, "curve1")]
    plot = draw(curves, (), Viewport(), (0, 49), False, (70, 14))
    for own in ("curve0", "curve1"):
        assert sum(len(text) for row in plot.rows for text, ink in row if ink == own) > plot.columns // 3


def test_zooming_refits_the_vertical_axis():
    series = series_of(np.linspace(100, 0, 1001))
    assert next(row for row in text_of(plot_of(series, (990, 1000))) if "┤" in row).split()[0] == "1.0"


def test_an_abandoned_stretch_is_dimmed_and_not_joined():
    series = series_of([*[5.0] * 20, *[1.0] * 20], [*range(20), *range(10, 30)])
    rows = plot_of(series, marks=[AxisMark(10, "↻", "info")]).rows
    drawn = [{ink for _, ink in row} - {"", "frame", "quiet"} for row in rows[:-2]]
    assert "abandoned" in next(filter(None, drawn))
    assert len(list(filter(None, drawn))) == 2
    assert ("↻", "info") in rows[-2]


def test_ticks_are_round_and_keep_their_exponent():
    assert [label for _, label in Scale(7.1e-10, 7.7e-10, False).ticks(4)] == ["7.2e-10", "7.4e-10", "7.6e-10"]
    assert [label for _, label in Scale(-3.2, 0.1, True).ticks(4)] == ["1e-3", "0.01", "0.1", "1"]
    assert [label for _, label in step_ticks(0, 12_480, 4)] == ["0", "5k", "10k"]
    assert [label for _, label in step_ticks(1, 3, 9)] == ["1", "2", "3"]
    assert [label for _, label in time_ticks(0, 7300, 3)] == ["0s", "1h", "2h"]
    assert [number(value) for value in (7.402197e-10, 1204.4, 0.99999, -2.31)] == ["7.4e-10", "1,204", "1.00", "-2.31"]


@example([1.0, 1.7976931348623157e308], True, (60, 12))
@example([1e-310, 5e-324], True, (60, 12))
@given(
    st.lists(st.floats(), min_size=1, max_size=120),
    st.sampled_from([True, False, None]),
    st.tuples(st.integers(1, 90), st.integers(1, 20)),
)
def test_any_values_can_be_drawn_at_any_size(values, log, size):
    series = series_of(values)
    assert {len(row) for row in text_of(plot_of(series, log=log, size=size))} <= {size[0]}
    assert len(sparkline(series, 10)) == min(10, len(values))


def test_a_zoom_at_the_newest_step_follows_it():
    view = Viewport().zoomed(4, (0, 100))
    assert (view.visible((0, 100)), view.visible((0, 200))) == ((75, 100), (175, 200))
    assert view.panned(-1, (0, 100)).visible((0, 200)) == (50, 75)
    assert view.zoomed(1 / 8, (0, 100)).span is None


def test_the_reports_axis_is_not_stretched_by_the_first_value():
    curve = DrawnCurve("loss", series_of([9, *np.linspace(1, 0.5, 60)]), "curve0")
    chart = figure("loss", [curve], [], Viewport(), (0, 60), (960, 300))
    assert max(float(tick.text) for tick in chart.y_ticks) <= 1
    assert chart.note == "reaches 9.00"
