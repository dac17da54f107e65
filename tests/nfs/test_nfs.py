"""$SGE_ROOT and execd's spool on a real NFS mount with root_squash: `tests/run -m nfs`."""

import os
import shlex
import sys

import pytest

from tests.nfs import machine
from tests.support import cluster
from tests.support.forks import IS_OCS
from tests.support.programs import CHECKOUT, require


@pytest.mark.nfs
@pytest.mark.timeout(7200)
@pytest.mark.skipif(IS_OCS, reason="tried only on Son of Grid Engine")
def test_a_cell_on_nfs(installed, tmp_path):
    require(cluster.missing_requirement() or machine.missing_requirement())
    cluster.add_users()
    command = [
        *("env", "-C", CHECKOUT, f"PROGRAMS={installed}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1"),
        *(sys.executable, "-m", "pytest", "-p", "pytest_timeout", "--timeout=900"),
        *("--noconftest", "--verbose", "--color=no", "tests/nfs/in_machine.py"),
    ]
    assert machine.run(shlex.join(map(os.fspath, command)), tmp_path) == 0
