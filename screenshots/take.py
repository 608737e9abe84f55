"""`make screenshots`: draws every picture in this folder from real training runs and real files."""

import contextlib
import itertools
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import inspectors
from trainwatch_core.inspection.training_text.token_options import TokenOptions
from trainwatch_core.watch.config import Config
from trainwatch_core.watch.session import Session
from trainwatch_tui.app import TrainwatchApp
from trainwatch_tui.picture import take_picture
from trainwatch_tui.state import ViewState

HERE = Path(__file__).resolve().parent
TRAINER = HERE.parent / "examples" / "train.py"
LARGE, MEDIUM = (150, 42), (110, 32)


def train(folder: str, *flags: str, script: Path = TRAINER) -> str:
    Path(folder).mkdir(parents=True)
    subprocess.run([sys.executable, script, *flags], cwd=folder, check=True)
    return folder


def save(name: str, sources: list[str], size: tuple[int, int], *keys: str, following: bool = False, **options) -> None:
    session = Session(Config(), following)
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


@contextlib.contextmanager
def training(folder: str, *flags: str) -> Iterator[subprocess.Popen]:
    """With its output in a file, as a scheduler would leave it. It is killed on leaving."""
    Path(folder).mkdir(parents=True)
    with Path(folder, "train.log").open("w") as output:
        job = subprocess.Popen([sys.executable, TRAINER, *flags], cwd=folder, stdout=output, stderr=output)
    try:
        yield job
    finally:
        job.kill()
        job.wait()


def of_a_project() -> None:
    """The morning after: two runs finished, one blew up, one had a typo, and one is still going."""
    train("project/baseline", "--steps", "300")
    train("project/low-lr", "--steps", "300", "--lr", "3e-4")
    train("project/overnight", "--steps", "260", "--blow-up", "180")
    with training("project/typo", "--batch-size=-16") as job:
        job.wait()
    with training("project/long", "--steps", "3000", "--batch-size", "16") as job:
        while job.poll() is None and not any(Path("project/long").rglob("*500*")):
            time.sleep(1)
        save("home", ["project"], (100, 26), following=True, tab="runs", label="project")


def of_a_sweep() -> None:
    for number, (lr, size, seed) in enumerate(itertools.product(("1e-3", "1e-2", "1e-1"), ("8", "32"), "01")):
        flags = "--lr", lr, "--batch-size", size, "--seed", seed
        train(f"sweep/{number}", "--steps", "300", "--save-every", "0", *flags)
    save("sweep", ["sweep"], (130, 32), "4", label="sweep")
    save("compare", ["sweep"], MEDIUM, "4", "slash", *"batch_size=32", "enter", "tab", "enter", "4", "g", "1", "t")


def of_a_hacked_reward() -> None:
    run = train("grpo", script=TRAINER.with_name("grpo.py"))
    save("samples", [run], (150, 42), "8", *["left_square_bracket"] * 5, "b")


def of_files() -> None:
    keys = {"table": ["v"] * 3, "conversation": ["tab", "v", "colon", "7", "enter", "enter"]}
    for name, path in inspectors.scenes(Path()).items():
        size = MEDIUM if name == "conversation" else (150, 44)
        save(name, [], size, *keys.get(name, ()), root=path, tab="files")
        if name == "conversation":
            state = ViewState(tokens=TokenOptions(inspectors.MODEL, max_tokens=100))
            save("tokens", [], size, *keys[name], root=path, tab="files", state=state)


if __name__ == "__main__":
    parts = {
        "home": of_a_project,
        "blow-up": of_a_blow_up,
        "sweep": of_a_sweep,
        "samples": of_a_hacked_reward,
        "files": of_files,
    }
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for part in sys.argv[1:] or parts:
            parts[part]()
