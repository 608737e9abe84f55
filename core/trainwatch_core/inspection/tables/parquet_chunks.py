"""What a Parquet footer says of each leaf column.

This runs as a process of its own: on a damaged footer pyarrow aborts instead of raising, taking its caller down.
"""

import json
import subprocess
import sys
from dataclasses import astuple, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Leaf:
    codecs: list[str]
    size_bytes: int
    nulls: int | None


def read_leaves(path: Path) -> list[Leaf]:
    """Raises ValueError if the footer is damaged."""
    done = subprocess.run([sys.executable, "-P", __file__, path], stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise ValueError("its footer describes a column wrongly")
    return [Leaf(*fields) for fields in json.loads(done.stdout)]


def _leaves(path: Path) -> list[Leaf]:
    import pyarrow.parquet as pq

    with path.open("rb") as file:
        footer = pq.read_metadata(file)
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    leaves = []
    for leaf in range(footer.num_columns):
        chunks = [group.column(leaf) for group in groups]
        statistics = [chunk.statistics for chunk in chunks]
        has_nulls_counted = all(known is not None and known.has_null_count for known in statistics)
        leaves.append(
            Leaf(
                codecs=sorted({chunk.compression.lower() for chunk in chunks}),
                size_bytes=sum(chunk.total_compressed_size for chunk in chunks),
                nulls=sum(known.null_count for known in statistics) if has_nulls_counted else None,
            )
        )
    return leaves


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # an abort must leave no core file among the user's
    print(json.dumps([astuple(leaf) for leaf in _leaves(Path(sys.argv[1]))]))
