"""Who is calling: peer credentials on the Unix socket, and MUNGE over TCP."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from loadsensors.cells import munge
from loadsensors.cells.claimer import CellClaimer
from loadsensors.cells.client import Client, Unavailable
from loadsensors.cells.transport import Transport
from loadsensors.config.cell_server import CellServer
from loadsensors.errors import Error
from tests.cellserver.users import FOUR, request, states
from tests.support.programs import environment, require, write
from tests.support.waiting import wait_for

LEASES, ONE = "/v1/pools/cells/leases", b'{"count": 1}'


@pytest.fixture(scope="module")
def munged():
    """The socket of a munged with a key of its own."""
    program = shutil.which("munged", path="/usr/sbin:/usr/bin")
    require(None if program else "needs munge")
    with tempfile.TemporaryDirectory(prefix="munge-", dir="/tmp") as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(128))
        files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed")]
        with subprocess.Popen(
            [program, "--foreground", f"--socket={folder}/socket", *files]
        ) as daemon:
            try:
                wait_for((folder / "pid").exists)
                yield f"{folder}/socket"
            finally:
                daemon.kill()


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def on_tcp(start_cell_server, munged, port):
    listen = f"listen: ['unix:DIR/cells.sock', '127.0.0.1:{port}']"
    return start_cell_server(f"{FOUR}\n{listen}\nmunge_socket: {munged}")


@pytest.fixture
def nobody(request):
    require("needs root" if os.geteuid() else None)
    program = request.getfixturevalue("installed") / "loadsensors"

    def cells(server, command, *arguments):
        argv = [program, "cells", command, "-c", server.config, *arguments]
        options = {"capture_output": True, "text": True, "timeout": 60}
        return subprocess.run(argv, user="nobody", cwd="/", env=environment(), **options)

    return cells


@pytest.mark.parametrize("way", ["unix", "tcp"])
def test_nobody_renews_or_releases_the_lease_of_another(request, start_cell_server, nobody, way):
    server = request.getfixturevalue("on_tcp") if way == "tcp" else start_cell_server(FOUR)
    with closing(server.client()) as root:
        ours = root.reserve(ids="c[1-2]")
        for arguments in (["renew"], ["release"], ["release", "--ids", "c1"]):
            done = nobody(server, *arguments, ours.id)
            assert (done.returncode, done.stderr) == (1, f"the lease {ours.id} is root's\n")
        for deed in ("drain", "resume"):
            assert f"managers may {deed}" in nobody(server, deed, "c4").stderr
        assert root.pool().leases == [ours]

        theirs = json.loads(nobody(server, "reserve", "--ids", "c[3-4]", "--json").stdout)
        assert theirs["owner"] == "nobody"
        assert nobody(server, "renew", theirs["id"]).returncode == 0
        assert nobody(server, "release", theirs["id"], "--ids", "c3").returncode == 0
        assert root.renew(theirs["id"]).owner == "nobody"
        root.release(theirs["id"])
        outcomes = [use.outcome for use in root.history(user="nobody").uses]
        assert outcomes == ["released", "released by root"]


def test_a_manager_may_drain_and_release_any_lease(start_cell_server, nobody):
    server = start_cell_server(f"{FOUR}\nmanagers: [nobody]")
    with closing(server.client()) as root:
        assert nobody(server, "release", root.reserve(1).id).returncode == 0
    assert nobody(server, "drain", "c4").returncode == 0
    assert states(server) == {"free": "c[1-3]", "drained": "c4"}


def test_over_tcp_anyone_may_read_but_a_change_needs_a_credential(on_tcp, port):
    assert request(on_tcp, "GET", "/v1/pools/cells", port=port)[0] == 200
    for header in (None, "Basic cm9vdDo=", "MUNGE nonsense", "MUNGE \xe9"):
        headers = header and {"Authorization": header}
        assert request(on_tcp, "POST", LEASES, ONE, headers, port)[0] == 403
    assert states(on_tcp) == {"free": "c[1-4]"}


def test_a_credential_is_good_once_and_for_its_own_request(on_tcp, munged, port):
    def signed(*what):
        return {"Authorization": munge.sign(*what, munged)}

    headers = signed("POST", LEASES, ONE)
    status, lease = request(on_tcp, "POST", LEASES, ONE, headers, port)
    assert status == 201
    status, problem = request(on_tcp, "POST", LEASES, ONE, headers, port)
    assert status == 403 and "Replayed" in problem["error"]
    path = f"/v1/leases/{lease['id']}"
    for meant, sent in [
        (("POST", LEASES, ONE), ("POST", LEASES, b'{"count": 3}')),
        (("GET", path, b""), ("DELETE", path, b"")),
        (("DELETE", f"{path}?ids=c2", b""), ("DELETE", path, b"")),
    ]:
        status, problem = request(on_tcp, *sent, signed(*meant), port)
        assert status == 403 and "another request" in problem["error"]
    assert states(on_tcp) == {"leased": "c1", "free": "c[2-4]"}


@contextmanager
def server_of_nobody(installed, listen, munged):
    """A real cell server, run by a user whom nobody has named."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        shutil.chown(folder, "nobody")
        text = f"run_dir: {folder}\ncell_server: {{{FOUR}, listen: '{listen}', munge_socket: {munged}}}"
        config = write(Path(folder, "config"), text.replace("DIR", folder))
        argv = [installed / "loadsensors", "cells", "serve", "-c", config]
        options = {"user": "nobody", "cwd": "/", "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(argv, env=environment(), **options) as server:
            try:
                assert "cell server started" in server.stderr.readline()
                yield listen.replace("DIR", folder) if "unix:" in listen else f"http://{listen}"
            finally:
                server.kill()


@pytest.mark.parametrize("way", ["unix", "tcp"])
def test_a_server_of_another_user_is_believed_only_once_it_is_named(
    request, nobody, munged, port, way, monkeypatch
):
    listen = "unix:DIR/cells.sock" if way == "unix" else f"127.0.0.1:{port}"
    with server_of_nobody(request.getfixturevalue("installed"), listen, munged) as url:
        with closing(Client(url, "cells", munge_socket=munged)) as wary:
            for call in (wary.pools, lambda: wary.reserve(1), lambda: wary.reserve(9)):
                with pytest.raises(Unavailable, match=r"may not be the cell server.* as nobody"):
                    call()
        with closing(Client(url, munge_socket=munged, server_users=["nobody"])) as told:
            assert told.reserve(1).owner == "root"
        monkeypatch.setenv("LOADSENSORS_CELL_SERVER_USER", "nobody")
        with closing(Client(url, munge_socket=munged)) as told:
            assert told.pools()


def test_an_answer_without_its_own_proof_is_not_believed(munged, port):
    class Impostor(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(200)
            if proof := proofs.pop()(self.headers["Authorization"].removeprefix("MUNGE ")):
                self.send_header("Loadsensors-Proof", proof)
            self.end_headers()
            self.wfile.write(b"{}")

    # None, the caller's own credential, and one of root's for something else.
    proofs = [lambda _: None, lambda own: own, lambda _: munge.encode(b"answer 0", munged)]
    with HTTPServer(("127.0.0.1", port), Impostor) as impostor, ThreadPoolExecutor(1) as thread:
        while proofs:
            thread.submit(impostor.handle_request)
            with pytest.raises(Unavailable, match="may not be the cell server"):
                Transport(f"http://127.0.0.1:{port}", 20, 0, munged).call("POST", "/", dict)


def test_reading_needs_no_munged(on_tcp, port):
    with closing(Client(f"http://127.0.0.1:{port}", munge_socket="/no/such")) as client:
        assert client.pool().free == 4


@pytest.mark.parametrize(
    "told", [{"LD_PRELOAD": "x.so"}, {"SGE_HGR_cells": "c1\nLD_PRELOAD=x.so"}, {"SGE_HGR_gpu": "0"}]
)
def test_the_prolog_takes_only_its_own_variables_even_from_the_real_server(monkeypatch, told):
    monkeypatch.setattr(Transport, "call", lambda *_: told)
    spool = SimpleNamespace(shepherd=1, folder="", group=1, environment=dict, config={})
    job = SimpleNamespace(key="1.1", spool=spool, time_left=0)
    claimer = CellClaimer({"cells": None}, CellServer(url="unix:/x").transport, print)
    with pytest.raises(Error, match="what no pool here could give"):
        claimer.claim(job)
