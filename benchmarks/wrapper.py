"""What `trainwatch-tui run` costs: in a training step, and in output that it carries."""

import statistics
import subprocess
import sys
from pathlib import Path

from measure import PRODUCT, Result

REPEATS = 5
MEGABYTES = 300
# It times itself, so starting and ending are left out. Its last line also has the CPU time of the wrapper's processes.
TRAINER = """
import os, time, psutil, torch
torch.set_num_threads(1)
torch.manual_seed(0)
model = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
optimizer, batch = torch.optim.AdamW(model.parameters(), 1e-4), torch.randn(16, 64, 256)
ours = psutil.Process(os.getppid())
def cpu():
    return sum(sum(each.cpu_times()[:4]) for each in (ours, *ours.children()) if each.pid != os.getpid())
for step in range(1, 241):
    if step == 41:
        began, cpu_before = time.perf_counter(), cpu()
    loss = (model(batch) - batch.roll(1, 1)).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}/240 loss {loss.item():.4f} lr 1e-4", flush=True)
print((time.perf_counter() - began) / 200, (cpu() - cpu_before) / 200)
"""
TALKER = f"""
import os, time
block = b"".join(b"INFO worker %d has fetched another shard of the data set\\n" % n for n in range(1000))
began = time.perf_counter()
for _ in range({MEGABYTES} * 10**6 // len(block)):
    os.write(1, block)
print(time.perf_counter() - began)
"""


def last_figures(code: str, before: list[object], scratch: Path) -> list[float]:
    (scratch / "job.log").unlink(missing_ok=True)
    with (scratch / "output").open("wb+") as output:
        subprocess.run([*map(str, before), sys.executable, "-c", code], stdout=output, cwd=scratch, check=True)
        output.seek(max(0, output.seek(0, 2) - 200))
        return [float(word) for word in output.read().splitlines()[-1].split()]


def results(scratch: Path) -> list[Result]:
    wrapper = [PRODUCT, "run", "--log", "job.log", "--"]
    tee = ["sh", "-c", '"$@" | tee job.log', "sh"]
    pairs = [(last_figures(TRAINER, [], scratch), last_figures(TRAINER, wrapper, scratch)) for _ in range(REPEATS)]
    bare, wrapped = (statistics.median(pair[side][0] for pair in pairs) for side in (0, 1))
    own_share = statistics.median(cpu / step for _, (step, cpu) in pairs)
    ours, theirs = (
        MEGABYTES / statistics.median(last_figures(TALKER, before, scratch)[0] for _ in range(3))
        for before in (wrapper, tee)
    )
    return [
        Result(
            "A training step under `run`",
            f"{wrapped * 1000:.1f} ms; `run` itself uses {own_share:.1%} of a core",
            f"alone {bare * 1000:.1f} ms: {wrapped / bare - 1:+.1%}",
            "under 1%",
            wrapped / bare < 1.01,
        ),
        Result("Output through `run`", f"{ours:.0f} MB/s", f"tee {theirs:.0f} MB/s", "50 MB/s", ours >= 50),
    ]
