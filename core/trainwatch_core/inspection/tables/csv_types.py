"""The type of a CSV column, judged on all its cells, which come a chunk at a time."""

import itertools
from dataclasses import dataclass

import polars as pl

_NULLS = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", r"\N"]
_NULLS_AMONG_NUMBERS = ["none", "na", "nil", "-", "--", "–", "—", ".", "?"]  # in a text column these are words
_NULLS_AMONG_NUMBERS += ["#div/0!", "#value!", "#ref!", "#num!"]
_GROUPING = r"['’ \u00a0\u202f]"
_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%b %d, %Y")
_CLOCK_FORMATS = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M")
_BEGINS_WITH_A_DATE = r"^(\d{4}[-/]\d\d?[-/]\d\d?|(\d\d?[/.]\d\d?[/.]|\d\d? \w{3} |\w{3} \d\d?, )\d{4})"
_DECIMAL_POINT = r"^[-+]?(0\.\d+|\d*\.(\d{1,2}|\d{4,}))(e[-+]?\d+)?$"
_LONGEST_VALUE = 400  # a longer cell is text, whatever it begins with
_ENOUGH_WORDS = 1_000  # more words than numbers, to call a column text

_Layout = tuple[str, str]  # of the date, and of the clock


@dataclass
class _Numbers:
    """How well the cells read as numbers in one notation."""

    count: int = 0
    strays: int = 0
    are_whole: bool = True
    first_stray: str = ""

    def add(self, spelled: pl.Series, cells: pl.Series, first_row: int) -> None:
        numbers = spelled.cast(pl.Float64, strict=False)
        self.add_strays(cells.set(numbers.is_not_null() | spelled.is_null(), None), first_row)
        self.count += numbers.count()
        self.are_whole = self.are_whole and spelled.cast(pl.Int64, strict=False).count() == numbers.count()

    def add_strays(self, cells: pl.Series, first_row: int) -> None:
        """Those that are not null."""
        if not self.strays and cells.count():
            row = cells.is_not_null().arg_true()[0]
            self.first_stray = f"row {first_row + row} holds {cells[row][:40]!r}"
        self.strays += cells.count()


class CsvColumn:
    def __init__(self, decimal_comma: bool) -> None:
        self._decimal_comma = decimal_comma
        self._rows = self._filled = 0
        self._first = ""
        self._is_bare = not decimal_comma  # every cell casts to a number as it stands
        self._is_boolean = True
        self._has_leading_zeros = False  # postcodes and identifiers
        self._has_points = False  # decimal points, whatever its neighbours have
        self._numbers, self._as_written = _Numbers(), _Numbers()
        self._layouts: list[_Layout] | None = None  # each way in which the cells so far read as dates or times
        self._disagreeing: set[tuple[_Layout, _Layout]] = set()

    def add(self, raw: pl.Series) -> None:
        if self._is_surely_text:
            self._filled += _cleaned(raw).count()
        elif not (self._is_bare and self._took_as_bare_numbers(raw)):
            self._is_bare = False
            self._add_spelled(_cleaned(raw).str.slice(0, _LONGEST_VALUE))
        self._rows += len(raw)

    def _took_as_bare_numbers(self, raw: pl.Series) -> bool:
        """The usual case, which needs no cleaning: each cell is a number as it stands, or a null."""
        numbers = _cast_without_loss(raw, pl.Int64) if self._numbers.are_whole else None
        are_whole = numbers is not None
        numbers = numbers if are_whole else _cast_without_loss(raw, pl.Float64)
        if numbers is None:
            return False
        if count := numbers.count():
            self._filled += count
            self._numbers.count += count
            self._numbers.are_whole = are_whole
            self._is_boolean, self._layouts = False, []
            self._look_for_leading_zeros(raw)
        return True

    def _look_for_leading_zeros(self, cells: pl.Series) -> None:
        zero_then_digit = (cells >= "00") & (cells < "0:")  # several times quicker than the pattern
        self._has_leading_zeros |= cells.filter(zero_then_digit).str.contains(r"^0\d+$").any()

    def _add_spelled(self, cells: pl.Series) -> None:
        if not cells.count():
            return
        self._filled += cells.count()
        self._first = self._first or cells.drop_nulls()[0]
        self._is_boolean = self._is_boolean and _are_booleans(cells)
        if self._layouts != []:
            self._add_times(cells)
        if self._is_boolean or self._layouts:
            self._numbers.add_strays(cells, self._rows)
            self._as_written.add_strays(cells, self._rows)
            return
        self._look_for_leading_zeros(cells)
        written = _as_written(cells.str.to_lowercase())
        self._numbers.add(_in_plain_notation(written, self._decimal_comma), cells, self._rows)
        if self._decimal_comma:
            self._has_points = self._has_points or written.str.contains(_DECIMAL_POINT).any()
            self._as_written.add(written, cells, self._rows)

    def _add_times(self, cells: pl.Series) -> None:
        if not cells.str.contains(_BEGINS_WITH_A_DATE).all():
            self._layouts = []
            return
        if self._layouts is None:
            layouts = itertools.product(_DATE_FORMATS, ("", *_CLOCK_FORMATS))
            self._layouts = [layout for layout in layouts if _as_times(pl.Series([self._first]), layout).count()]
        readings = {layout: _as_times(cells, layout) for layout in self._layouts}
        self._layouts = [layout for layout, times in readings.items() if times.count() == cells.count()]
        pairs = itertools.combinations(self._layouts, 2)
        self._disagreeing |= {(one, other) for one, other in pairs if not readings[one].equals(readings[other])}

    @property
    def _tally(self) -> _Numbers:
        return self._as_written if self._has_points else self._numbers

    @property
    def _is_surely_text(self) -> bool:
        """Then its further cells need not be tried as anything else."""
        return not (self._is_boolean or self._layouts) and self._tally.strays > self._tally.count + _ENOUGH_WORDS

    @property
    def _is_ambiguous_date(self) -> bool:
        return any(pair in self._disagreeing for pair in itertools.combinations(self._layouts or (), 2))

    @property
    def _may_be_numbers(self) -> bool:
        return not (self._is_boolean or self._layouts or self._has_leading_zeros) and self._tally.count > 0

    @property
    def _is_numeric(self) -> bool:
        return self._may_be_numbers and not self._tally.strays

    @property
    def filled(self) -> int:
        return self._tally.count if self._is_numeric else self._filled

    @property
    def doubt(self) -> str | None:
        """Why it stays text, though it looks like numbers or dates."""
        if self._is_ambiguous_date:
            return f"is read as text, because dates like {self._first} may be day-first or month-first"
        if self._may_be_numbers and 0 < self._tally.strays < self._tally.count:
            return f"is read as text, because {self._tally.first_stray} among numbers"
        return None

    def typed(self, raw: pl.Series) -> pl.Series:
        """The cells in the narrowest type that fits all that were added."""
        number_type = pl.Int64 if self._tally.are_whole else pl.Float64
        if self._is_numeric and self._is_bare:
            return raw.cast(number_type, strict=False)
        cells = _cleaned(raw)
        if self._filled and self._is_boolean:
            return cells.str.len_bytes() == len("true")
        if self._layouts and not self._is_ambiguous_date:
            return _as_times(cells, self._layouts[0])
        if not self._is_numeric:
            return cells
        cells = _as_written(cells.str.to_lowercase())
        cells = cells if self._has_points else _in_plain_notation(cells, self._decimal_comma)
        return cells.cast(number_type, strict=False)


def _cast_without_loss(raw: pl.Series, number_type: type[pl.DataType]) -> pl.Series | None:
    numbers = raw.cast(number_type, strict=False)
    return numbers if not numbers.has_nulls() or raw.filter(numbers.is_null()).is_in(_NULLS).all() else None


def _are_booleans(cells: pl.Series) -> bool:
    return cells.drop_nulls().unique().str.to_lowercase().is_in(["true", "false"]).all()


def _cleaned(raw: pl.Series) -> pl.Series:
    cells = raw.str.strip_chars()
    is_null = cells.is_in(_NULLS)
    return cells.set(is_null, None) if is_null.any() else cells


def _as_written(lowered: pl.Series) -> pl.Series:
    return lowered.set(lowered.is_in(_NULLS_AMONG_NUMBERS), None).str.replace("−", "-", literal=True)


def _in_plain_notation(cells: pl.Series, decimal_comma: bool) -> pl.Series:
    """Without thousands separators, and with a decimal point."""
    point, group = (",", r"\.") if decimal_comma else (r"\.", ",")
    grouped = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}(({group}|{_GROUPING})\d{{3}})+({point}\d+)?$")
    if grouped.any():
        cells = cells.str.replace_all(f"{group}|{_GROUPING}", "").zip_with(grouped, cells)
    return cells.str.replace(",", ".", literal=True) if decimal_comma else cells


def _as_times(cells: pl.Series, layout: _Layout) -> pl.Series:
    date, clock = layout
    spaced = cells.str.replace(r"(\d)T", "$1 ")
    return spaced.str.strptime(pl.Datetime if clock else pl.Date, date + clock, strict=False)
