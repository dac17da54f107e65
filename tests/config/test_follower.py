"""The one way in which the sensor, the services and the JSV follow the config."""

import errno
from pathlib import Path

from loadsensors.config.follower import ConfigFollower
from loadsensors.config.load import load
from tests.support.programs import loadsensors, write


def test_a_read_that_failed_is_tried_again_although_the_file_has_not_changed(config, monkeypatch):
    def stale(*_):
        raise OSError(errno.ESTALE, "Stale file handle")

    follower = ConfigFollower(path := config("tags: {old: {hosts: a}}"), load(path))
    config("tags: {new: {hosts: a}}")
    with monkeypatch.context() as outage:
        outage.setattr(Path, "open", stale)
        assert follower.has_changed() and not follower.has_changed()
        follower.load()
    assert "Stale" in follower.error and list(follower.config.tags) == ["old"]
    assert follower.has_changed() and not follower.has_changed()
    follower.load()
    assert not follower.error and list(follower.config.tags) == ["new"]


def test_check_warns_of_a_ledger_and_drains_that_a_reboot_would_lose(tmp_path):
    def warning(more):
        text = "probes: {gpu: {kind: gpu}}\ncell_server: {pools: {cells: {ids: c1}}}\n"
        done = loadsensors("check", "-c", write(tmp_path / "config", text + more))
        assert done.returncode == 0
        return done.stderr

    assert "loses the drains of GPUs and devices and the ledger" in warning("run_dir: /dev/shm/x")
    assert warning("") == warning("run_dir: /dev/shm/x\nstate_dir: /var/lib/x") == ""
