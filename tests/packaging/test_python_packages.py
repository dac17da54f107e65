import os
import shutil
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import psutil
import pytest

from tests.packaging.tools import SHOW_GPUS, run
from tests.support.cluster import missing_requirement
from tests.support.programs import CHECKOUT, require
from tests.support.site import Site
from tests.support.waiting import wait_for

pytestmark = pytest.mark.packaging

PIP = [sys.executable, "-m", "pip", "--quiet"]
GPUS = "probes: {gpu: {kind: gpu}}"


@pytest.fixture(scope="module")
def folder():
    """One that the cluster's users can read."""
    with tempfile.TemporaryDirectory(prefix="loadsensors-", dir="/tmp") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture(scope="module")
def files():
    require(None if (CHECKOUT / ".git").exists() else "needs a git checkout")
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT)
    return [name for name in listed.splitlines() if (CHECKOUT / name).is_file()]


@pytest.fixture(scope="module")
def sources(folder, files):
    """What pip can be given, each made from the working tree as it is now."""
    repository, dist = folder / "repository", folder / "dist"
    for name in files:
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, repository / name)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *command)
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, repository)
    (wheel,), (sdist,) = dist.glob("*.whl"), dist.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+file://{repository}"}


@pytest.fixture(scope="module")
def offline(folder, sources):
    """Options for an installer, so that the index is asked only once."""
    run(*PIP, "download", "--dest", folder / "wheels", sources["wheel"], "pip", "setuptools")
    settings = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder / "wheels")}
    return {"env": os.environ | settings, "cwd": folder, "umask": 0o022}


def install(source, prefix, offline):
    run(sys.executable, "-m", "venv", "--without-pip", prefix, **offline)
    run(*PIP, "--python", prefix / "bin/python", "install", "--no-compile", source, **offline)
    return prefix / "bin"


@pytest.fixture
def site():
    require(missing_requirement())
    with Site(None, nodes=1) as site:
        site.add_gpus(node1=2)
        yield site
        assert site.queues_in_error() == []


def test_the_sdist_and_the_wheel_are_complete(sources, files):
    with tarfile.open(sources["sdist"]) as sdist:
        packed = {name.partition("/")[2] for name in sdist.getnames()}
    assert {name for name in files if not name.startswith(".")} <= packed
    with zipfile.ZipFile(sources["wheel"]) as wheel:
        packed = set(wheel.namelist())
    assert {name for name in files if name.startswith("loadsensors/")} <= packed
    assert any(name.endswith("/LICENSE") for name in packed)


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_an_install_answers_execd_and_has_every_launcher(
    kind, sources, folder, offline, config, start_agent
):
    programs = install(sources[kind], folder / kind, offline)
    path = config("probes: {seats: {kind: static, value: 7}}")
    agent = start_agent(path, program=programs / "loadsensors-agent")
    agent.wait_for(seats="7", loadsensors_alarm="0")
    assert str(programs / "loadsensors") in agent.python().cmdline()
    for launcher in (CHECKOUT / "agent").iterdir():
        expected = launcher.read_text().replace("#!/usr/bin/python3", f"#!{programs}/python")
        assert (programs / launcher.name).read_text() == expected
        assert os.access(programs / launcher.name, os.X_OK)


@pytest.mark.cluster
def test_pipx_links_work_and_setup_names_the_real_launchers(site, sources, folder, offline):
    home, site.programs = folder / "pipx", folder / "links"
    places = {"PIPX_HOME": home, "PIPX_BIN_DIR": site.programs, "PIPX_MAN_DIR": folder / "man"}
    options = offline | {"env": offline["env"] | places}
    run(sys.executable, "-m", "pipx", "install", sources["wheel"], **options)
    assert (site.programs / "loadsensors-prolog").is_symlink()

    site.setup(GPUS)
    assert f"root@{home}/venvs/loadsensors/bin/loadsensors-prolog " in site.qconf("-sconf")
    assert site.runs("-l", "gpu=2", script=SHOW_GPUS) == "[0 1]"
    report = site.run(site.programs / "loadsensors-agent", host="node1", input="\nquit\n").stdout
    assert "node1:loadsensors_alarm:0\n" in report


@pytest.mark.cluster
def test_on_a_shared_sge_root_turning_a_link_upgrades_every_host(site, sources, offline):
    def runs_from(version):
        found = psutil.process_iter(["cmdline"])
        program = str(top / version / "bin/loadsensors")
        return any(program in (process.info["cmdline"] or ()) for process in found)

    top = site.root / "loadsensors"
    install(sources["wheel"], top / "old", offline)
    (top / "current").symlink_to("old")
    site.programs = top / "current/bin"
    site.setup(GPUS)
    assert f"root@{top}/current/bin/loadsensors-prolog " in site.qconf("-sconf")
    held = site.submit(f"{SHOW_GPUS}; until [ -e {site.dir}/go ]; do sleep 0.2; done", "-l", "gpu")
    wait_for(lambda: site.output(held), 40)
    assert runs_from("old")

    install(sources["wheel"], top / "new", offline)
    site.run("sh", "-ec", f"cd {top}; ln -s new next; mv -T next current")
    wait_for(lambda: runs_from("new") and not runs_from("old"), 30)
    shutil.rmtree(top / "old")
    assert site.runs("-l", "gpu=1", script=SHOW_GPUS) == "[1]"
    (site.dir / "go").touch()
    wait_for(lambda: site.state(held) is None, 40)
    assert site.loadsensors("setup").stdout.endswith("Nothing to change.\n")
