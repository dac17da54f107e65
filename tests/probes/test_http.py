import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from loadsensors.probes import ProbeError
from loadsensors.testing import make_probe, sample

STATE = b'{"firmware": "4.10", "boards": [{"state": "free"}, {"state": "used"}, {"state": "free"}]}'
FREE = "length(boards[?state=='free'])"


class Rack(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        denied = path == "/private" and self.headers["Authorization"] != "Bearer secret"
        self.send_response(401 if denied else 302 if path == "/moved" else 200)
        self.send_header("Location", "/state")
        if path == "/cut":
            self.send_header("Content-Length", "9")
        self.end_headers()
        bodies = {"/html": b"<html>", "/cut": b"12", "/huge": b" " * (2**24 + 1)}
        self.wfile.write(bodies.get(path, STATE))

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Rack) as server:
        yield server
        server.shutdown()


def serve(server, scheme="http"):
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    return f"{scheme}://127.0.0.1:{server.server_port}"


def test_a_value_is_selected_from_the_answer(server):
    assert sample(make_probe("http", "boards", url=serve(server), select=FREE)) == {"boards": "2"}


def test_a_token_comes_from_the_config_or_a_file(server, tmp_path):
    (tmp_path / "token").write_bytes(b"Bearer secret\r\n")
    url = f"{serve(server)}/private"
    for token in (
        {"headers": {"Authorization": "Bearer secret"}},
        {"header_files": {"Authorization": tmp_path / "token"}},
    ):
        assert sample(make_probe("http", "boards", url=url, select=FREE, **token))["boards"] == "2"


@pytest.mark.parametrize(
    ("path", "select", "cause"),
    [
        ("/private?token=hush", FREE, "/private: answered 401"),
        ("/moved", FREE, "answered 302"),
        ("/html", FREE, "not JSON: <html>"),
        ("/cut", "@", "IncompleteRead"),
        ("/huge", FREE, "more than 16 MiB"),
        ("/", "length(typo)", "cannot select from"),
        ("/", "typo", "picked nothing"),
        ("/", "boards", "must pick one value"),
    ],
)
def test_a_bad_answer_is_a_failure(server, path, select, cause):
    with pytest.raises(ProbeError, match=cause):
        sample(make_probe("http", "boards", url=serve(server) + path, select=select))


def issue_certificate(context, folder):
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=rack"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True)
    context.load_cert_chain(certificate, key)
    return certificate


@pytest.fixture
def context(server):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    return context


def test_the_certificate_is_verified(server, context, tmp_path):
    certificate = issue_certificate(context, tmp_path)
    options = {"url": serve(server, "https"), "select": FREE}
    with pytest.raises(ProbeError, match="certificate verify failed"):
        sample(make_probe("http", "boards", **options))
    assert sample(make_probe("http", "boards", ca_file=certificate, **options)) == {"boards": "2"}


def test_a_probe_in_the_shared_worker_recovers_from_a_renewed_certificate(
    server, context, tmp_path, config, start_agent
):
    options = f"url: {serve(server, 'https')}, ca_file: {issue_certificate(context, tmp_path)}"
    agent = start_agent(
        config(f"probes: {{rack: {{kind: http, select: length(boards), {options}}}}}")
    )
    agent.wait_for(rack="3", loadsensors_failing="0")
    issue_certificate(context, tmp_path)
    agent.wait_for(loadsensors_failing="1")
    agent.wait_for(40, rack="3", loadsensors_failing="0")
