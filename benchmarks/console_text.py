"""Printed logs: beside a loop that runs one regular expression over each line, and with long lines in them."""

import random
import sys
from pathlib import Path

import sample_logs
from measure import PRODUCT, Result, cost_of, within

_LOOP = r"""
import re, sys
pattern = re.compile(r"(\d+)(?:/\d+ \[| \|).*?loss[= ]([\d.e+-]+)")
steps, losses = [], []
for line in open(sys.argv[1], encoding="utf-8"):
    if match := pattern.search(line):
        steps.append(int(match[1]))
        losses.append(float(match[2]))
"""
MEGABYTES = 100
SAMPLES, SAMPLE_BYTES, STEPS_BETWEEN_SAMPLES = 40, 6000, 10
_SENTENCES = (
    "First we find the cost of one box, which is {} dollars.",
    "So the total is {} + 12.5 = {}, and that leaves (x - {}) / 4.",
    "Wait, let me check this again: maybe the question asks for something else entirely.",
    "Step {}: multiply both sides by {} and simplify.",
)
# Repeated, each makes a careless regular expression start again at every character.
_FILLERS = ("a", "1", " ", "-", "a ", "1 ", "%d ", "1%|", "1/1 ━ ", "[0:00, 1it/s ", "overflow ", "[E", "NCCL ")
SHORT_LINE_BYTES, LONG_LINE_BYTES = 2000, 16_000


def results(scratch: Path) -> list[Result]:
    return [*_beside_a_loop(scratch), _with_samples(scratch), _with_long_lines(scratch)]


def _beside_a_loop(scratch: Path) -> list[Result]:
    found = []
    for name, write in (("tqdm bars", sample_logs.write_progress_bars), ("logger lines", sample_logs.write_console)):
        log = write(scratch / "slurm-1.out", MEGABYTES)
        ours, loop = cost_of(PRODUCT, "check", log, repeats=2), cost_of(sys.executable, "-c", _LOOP, log, repeats=2)
        work = f"`check` on {MEGABYTES} MB of {name} ({ours.megabytes:.0f} MB of memory)"
        found.append(within(work, ours.seconds, "one regular expression a line", loop.seconds, 3))
    return found


def _with_samples(scratch: Path) -> Result:
    chance = random.Random(0)

    def sample() -> str:
        text = "Response:"
        while len(text) < SAMPLE_BYTES:
            text += " " + chance.choice(_SENTENCES).format(*chance.sample(range(500), 3))
        return text

    ours = _seconds_with(scratch, [sample() for _ in range(SAMPLES)])
    work = f"`check` on a log with {SAMPLES} generated samples of {SAMPLE_BYTES // 1000} kB"
    return within(work, ours, "the same log without them", _seconds_with(scratch, []), 1.5)


def _with_long_lines(scratch: Path) -> Result:
    """The same bytes, in lines of two lengths. `Error: ` shows each line to the patterns for crashes too."""

    def seconds(length: int) -> float:
        starts = (f"{letter} Error: " for letter in "abcdefgh"[: LONG_LINE_BYTES // length])
        lines = [start + filler * (length // len(filler)) + "!" for start in starts for filler in _FILLERS]
        return _seconds_with(scratch, ["\n".join(lines)])

    work = f"`check` on a log with repetitive lines of {LONG_LINE_BYTES // 1000} kB"
    peer = f"the same bytes in lines of {SHORT_LINE_BYTES // 1000} kB"
    return within(work, seconds(LONG_LINE_BYTES), peer, seconds(SHORT_LINE_BYTES), 1.5)


def _seconds_with(scratch: Path, texts: list[str]) -> float:
    """The time of `check` on a short run, which prints one of these texts every few steps."""
    steps = range(1, SAMPLES * STEPS_BETWEEN_SAMPLES + 1)
    lines = [f"step {step} | loss {1 + 1 / step:.4f} | reward {1 - 1 / step:.4f}\n" for step in steps]
    for place, text in enumerate(texts):
        lines[place * STEPS_BETWEEN_SAMPLES] += text + "\n"
    log = scratch / "samples.out"
    log.write_text("".join(lines), encoding="utf-8")
    return cost_of(PRODUCT, "check", log).seconds
