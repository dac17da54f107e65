"""Requests to the cell server, over a Unix socket or TCP."""

import copy
import os
import re
import socket
import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec

from loadsensors.cells import munge, trust
from loadsensors.cells.model import Problem
from loadsensors.errors import Busy, Error, Forbidden, NotFound, Refused, Unavailable, describe
from loadsensors.text import decode, excerpt

T = TypeVar("T")

STATUSES: dict[type[Error], int] = {
    Refused: 400,
    Forbidden: 403,
    NotFound: 404,
    Busy: 409,
    Unavailable: 503,
}
RETRY_EVERY, SLOW_RETRY_EVERY = 0.1, 1.0
#: Only to read these must a caller say who it is.
PRIVATE = re.compile(r"/v1/(tokens|me|leases/[^/]*/file)")


def check_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        if url.startswith("unix:/") or (
            parts.scheme in ("http", "https") and parts.hostname and parts.port
        ):
            return url
    except ValueError:
        pass
    raise ValueError("expected unix:/PATH, http://HOST:PORT or https://HOST:PORT")


class Transport:
    def __init__(
        self,
        url: str,
        timeout: float,
        patience: float,
        munge_socket: str | None,
        server_users: Iterable[str] = (),
        ca_file: str | Path | None = None,
        token: str | None = None,
    ) -> None:
        self.url, self._ca_file, self._token = check_url(url), ca_file, token
        if token and not (token.isascii() and token.isprintable()):
            raise Forbidden("the token has characters that no token has")
        #: Hears once that a request which stands in line is waiting for the server too.
        self.on_outage: Callable[[str], None] = lambda _: None
        self._trust = trust.Trust(server_users, munge_socket)
        self._timeout, self._patience, self._munge_socket = timeout, patience, munge_socket
        self._connection: Any = None
        #: The last request had to be sent again, and may have taken effect the first time.
        self.repeated = False

    def call(
        self, method: str, target: str, answer: type[T], body: object = None, wait: float = 0
    ) -> T:
        """`wait` is how long the server may rightly take, beyond the timeout."""
        content = b"" if body is None else msgspec.json.encode(body)
        key, give_up_at, self.repeated = os.urandom(16).hex(), None, False
        in_line_until = time.monotonic() + wait * (method == "POST")
        is_outage = False
        while True:
            reused, began = self._connection is not None, time.monotonic()
            try:
                status, reply = self._exchange(method, target, content, key, wait)
                return _decode(status, reply, answer)
            except (OSError, HTTPException) as error:
                self.close()
                self.repeated = True
                if give_up_at is None or (wait and time.monotonic() - began > 1):
                    give_up_at = time.monotonic() + self._patience
                if reused and not isinstance(error, TimeoutError):
                    continue  # The server closes connections that are idle.
                silence = f"no answer from the cell server at {self.url}: {describe(error)}"
                is_hung = isinstance(error, TimeoutError) and method == "GET"
                if is_hung or time.monotonic() >= max(give_up_at, in_line_until):
                    raise Unavailable(silence) from None
                if not is_outage and (is_outage := time.monotonic() >= give_up_at):
                    self.on_outage(silence)
                time.sleep(SLOW_RETRY_EVERY if is_outage else RETRY_EVERY)

    def for_another_thread(self) -> "Transport":
        twin = copy.copy(self)
        twin._connection = None
        return twin

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _exchange(
        self, method: str, target: str, body: bytes, key: str, wait: float
    ) -> tuple[int, bytes]:
        headers, over_tcp = {}, not self.url.startswith("unix:")
        if method != "GET":
            headers = {"Content-Type": "application/json", "Idempotency-Key": key}
        if method != "GET" or PRIVATE.match(target):
            if self._token:
                headers["Authorization"] = f"Bearer {self._token}"
            elif over_tcp:
                headers["Authorization"] = munge.sign(method, target, body, self._munge_socket)
        if over_tcp and not self._token and self._trust.wants_proof(method):
            headers[trust.CHALLENGE] = os.urandom(16).hex()
        if not self._connection:
            self._connect()
        self._connection.sock.settimeout(self._timeout + wait)
        self._connection.request(method, target, body or None, headers)
        with self._connection.getresponse() as response:
            result = response.status, response.read()
        if not self._connection.sock:
            self.close()
        if trust.CHALLENGE in headers:
            covered = trust.statement(method, target, headers, *result)
            with self._distrusting():
                self._trust.check_proof(response.getheader(trust.PROOF), covered)
        return result

    @contextmanager
    def _distrusting(self) -> Iterator[None]:
        try:
            yield
        except Forbidden as error:
            self.close()
            raise Unavailable(
                f"what answers at {self.url} may not be the cell server: {error}"
            ) from None

    def _connect(self) -> None:
        if self.url.startswith("unix:"):
            self._connection = HTTPConnection("localhost")
            self._connection.sock = socket.socket(socket.AF_UNIX)
            self._connection.sock.settimeout(self._timeout)
            self._connection.sock.connect(path := self.url.removeprefix("unix:"))
            with self._distrusting():
                self._trust.check_socket(self._connection.sock, Path(path))
        elif self.url.startswith("https:"):
            self._connect_securely()
        else:
            self._connection = HTTPConnection(urlsplit(self.url).netloc, timeout=self._timeout)
            self._connection.connect()

    def _connect_securely(self) -> None:
        context = ssl.create_default_context()
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The file may have only its own.
        try:
            if self._ca_file:
                context.load_verify_locations(self._ca_file)
        except OSError as error:
            raise Unavailable(f"cannot read {self._ca_file}: {describe(error)}") from None
        address = urlsplit(self.url).netloc
        self._connection = HTTPSConnection(address, timeout=self._timeout, context=context)
        with self._distrusting():
            try:
                self._connection.connect()
            except ssl.SSLCertVerificationError as error:
                cure = "Name its authority as tls.ca, or in LOADSENSORS_CELL_CA"
                raise Forbidden(f"its certificate: {error.verify_message}. {cure}") from None


def _decode(status: int, reply: bytes, answer: type[T]) -> T:
    try:
        if status < 300:
            return msgspec.json.decode(reply or b"null", type=answer)
        problem = msgspec.json.decode(reply, type=Problem).error
    except msgspec.DecodeError:
        raise Error(f"the cell server answered {status}: {excerpt(decode(reply[:800]))}") from None
    raise next((kind for kind, own in STATUSES.items() if own == status), Error)(problem)
