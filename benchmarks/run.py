"""`make bench`: prints the table in docs/performance.md. Name some of the parts to run only those."""

import compileall
import importlib
import sys
import tempfile
from pathlib import Path

from measure import ROOT

PARTS = (
    "loading",
    "console_text",
    "cluster",
    "live",
    "inspectors",
    "data_files",
    "recorder",
    "wrapper",
    "sampled_runs",
)

if __name__ == "__main__":
    for package in ("core", "tui"):
        compileall.compile_dir(ROOT / package, quiet=1)  # as pip does for the peers
    print("| Work | trainwatch-tui | Beside | Wanted | |\n|---|---|---|---|---|", flush=True)
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            print(*importlib.import_module(part).results(Path(scratch)), sep="\n", flush=True)
