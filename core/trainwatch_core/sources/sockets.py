"""JSON lines over TCP or a Unix socket: listening for trainers, or connecting to one."""

import hmac
import os
import resource
import select
import selectors
import socket
import stat
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from trainwatch_core.common import limits
from trainwatch_core.common.address import TOKEN_VARIABLE, Address, greeting
from trainwatch_core.common.errors import TrainwatchError, reason_of
from trainwatch_core.common.lenient_json import object_in
from trainwatch_core.sources.buffered import READ_BYTES, BufferedSource, WholeLines
from trainwatch_core.sources.record import Record

_GREETING_BYTES = 4096
_GREETING_SECONDS = 10
_RETRY_SECONDS = 0.5
_SPARE_DESCRIPTORS = 64  # for logs, checkpoints and hooks


@dataclass
class _Client:
    connected_at: float
    greeted: bool = False
    lines: WholeLines = field(default_factory=WholeLines)


class Listener(BufferedSource):
    """Merges the whole lines of every client into one stream."""

    def __init__(self, address: Address, record: Record | None = None) -> None:
        super().__init__(str(address), record)
        self._token = os.environ.get(TOKEN_VARIABLE) or None
        if not address.is_local and self._token is None:
            raise TrainwatchError(f"{address}: other machines can reach this address, so set {TOKEN_VARIABLE} on both")
        self._path = Path(address.target) if isinstance(address.target, str) else None
        self._server = socket.socket(address.family, socket.SOCK_STREAM)
        try:
            self._bind(address)
        except OSError as error:
            self._server.close()
            raise TrainwatchError(f"{address}: cannot listen: {reason_of(error)}") from error
        self._most_clients = _make_room_for_clients()
        self._clients: dict[socket.socket, _Client] = {}
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._server, selectors.EVENT_READ)

    def _bind(self, address: Address) -> None:
        if self._path and _is_abandoned(self._path):
            self._path.unlink()
        self._server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._server.bind(address.target)
        if self._path:
            self._path.chmod(0o600)  # nobody can connect before listen()
        self._server.listen(limits.CONNECTIONS)
        self._server.setblocking(False)

    def _receive(self) -> bytes:
        received = []
        for key, _ in self._selector.select(0):
            if key.fileobj is self._server:
                self._accept()
            elif key.data in self._clients:
                received.append(self._read(key.data))
        lines = b"".join(received)
        self._keep(lines)
        return lines

    def _accept(self) -> None:
        self._drop_strangers()
        for _ in range(limits.CONNECTIONS):
            try:
                connection, _ = self._server.accept()
            except OSError:
                return
            if len(self._clients) >= self._most_clients:
                why = "" if self._most_clients == limits.CONNECTIONS else " under this `ulimit -n`"
                self.notice = f"refused a client: {self.name} takes {self._most_clients:,} connections at most{why}"
                connection.close()
                continue
            connection.setblocking(False)
            self._clients[connection] = _Client(time.monotonic())
            self._selector.register(connection, selectors.EVENT_READ, connection)

    def _drop_strangers(self) -> None:
        for connection, client in list(self._clients.items()):
            if self._token and not client.greeted and time.monotonic() - client.connected_at > _GREETING_SECONDS:
                self._drop(connection)

    def _read(self, connection: socket.socket) -> bytes:
        client = self._clients[connection]
        try:
            data = connection.recv(READ_BYTES)
        except BlockingIOError:
            return b""
        except OSError:
            data = b""
        if not data:
            self._drop(connection)
        lines = client.lines.add(data) if data else client.lines.last_object()
        if client.greeted or not (lines or len(client.lines.unfinished) > _GREETING_BYTES):
            return lines
        first, _, rest = lines.partition(b"\n")
        offered = _token_in(first)
        if self._token and not hmac.compare_digest(os.fsencode(self._token), offered or b""):
            self.notice = f"refused a client that did not send the token in {TOKEN_VARIABLE}"
            self._drop(connection)
            return b""
        client.greeted = True
        return lines if offered is None else rest

    def _drop(self, connection: socket.socket) -> None:
        if self._clients.pop(connection, None):
            self._selector.unregister(connection)
            connection.close()

    def close(self) -> None:
        for connection in list(self._clients):
            self._drop(connection)
        self._selector.close()
        self._server.close()
        if self._path:
            self._path.unlink(missing_ok=True)


def _make_room_for_clients() -> int:
    """Each rank has a connection, and the usual limit of 1,024 open files is only the soft one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = limits.CONNECTIONS + _SPARE_DESCRIPTORS
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
        except (OSError, ValueError):  # macOS has a lower ceiling than it reports
            allowed = soft
    return max(1, allowed - _SPARE_DESCRIPTORS)


def _token_in(line: bytes) -> bytes | None:
    message = object_in(line[:_GREETING_BYTES])
    if message and list(message) == ["token"]:
        return str(message["token"]).encode(errors="replace")
    return None


def _is_abandoned(path: Path) -> bool:
    """Whether `path` is a socket that a killed listener left behind."""
    if not path.exists() or not stat.S_ISSOCK(path.lstat().st_mode):
        return False
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            return True
    return False


class Connection(BufferedSource):
    """Connects out, and again whenever the line drops. With `once` it ends there instead."""

    def __init__(self, address: Address, record: Record | None = None, once: bool = False) -> None:
        super().__init__(str(address), record)
        self._address = address
        self._once = once
        self._socket: socket.socket | None = None
        self._connected = False
        self._retry_at = 0.0
        self._lines = WholeLines()

    def _receive(self) -> bytes:
        try:
            if self.ended or (connection := self._connect()) is None:
                return b""
            data = connection.recv(READ_BYTES)
        except BlockingIOError:
            return b""
        except OSError as error:
            if self._once and not self._connected:
                raise TrainwatchError(f"{self.name}: {reason_of(error)}") from error
            return self._lose(reason_of(error))
        if not data:
            return self._lose("connection closed")
        lines = self._lines.add(data)
        self._keep(lines)
        return lines

    def _connect(self) -> socket.socket | None:
        if self._socket is None:
            if time.monotonic() < self._retry_at:
                return None
            self._socket = socket.socket(self._address.family, socket.SOCK_STREAM)
            self._socket.setblocking(False)
            self._socket.connect(self._address.target)
        if not self._connected:
            if not select.select([], [self._socket], [], 0)[1]:
                return None
            if code := self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(code, os.strerror(code))
            with suppress(ConnectionError):  # what it sent before hanging up can still be read
                self._socket.sendall(greeting())
            self._connected, self.notice = True, None
            self.generation += 1  # the other side may send its history again
        return self._socket

    def _lose(self, cause: str) -> bytes:
        self.close()
        self.ended = self._once
        self.notice = None if self._once else f"{self.name}: {cause}; trying again"
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        last, self._lines = self._lines.last_object(), WholeLines()
        self._keep(last)
        return last

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._connected = None, False
