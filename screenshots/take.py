"""`make screenshots`: draws every picture in this folder from real training runs and real files."""

import contextlib
import itertools
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import inspectors
from trainwatch_core.inspection.training_text.token_options import TokenOptions
from trainwatch_core.watch.config import Config
from trainwatch_core.watch.session import Session
from trainwatch_tui.app import TrainwatchApp
from trainwatch_tui.picture import take_picture
from trainwatch_tui.state import ViewState

HERE = Path(__file__).resolve().parent
LARGE, MEDIUM = (150, 42), (110, 32)


def train(folder: str, *flags: str) -> str:
    Path(folder).mkdir(parents=True)
    subprocess.run([sys.executable, HERE.parent / "examples" / "train.py", *flags], cwd=folder, check=True)
    return folder


def save(name: str, sources: list[str], size: tuple[int, int], *keys: str, **options) -> None:
    session = Session(Config(), following=False)
    session.open(sources)
    snapshot = session.read_to_end()
    session.close()
    written = max((run.last_write for run in snapshot.runs), default=0)
    picture = take_picture(TrainwatchApp(snapshot, clock=lambda: written + 1, **options), size, keys)
    # The web fonts would be fetched by whoever opens the picture.
    (HERE / f"{name}.svg").write_text(re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL))


def of_a_blow_up() -> None:
    """The same run is the demo's recording."""
    blown = [train("blow-up", "--blow-up", "--poison", "340", "--steps", "530")]
    shutil.copyfile(f"{blown[0]}/run.jsonl", HERE.parent / "tui" / "trainwatch_tui" / "demo.jsonl")
    save("dashboard", blown, LARGE)
    save("small", blown, (80, 24))
    save("layers", blown, MEDIUM, "3")
    save("alerts", blown, LARGE, "2")


def of_a_sweep() -> None:
    for number, (lr, size, seed) in enumerate(itertools.product(("1e-3", "1e-2", "1e-1"), ("8", "32"), "01")):
        flags = "--lr", lr, "--batch-size", size, "--seed", seed
        train(f"sweep/{number}", "--steps", "300", "--save-every", "0", *flags)
    save("sweep", ["sweep"], (130, 32), "4", "home", "enter", "4")
    save("compare", ["sweep"], MEDIUM, "4", "slash", *"batch_size=32", "enter", "home", "enter", "4", "g", "1", "t")


def of_files() -> None:
    keys = {"table": ["v"] * 3, "conversation": ["tab", "v", "colon", "7", "enter", "enter"]}
    for name, path in inspectors.scenes(Path()).items():
        size = MEDIUM if name == "conversation" else (150, 44)
        save(name, [], size, *keys.get(name, ()), root=path, tab="files")
        if name == "conversation":
            state = ViewState(tokens=TokenOptions(inspectors.MODEL, max_tokens=100))
            save("tokens", [], size, *keys[name], root=path, tab="files", state=state)


if __name__ == "__main__":
    parts = {"blow-up": of_a_blow_up, "sweep": of_a_sweep, "files": of_files}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for part in sys.argv[1:] or parts:
            parts[part]()
