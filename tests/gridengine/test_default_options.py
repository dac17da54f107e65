"""What sge_qstat, sge_qselect and their namesakes in a home folder can do to our calls."""

import os
import pwd
from types import SimpleNamespace

import pytest

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import client, default_options, install, qstat
from tests.support.programs import script, write


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.setattr(install, "common_dir", lambda: tmp_path)
    monkeypatch.setattr(install, "program", lambda name: str(tmp_path / name))
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: SimpleNamespace(pw_dir=tmp_path))


@pytest.mark.parametrize(
    ("text", "arguments", "added"),
    [
        ("", "-xml", ""),
        ("# -q all.q\n-ext -r -ne", "-xml", ""),
        ("-u bob -q all.q\n\t-l arch=x -g c", "-u * -xml", "-q , -l , -g ,"),
        ("-q all.q -U bob -pe mpi", "-q *@n1", "-U , -pe ,"),
        ("-u bob -q all.q -qs d -j 5", "-j 7", "-u *"),
    ],
)
@pytest.mark.parametrize("name", ["sge_qstat", ".sge_qstat"])
def test_only_what_a_file_has_is_undone(tmp_path, name, text, arguments, added):
    write(tmp_path / name, text)
    assert default_options.undoing("qstat", arguments.split()) == added.split()
    assert default_options.undoing("qselect", []) == []


@pytest.mark.parametrize("option", ["-qs d", "-j", "-help"])
def test_what_cannot_be_undone_is_no_empty_list(tmp_path, option):
    script(tmp_path / "qstat", "true")
    path = write(tmp_path / ".sge_qstat", option)
    with pytest.raises(GridEngineError, match=f"{path} has {option.split()[0]}, which hides"):
        qstat.jobs()


def test_a_wrong_option_is_traced_to_its_file(tmp_path):
    script(tmp_path / "qstat", "seq 500 >&2; echo 'invalid option argument \"-x\"' >&2; exit 1")
    path = write(tmp_path / "sge_qstat", "-x")
    with pytest.raises(GridEngineError, match=f"{path} has -x, which qstat refuses"):
        client.call("qstat", "-xml")


def test_what_is_no_plain_file_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / ".sge_qstat")
    assert default_options.of("qstat") == {}
