"""Root acts as a file's owner, as it must where NFS squashes root. tests/nfs has the real mount."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from loadsensors.errors import Error
from loadsensors.runtime import files
from tests.support.programs import require

ADMIN = 54321


@pytest.fixture
def common(tmp_path, monkeypatch):
    """A folder of the admin user's. The path is relative, since only root may enter tmp_path."""
    require(os.geteuid() and "needs root")
    os.chown(tmp_path, ADMIN, ADMIN)
    monkeypatch.chdir(tmp_path)
    return tmp_path.relative_to(tmp_path)


def test_a_new_file_belongs_to_its_folders_owner_and_root_is_root_again_afterwards(common):
    with files.as_owner_of(common / "new"):
        (common / "new").touch()
    (common / "later").touch()
    assert [(common / name).stat().st_uid for name in ("new", "later")] == [ADMIN, 0]


def test_other_threads_keep_roots_rights_meanwhile(common):
    with ThreadPoolExecutor(1) as other:
        other.submit(os.getpid).result()  # A new thread would inherit ours.
        with files.as_owner_of(common):
            other.submit((common / "others").touch).result()
    assert (common / "others").stat().st_uid == 0


def test_a_lock_that_an_earlier_release_made_as_root_still_works(common):
    with (
        files.locked(common / "lock"),
        pytest.raises(Error, match="taken"),
        files.locked_as_owner(common / "lock", busy="taken"),
    ):
        pass
