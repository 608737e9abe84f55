"""What the Recorder's tests share: reading a log back, and a dashboard's end of a socket."""

import json
import os
import socket
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

LAYER = "layer_grad_norm/"


def parse(data):
    def refuse(word):
        raise AssertionError(f"{word} is not strict JSON")

    return [json.loads(line, parse_constant=refuse) for line in data.split(b"\n")[:-1]]


def lines_of(path):
    return parse(Path(path).read_bytes()) if Path(path).exists() else []


def rows_of(path, having="step"):
    return [line for line in lines_of(path) if having in line]


def layer_norms(row):
    return {name.removeprefix(LAYER): value for name, value in row.items() if name.startswith(LAYER)}


def true_norm(module):
    gradients = [parameter.grad for parameter in module.parameters() if parameter.grad is not None]
    return sum(gradient.to_dense().double().square().sum().item() for gradient in gradients) ** 0.5


def complaints(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "trainwatch"]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def run_python(*arguments, folder, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=240,
    )


def run_script(source, folder, **environment):
    (folder / "job.py").write_text("from trainwatch_core import Recorder\n" + textwrap.dedent(source))
    return run_python("job.py", folder=folder, **environment)


def torchrun(*arguments, folder):
    on_loopback = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
    launcher = ("-m", "torch.distributed.run", "--nproc-per-node=2", *on_loopback)
    interface = "lo0" if sys.platform == "darwin" else "lo"
    return run_python(*launcher, *arguments, folder=folder, GLOO_SOCKET_IFNAME=interface, CUDA_VISIBLE_DEVICES="")


class Dashboard:
    """Listens on loopback, or at a Unix path, and keeps what each connection sent."""

    def __init__(self, path=None, port=0):
        if path is None:
            self._server = socket.create_server(("127.0.0.1", port))
            self.port = self._server.getsockname()[1]
            self.address = f"tcp://127.0.0.1:{self.port}"
        else:
            self._server = socket.create_server(str(path), family=socket.AF_UNIX)
            self.address = f"unix:{path}"
        self._received = []
        self._server.settimeout(0.02)
        self._quitting = threading.Event()
        self._threads = [threading.Thread(target=self._accept)]

    def __enter__(self):
        self._threads[0].start()
        return self

    def __exit__(self, *error):
        self._quitting.set()
        for thread in self._threads:
            thread.join()
        self._server.close()

    @property
    def lines(self):
        return [line for data in self._received for line in parse(bytes(data))]

    def wait_for_finish(self, count=1):
        wait_until(lambda: sum(data.count(b'"finish"') for data in self._received if data.endswith(b"\n")) == count)

    def _accept(self):
        while not self._quitting.is_set():
            try:
                connection, _ = self._server.accept()
            except TimeoutError:
                continue
            self._received.append(bytearray())
            self._threads.append(threading.Thread(target=self._read, args=(connection, self._received[-1])))
            self._threads[-1].start()

    def _read(self, connection, data):
        connection.settimeout(0.02)
        with connection:
            while not self._quitting.is_set():
                try:
                    chunk = connection.recv(1 << 20)
                except TimeoutError:
                    continue
                if not chunk:
                    return
                data += chunk
