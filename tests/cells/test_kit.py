"""`Client.hold` and the pytest plug-in, against a real server."""

import re
import socket
import subprocess
import time
from contextlib import closing

import pytest

from loadsensors.cells.client import Client, LeaseLost
from tests.cellserver.users import states
from tests.support.programs import BIN, CHECKOUT, environment, script, write
from tests.support.waiting import wait_for

BOARDS = 'pools: {cells: {ids: "c[1-4]", attributes: {"c[3-4]": {rev: 2}}}}'


@pytest.fixture
def server(start_cell_server):
    return start_cell_server(BOARDS)


@pytest.fixture
def client(server, monkeypatch):
    monkeypatch.setenv("LOADSENSORS_CELL_SERVER", server.url)
    with closing(Client(patience=0)) as client:
        yield client


def test_hold_renews_and_releases_also_after_an_error(server, client):
    with pytest.raises(ZeroDivisionError), client.hold(2, where="rev>=2", seconds=8) as lease:
        assert lease.attributes == {"c3": {"rev": "2"}, "c4": {"rev": "2"}}
        wait_for(lambda: client.lease(lease.id).expires > lease.expires + 2)
        lease.check()
        raise ZeroDivisionError
    assert states(server) == {"free": "c[1-4]"}


def test_a_program_finds_out_that_its_lease_is_lost(client, caplog):
    with pytest.raises(LeaseLost, match=r"\(released\)"), client.hold(1, seconds=8) as lease:
        client.release(lease.id)
        wait_for(lambda: lease.is_lost and lease.id in caplog.text)
        with pytest.raises(LeaseLost):
            lease.check()
    with pytest.raises(LeaseLost), client.hold(1) as lease:
        client.release(lease.id)


def test_a_program_finds_out_that_its_lease_cannot_be_renewed(server, client):
    with pytest.raises(LeaseLost, match="could not be renewed"), client.hold(1, seconds=4) as lease:
        server.kill()
        wait_for(lambda: lease.is_lost and time.time() > lease.expires + 3)


def run_pytest(folder, server, text, *options):
    write(folder / "test_rig.py", f"import os, sys, time, pytest\n{text}")
    argv = [BIN / "pytest", "-q", "--strict-markers", "-p", "no:cacheprovider", *options]
    env = environment(LOADSENSORS_CELL_SERVER=server.url)
    done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_each_scope_has_one_lease_and_gives_it_back(server, tmp_path):
    tests = """
pytestmark = pytest.mark.cells(ids="c1", scope="module")
seen = []

@pytest.fixture(scope="module")
def flashed(module_cells):
    return module_cells.id

@pytest.mark.parametrize("_", range(2))
def test_shared(cells, flashed, _):
    assert cells.id == flashed and cells.cells == ("c1",)

@pytest.mark.cells(2, where={"rev": 2})
@pytest.mark.parametrize("_", range(2))
def test_own(cells, _):
    assert cells.cells == ("c3", "c4") and cells.id not in seen
    seen.append(cells.id)

@pytest.mark.cells(ids="c2")
class TestRig:
    def test_class(self, class_cells, cells):
        assert cells is class_cells
"""
    assert "5 passed" in run_pytest(tmp_path, server, tests)
    assert states(server) == {"free": "c[1-4]"}


def test_workers_wait_for_each_others_cells(server, tmp_path):
    tests = """
@pytest.mark.cells(count=3)
@pytest.mark.parametrize("_", range(4))
def test_alone(cells, _):
    os.mkdir("in-use"); time.sleep(0.2); os.rmdir("in-use")
"""
    assert "4 passed" in run_pytest(tmp_path, server, tests, "-n2", "--cells-wait", "2m")


def test_busy_cells_a_wrong_marker_and_a_lost_lease_are_errors_that_say_so(
    server, client, tmp_path
):
    client.reserve(ids="c1")
    tests = """
@pytest.mark.cells(ids="c1")
def test_busy(cells): pass

@pytest.mark.cells(cuont=1)
def test_typo(cells): pass

def test_unmarked(module_cells): pass

@pytest.mark.cells(ids="c4", scope="package")
def test_first(cells): pass

@pytest.mark.cells(ids="c[3-4]")
def test_overlap(cells): pass

def test_lost(cells):
    from loadsensors.cells.client import Client
    Client().release(cells.id)
"""
    printed = run_pytest(tmp_path, server, tests)
    assert "module_cells needs a marker" in printed and "holds c4 in a wider scope" in printed
    assert "5 errors" in printed and "takes only count" in printed and "LeaseLost" in printed
    assert re.search("c1 is leased to .* Wait with --cells-wait", printed)
    assert "--cells-wait: expected" in run_pytest(tmp_path, server, tests, "--cells-wait", "soon")


def test_a_run_without_cells_imports_only_the_plug_in(server, tmp_path):
    tests = """
def test_plain():
    ours = {name for name in sys.modules if name.startswith(("loadsensors", "msgspec"))}
    assert ours == {"loadsensors", "loadsensors.pytest_plugin"}
"""
    assert "1 passed" in run_pytest(tmp_path, server, tests)


def test_the_manuals_examples_need_only_a_token(start_cell_server, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    pools = 'pools: {cells: {ids: "c[1-4]", attributes: {"c[3-4]": {board: a}}}}'
    server = start_cell_server(f'listen: ["unix:DIR/cells.sock", "{address}"]\n{pools}')
    env = environment(
        LOADSENSORS_CELL_SERVER=f"http://{address}", LOADSENSORS_CELL_TOKEN=server.token_of("alice")
    )
    script(tmp_path / "make", "echo $SGE_HGR_cells")
    env["PATH"] = f"{tmp_path}:{BIN}:{env['PATH']}"
    page = (CHECKOUT / "docs/ci.md").read_text()
    test, program = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    write(tmp_path / "test_link.py", test), write(tmp_path / "program.py", program)
    gitlab, jenkins = re.findall(r"loadsensors cells run .* make test", page)
    for command, words in [
        (gitlab, "c3 c4"),
        (jenkins, "c3 c4"),
        ("pytest", "1 passed"),
        ("python program.py", "testing c4 {'board': 'a'}"),
    ]:
        assert words in subprocess.check_output(
            command, shell=True, cwd=tmp_path, env=env, text=True
        )
    assert states(server) == {"free": "c[1-4]"}
