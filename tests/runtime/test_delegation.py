import os
from types import SimpleNamespace

import pytest

from loadsensors.runtime import cgroups, delegation
from tests.support.programs import script


@pytest.mark.parametrize(
    ("path", "unit"),
    [
        ("/system.slice/sgeexecd.service", "sgeexecd.service"),
        ("/system.slice/sgeexecd.service/daemon", "sgeexecd.service"),
        ("/user.slice/user-0.slice/session-4.scope", "session-4.scope"),
        ("/", None),
    ],
)
def test_the_unit_is_read_from_systemds_own_hierarchy(path, unit):
    assert delegation.unit_in(f"5:devices:/other.service\n1:name=systemd:{path}\n") == unit


@pytest.mark.parametrize(
    ("is_v2", "systemctl", "lacking"),
    [
        (False, "echo Delegate=no", "execd.service"),
        (False, "exit 1", "execd.service"),
        (False, "[ $3 = execd.service ] && echo Delegate=yes", None),
        (True, "echo Delegate=no", None),
    ],
)
def test_only_v1_needs_delegation(tmp_path, monkeypatch, is_v2, systemctl, lacking):
    script(tmp_path / "systemctl", systemctl)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(cgroups, "of", lambda pid: SimpleNamespace(is_v2=is_v2))
    monkeypatch.setattr(delegation, "unit_in", lambda listing: "execd.service")
    monkeypatch.setattr(delegation, "SYSTEMD", tmp_path)
    assert delegation.lacking_unit(os.getpid()) == lacking
    monkeypatch.setattr(delegation, "SYSTEMD", tmp_path / "absent")
    assert delegation.lacking_unit(os.getpid()) is None
