import pytest

from watching import points, read_pieces


@pytest.mark.parametrize("units", [",nats,s", "[-],[nats],[1/s]", "step,nats,s", "count,(log10),%", "-,-,-\n,nats,s"])
@pytest.mark.parametrize("first_column", ["step", "sample"], ids=["with a step", "rows are counted"])
def test_a_row_of_units_is_neither_data_nor_a_header(units, first_column):
    text = f"{first_column},loss,speed\n{units}\n1,2.5,30\n2,1.5,31\n"
    for pieces in ([text], text.splitlines(keepends=True)):
        (run,) = read_pieces(pieces).runs
        assert (run.format, points(run), points(run, "speed")) == ("csv", [(1, 2.5), (2, 1.5)], [(1, 30), (2, 31)])
        assert run.to_json()["skipped_lines"] == 0


def test_one_column_with_decimal_commas_is_not_read_in_thousands():
    (run,) = read_pieces(["step;loss;lr\n1;2.5;0,001\n2;2.25;0,0005\n3;1.5;0,001\n"]).runs
    assert points(run, "lr") == [(1, 0.001), (2, 0.0005), (3, 0.001)]
