"""What the cell server's tests do as its users."""

import http.client
import json
import socket
import subprocess
from contextlib import closing, contextmanager, suppress

import psutil

from loadsensors.text.ranges import fold
from tests.support.programs import BIN, environment
from tests.support.waiting import wait_for

FOUR = 'pools: {cells: {ids: "c[1-4]"}}'


def view(server):
    with closing(server.client()) as client:
        return client.pool()


def states(server):
    """The folded cells in each state."""
    found = {}
    for cell in view(server).cells:
        found.setdefault(cell.state, []).append(cell.id)
    return {state: fold(cells) for state, cells in found.items()}


def wait_for_states(server, **wanted):
    try:
        wait_for(lambda: states(server) == wanted, 60)
    except AssertionError:
        assert states(server) == wanted


def send(server, method, target, body=b"", headers=None, port=None):
    """The connection, with its answer unread."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    if not port:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(server.url.removeprefix("unix:"))
        connection.sock.settimeout(60)
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    connection.request(method, target, content, headers or {})
    return connection


def receive(connection):
    """The status and the body."""
    with closing(connection), connection.getresponse() as response:
        text, kind = response.read().decode(), response.headers.get_content_type()
    return response.status, json.loads(text) if kind == "application/json" else text


def request(*arguments, **options):
    return receive(send(*arguments, **options))


def ask(server, headers=None, **body):
    return send(server, "POST", "/v1/pools/cells/leases", body, headers)


def stand_in_line(server, **body):
    before = len(view(server).waiting)
    connection = ask(server, wait=200, **body)
    wait_for(lambda: len(view(server).waiting) > before)
    return connection


def granted(connection):
    status, lease = receive(connection)
    assert status == 201, lease
    return lease


@contextmanager
def background(server, command, *arguments, env=None, **options):
    argv = [BIN / "loadsensors", "cells", command, "-c", server.config, *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, env=env or environment(), text=True, **pipes | options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for child in psutil.Process(process.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
                process.kill()
