import os
import shutil
import tempfile
import textwrap
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import settings

from loadsensors.runtime import files
from tests.support import programs, waiting
from tests.support.cell_server import CellServer
from tests.support.cluster import missing_requirement
from tests.support.forks import IS_OCS
from tests.support.nvml import FakeNvml
from tests.support.site import Site

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
waiting.longest_pause = 0.1


#: Names a folder for what all workers share.
SHARED_FOLDER = "LOADSENSORS_TESTS_FOLDER"


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        os.environ[SHARED_FOLDER] = folder = tempfile.mkdtemp(prefix="loadsensors-", dir="/tmp")
        os.chmod(folder, 0o755)
        config.add_cleanup(lambda: shutil.rmtree(folder))


def pytest_collection_modifyitems(items):
    for item in items:
        if "start_cluster" in item.fixturenames:
            item.add_marker(pytest.mark.cluster)
            if IS_OCS and item.path.parent.name == "released" and "0.1.0" in item.name:
                item.add_marker(pytest.mark.skip(reason="0.1.0 starts no job on this fork"))


@pytest.fixture
def config(tmp_path):
    """Writes the test's config, and returns its path."""

    def write(text):
        whole = f"{textwrap.dedent(text)}\nrun_dir: {tmp_path}/run\n"
        return programs.write(tmp_path / "config.yaml", whole)

    return write


@pytest.fixture
def start_agent(tmp_path):
    with ExitStack() as stack:

        def start(config, **options):
            agent = programs.Agent(config, tmp_path, **options)
            stack.callback(agent.close)
            return agent

        yield start


@pytest.fixture
def nvml(tmp_path):
    return FakeNvml(tmp_path / "nvml")


@pytest.fixture(scope="session")
def installed():
    """The folder of a real install's programs, which every user can run."""
    folder = Path(os.environ[SHARED_FOLDER])
    with files.locked(folder / "lock"):
        if not (folder / "done").exists():
            programs.install(folder / "install")
            (folder / "done").touch()
    return folder / "install/bin"


@pytest.fixture
def start_cluster(request):
    programs.require(missing_requirement())
    installed = request.getfixturevalue("installed")
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Site(installed, **options))


@pytest.fixture
def start_cell_server():
    with ExitStack() as stack:
        yield lambda *section: stack.enter_context(CellServer(*section))


@pytest.fixture
def lab(start_cell_server):
    """Starts a cell server, and returns it with the clients of alice, bob and root."""
    with ExitStack() as stack:

        def start(section):
            server = start_cell_server(section)
            server.tokens = {user: server.token_of(user) for user in ("alice", "bob")}
            clients = (server.client(token=token) for token in (*server.tokens.values(), None))
            return server, *(stack.enter_context(closing(each)) for each in clients)

        yield start
