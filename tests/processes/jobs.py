"""Starts real jobs, bare or under `trainwatch-tui run`, and leaves none of their processes behind."""

import contextlib
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

from pseudo_terminal import PRODUCT
from trainwatch_core.processes.tree import is_alive

GLOO_JOB = Path(__file__).with_name("gloo_job.py")
PATIENCE = 240


def python(code):
    return [sys.executable, "-c", code]


def torchrun(*arguments, ranks=2, node=0, nodes=1, port=None):
    place = [f"--nnodes={nodes}", f"--node-rank={node}", f"--nproc-per-node={ranks}"]
    address = ["--master-addr=127.0.0.1", f"--master-port={port or free_port()}"]
    return [sys.executable, "-m", "torch.distributed.run", *place, *address, GLOO_JOB, *arguments]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wrapped(job, *options, log="job.log"):
    return [PRODUCT, "run", *options, *(["--log", log] if log else []), "--", *job]


def line_of(words):
    """In the gloo job."""
    (number,) = (number for number, line in enumerate(GLOO_JOB.read_text().splitlines(), 1) if words in line)
    return number


def until(holds):
    deadline = time.monotonic() + PATIENCE
    while not (result := holds()):
        assert time.monotonic() < deadline, "it never held"
        time.sleep(0.05)
    return result


def text_of(path):
    return path.read_text() if path.exists() else ""


def alerts_in(path):
    """As `--on-alert 'cat >> PATH'` has left them."""
    return [json.loads(line) for line in text_of(path).splitlines(keepends=True) if line.endswith("\n")]


@contextlib.contextmanager
def running(command, folder, **options):
    options = {"stdout": subprocess.DEVNULL, "stdin": subprocess.DEVNULL, "start_new_session": True} | options
    with psutil.Popen([str(word) for word in command], cwd=folder, **options) as process:
        try:
            yield process
        finally:
            for each in [*process.children(recursive=True), process] if is_alive(process) else []:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()


def finish(command, folder, **options):
    words = [str(word) for word in command]
    return subprocess.run(words, cwd=folder, capture_output=True, timeout=PATIENCE, **options)
