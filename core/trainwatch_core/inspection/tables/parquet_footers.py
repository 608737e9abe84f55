"""What a Parquet footer says of each leaf column.

This runs as a process of its own: on a damaged footer pyarrow aborts instead of raising, taking its caller down.
"""

import json
import subprocess
import sys
from dataclasses import astuple, dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE


@dataclass(frozen=True)
class Leaf:
    codecs: list[str]
    size_bytes: int
    values: int
    nulls: int | None


class FooterReader:
    """One process for any number of files, because it takes longer to start than to read a hundred footers."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def leaves(self, path: Path) -> list[Leaf]:
        """Raises ValueError if the footer is damaged."""
        command = [sys.executable, "-P", __file__]
        self._process = self._process or subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps(str(path)).encode() + b"\n")
        self._process.stdin.flush()
        answer = self._process.stdout.readline()
        if not answer:
            raise ValueError("its footer describes a column wrongly")
        return [Leaf(*fields) for fields in json.loads(answer)]

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()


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
                values=sum(chunk.num_values for chunk in chunks),
                nulls=sum(known.null_count for known in statistics) if has_nulls_counted else None,
            )
        )
    return leaves


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # an abort must leave no core file among the user's
    for line in sys.stdin:
        print(json.dumps([astuple(leaf) for leaf in _leaves(Path(json.loads(line)))]), flush=True)
