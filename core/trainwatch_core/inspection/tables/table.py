"""The report on a data file."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.inspection.files import FileError, first_line, reading
from trainwatch_core.inspection.report import Report
from trainwatch_core.inspection.statistics import Statistics
from trainwatch_core.inspection.training_text.shapes import Shape

if TYPE_CHECKING:
    from trainwatch_core.inspection.tables.chunks import Chunk

_CHUNK_ROWS, _CHUNK_BYTES = (64, 65_536), 8_000_000
Z_THRESHOLD = 3.0
MOST_COLUMNS = 20_000
Chunks = Callable[[Sequence[int]], Iterator["Chunk"]]  # given the positions of the columns that are wanted


@dataclass(frozen=True)
class Distribution:
    of: str  # values | lengths
    stats: Statistics
    quantiles: dict[str, float]
    exact: bool  # false when the quantiles come from a sample
    unit: str | None = None  # of the lengths of training text: characters | tokens

    def to_json(self) -> dict[str, Any]:
        unit = {"unit": self.unit} if self.unit else {}
        return {**self.stats.to_json(), "quantiles": self.quantiles, "quantiles_exact": self.exact, **unit}


@dataclass(frozen=True)
class Truncation:
    max_tokens: int
    cut: int  # rows
    lost_reply: int


@dataclass(frozen=True)
class TokenTotals:
    total: int
    supervised: int
    template: str | None  # the file that it came from, if rows were rendered through one
    limits: tuple[tuple[Truncation, int], ...]  # what each would cut, and the supervised tokens that it would lose

    def to_json(self) -> dict[str, Any]:
        limits = [{**vars(cut), "lost_supervised": lost} for cut, lost in self.limits]
        return {**vars(self), "limits": limits}


@dataclass(frozen=True)
class Outlier:
    row: int
    value: float
    z: float


@dataclass(frozen=True)
class Outliers:
    count: int
    rows: list[int]
    furthest: list[Outlier]


@dataclass(frozen=True)
class DataColumn:
    position: int
    name: str
    dtype: str
    nulls: int | None = None  # None until the values are read
    storage: dict[str, Any] = field(default_factory=dict)  # Parquet's compression and size
    field_kinds: dict[str, str] = field(default_factory=dict)  # of what is nested in it
    distribution: Distribution | None = None
    top_values: list[tuple[str, int]] = field(default_factory=list)
    distinct: int | None = None  # None for numbers, and beyond the limit
    span: tuple[str, str] | None = None  # first and last of dates and times
    outliers: Outliers | None = None
    namesakes: int = 0  # earlier columns of the same name

    @property
    def key(self) -> str:
        """In a record."""
        return f"{self.name} ({self.namesakes + 1})" if self.namesakes else self.name

    def to_json(self) -> dict[str, Any]:
        described = {"name": self.name, "dtype": self.dtype, "nulls": self.nulls, **self.storage}
        if shape := self.distribution:
            described |= shape.to_json() if shape.of == "values" else {"lengths": shape.to_json()}
        if self.distinct is not None:
            top_values = [{"value": value, "count": count} for value, count in self.top_values]
            described |= {"distinct": self.distinct, "top_values": top_values}
        if self.span:
            described |= {"min": self.span[0], "max": self.span[1]}
        if self.outliers:
            described["outliers"] = {"count": self.outliers.count, "rows": self.outliers.rows}
        return described


@dataclass(frozen=True, kw_only=True)
class TableReport(Report):
    kind: str = "table"
    rows: int
    columns: tuple[DataColumn, ...]
    chunks: Chunks = field(compare=False, repr=False)
    is_partial: bool = False  # only the start was read, and `rows` is an estimate
    shape: Shape | None = None  # of training text
    lengths: Distribution | None = None  # of the text of whole rows
    truncation: Truncation | None = None
    tokens: TokenTotals | None = None
    not_checked: tuple[str, ...] = ("the values (--stats, or s in the Files tab, scans them all)",)
    row_groups: tuple[int, ...] | None = None  # the rows in each
    profiled: bool = False
    z_threshold: float | None = None

    def to_json(self) -> dict[str, Any]:
        described = {**super().to_json(), "rows": self.rows, "columns": [column.to_json() for column in self.columns]}
        described["data_kind"] = self.shape and self.shape.kind
        if self.lengths:
            described["lengths"] = self.lengths.to_json()
        if self.truncation:
            described["truncation"] = vars(self.truncation)
        if self.tokens:
            described["tokens"] = self.tokens.to_json()
        if self.row_groups is not None:
            described["row_groups"] = self.row_groups
        if self.z_threshold is not None:
            described["z_threshold"] = self.z_threshold
        return described


@contextmanager
def reading_table(path: Path, format_name: str) -> Iterator[None]:
    """pyarrow reports damage as OSError and ArrowException alike."""
    import pyarrow as pa

    with reading(path):
        try:
            yield
        except (pa.ArrowException, OSError, ValueError) as error:
            if isinstance(error, TrainwatchError) or getattr(error, "errno", None):
                raise
            raise FileError(path, f"is not a valid {format_name} file: {first_line(error)}") from error


def keyed(columns: Iterable[DataColumn]) -> tuple[DataColumn, ...]:
    """Columns may share a name, but not a key."""
    seen: Counter[str] = Counter()
    distinct = []
    for column in columns:
        distinct.append(replace(column, namesakes=seen[column.name]))
        seen[column.name] += 1
    return tuple(distinct)


def rows_in_a_chunk(row_bytes: int) -> int:
    return min(max(_CHUNK_BYTES // max(1, row_bytes), _CHUNK_ROWS[0]), _CHUNK_ROWS[1])


def is_numeric(dtype: str) -> bool:
    return dtype.startswith(("Int", "UInt", "Float", "Decimal"))


def check_width(path: Path, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise FileError(path, f"has {columns:,} columns; the limit is {MOST_COLUMNS:,}")


def dtype_name(arrow_type: Any) -> str:
    """As polars names it. Asking polars itself fails on types that it lacks."""
    from pyarrow import types

    if hasattr(arrow_type, "storage_type"):
        return dtype_name(arrow_type.storage_type)
    if types.is_dictionary(arrow_type):
        return "Categorical"
    if types.is_map(arrow_type):
        return f"Map({dtype_name(arrow_type.key_type)}, {dtype_name(arrow_type.item_type)})"
    if hasattr(arrow_type, "value_type"):
        inner = dtype_name(arrow_type.value_type)
        return f"Array({inner}, {arrow_type.list_size})" if hasattr(arrow_type, "list_size") else f"List({inner})"
    if types.is_struct(arrow_type):
        return f"Struct({', '.join(member.name for member in arrow_type)})"
    if types.is_decimal(arrow_type):
        return f"Decimal({arrow_type.precision}, {arrow_type.scale})"
    if types.is_floating(arrow_type):
        return f"Float{arrow_type.bit_width}"
    name = re.sub(r"^(large|fixed_size)_|_view$", "", re.split(r"[\[<]", str(arrow_type))[0])
    name = re.sub(r"^(date|time)\d+", r"\1", name)
    return {"bool": "Boolean", "timestamp": "Datetime"}.get(name, name.capitalize().replace("Uint", "UInt"))


def field_kinds(path: str, arrow_type: Any) -> dict[str, str]:
    """What each nested field holds, such as {"messages[].role": "String"}."""
    from pyarrow import types

    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    if types.is_struct(arrow_type):
        inner = {f"{path}.{member.name}": member.type for member in arrow_type}
    elif hasattr(arrow_type, "value_field"):
        inner = {f"{path}[]": arrow_type.value_type}
    else:
        return {}
    kinds = {}
    for inner_path, inner_type in inner.items():
        kinds[inner_path] = dtype_name(inner_type).partition("(")[0]
        kinds |= field_kinds(inner_path, inner_type)
    return kinds
