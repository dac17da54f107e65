import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from loadsensors import __version__
from loadsensors.cli.main import COMMANDS
from loadsensors.probes.kinds import BUILT_IN
from tests.packaging.tools import SHOW_GPUS, DisposableSite, build, run, with_env
from tests.support.cluster import ADMIN, missing_requirement
from tests.support.programs import CHECKOUT, is_alive, require, script, write
from tests.support.waiting import wait_for

pytestmark = pytest.mark.packaging

TOP = "/usr/lib/loadsensors"
CONFIG = "/etc/loadsensors/config.yaml"
NEXT = f"{__version__}.1"
# A Debian host's rpm database is empty, so it would miss every dependency.
RPM = "rpm --dbpath /var/lib/rpm --nodeps"


@pytest.fixture(scope="module")
def next_stage(folder, stage):
    """A later version, with another default config, in which a module has a new name."""
    run("cp", "-al", stage, later := folder / "next")
    code = later / TOP[1:] / "package/lib/loadsensors"
    write(code / "__init__.py", f'__version__ = "{NEXT}"\n')
    (code / "testing.py").rename(code / "renamed.py")
    write(later / CONFIG[1:], "probes: {}\n")
    return later


@pytest.fixture
def site():
    require(missing_requirement())
    with DisposableSite(Path("/usr/bin"), nodes=1) as site:
        yield site
        assert site.queues_in_error() == []


def pythons(site, host, program):
    """The long-lived Pythons behind a launcher, and their workers."""
    pids = set(site.pids(host))
    found = psutil.process_iter(["cmdline"])
    return [p for p in found if p.pid in pids and program in (p.info["cmdline"] or ())]


def start_watcher(site):
    """Runs the prolog and Python without a pause. The function returns what went wrong."""
    rounds, faults = site.dir / "rounds", site.dir / "faults"
    loop = f"""
        while :; do
            {TOP}/bin/loadsensors-prolog - /nowhere node1 root || echo "prolog: $?"
            test -x {TOP}/bin/loadsensors-epilog || echo "no epilog"
            [ -e {site.dir}/removing ] || {TOP}/bin/loadsensors check >/dev/null
            echo >>{rounds}
        done >{faults} 2>&1
        """
    site.popen("sh", "-c", loop, host="node1")
    wait_for(rounds.exists)

    def seen():
        so_far = rounds.stat().st_size
        wait_for(lambda: rounds.stat().st_size > so_far + 1)
        return faults.read_text()

    return seen


@pytest.mark.cluster
def test_deb_is_installed_upgraded_and_removed_under_a_running_cluster(site, deb, next_stage):
    site.add_gpus(node1=2)
    site.set_global(prolog=script(site.dir / "prolog", "echo site prolog"))
    site.sh(f"dpkg --no-triggers --install {deb}")
    assert not Path(TOP).exists(), "the install reached the machine"
    config = f"""
        probes: {{gpu: {{kind: gpu}}}}
        cell_server: {{pools: {{cells: {{ids: "c[1-2]", hosts: node1}}}}}}
        log: {{file: {site.dir}/loadsensors.log}}
        """
    site.sh(f"cp {write(site.dir / 'config', config)} {CONFIG}")
    site.loadsensors("setup", "--apply")
    assert f"root@{TOP}/bin/loadsensors-prolog {CONFIG}" in site.qconf("-sconf")
    server = site.serve("master", "cells")
    wait_for(lambda: site.loadsensors("cells", "drain", "c1", check=False).returncode == 0)
    assert site.runs("-l", "gpu=2", script=SHOW_GPUS) == "site prolog\n[0 1]"

    # The upgrade, with a job, a sensor, a JSV and a server running from the old version.
    held = site.submit(f"until [ -e {site.dir}/go ]; do sleep 0.2; done", "-l", "gpu=1")
    wait_for(lambda: site.output(held), 40)
    sensor, jsv = pythons(site, "node1", "_sensor"), pythons(site, "master", "_jsv")
    assert sensor and jsv
    old_code = site.sh(f"echo {TOP}/lib.*")
    faults = start_watcher(site)
    upgrade = f"dpkg --no-triggers --force-confold --install {build('deb', next_stage)}"
    site.sh(upgrade)
    assert site.loadsensors("--version").stdout == f"loadsensors {NEXT}\n"
    assert site.sh(f"cat {CONFIG}") == (site.dir / "config").read_text().strip()
    wait_for(lambda: not any(map(is_alive, sensor)), 30, "execd to restart the sensor")
    assert site.runs("-l", "gpu=1", script=SHOW_GPUS) == "site prolog\n[1]"
    # Each of qmaster's threads has a JSV, and restarts it when it next gets a job.
    wait_for(lambda: site.submit("true", "-h") and not any(map(is_alive, jsv)), 30, "new JSVs")

    # The old server can import its own modules for as long as it runs.
    site.sh(f"{TOP}/package/activate")
    assert site.has(f"{old_code}/loadsensors/testing.py")
    server.terminate()
    server.wait(20)
    assert faults() == ""
    site.sh(f"{TOP}/package/activate")
    assert not site.has(old_code)
    assert faults() == ""

    # The removal, although Grid Engine still names us.
    (site.dir / "removing").touch()
    faults()  # By then, the watcher has seen that file.
    site.sh("dpkg --no-triggers --purge loadsensors")
    assert site.sh(f"ls {TOP}") == "bin" and not site.has("/usr/bin/loadsensors")
    wait_for(lambda: "was removed" in site.load_values("node1").get("loadsensors_reason", ""), 30)
    site.wait_for_values(gpu="0", loadsensors_alarm="1")
    (site.dir / "go").touch()
    wait_for(lambda: site.state(held) is None, 40)
    assert site.runs() == "site prolog\nran on node1"
    assert faults() == ""

    # The ledger is still there for the next install.
    site.sh(f"dpkg --no-triggers --install {deb}; cp {site.dir}/config {CONFIG}")
    site.serve("master", "cells")
    listing = wait_for(lambda: site.loadsensors("cells", "list", "--json", check=False).stdout)
    assert "drained" in listing


@pytest.mark.cluster
def test_deb_rotates_the_scheduler_log_and_a_purge_waits_for_the_last_epilog(site, deb):
    site.sh(f"dpkg --no-triggers --install {deb}")
    site.sh("id loadsensors; test -d /run/loadsensors; test -d /var/lib/loadsensors")
    site.sh("systemd-analyze verify /usr/lib/systemd/system/loadsensors*.service")
    broken = {"PYTHONHOME": "/nowhere", "PYTHONPATH": site.dir}
    write(site.dir / "yaml.py", "raise SystemExit('shadowed')")
    assert "master:scratch:" in site.loadsensors("report", user="alice", env=broken).stdout

    log = site.common / "schedd_runlog"
    site.sh(f"ln -s {site.common.parent} /var/lib/gridengine/other")
    site.qconf("-tsm")
    wait_for(lambda: log.exists() and "STOP-SCHEDULER-RUN" in log.read_text())
    os.truncate(log, 11 << 20)
    assert site.run("logrotate", "/etc/logrotate.d/loadsensors").stderr == ""
    assert log.with_suffix(".1").stat().st_size >= 11 << 20
    site.qconf("-tsm")
    wait_for(lambda: log.exists() and "STOP-SCHEDULER-RUN" in log.read_text())
    assert log.owner() == ADMIN and log.stat().st_size < 1 << 20

    site.set_global(epilog=f"root@{TOP}/bin/loadsensors-epilog - /run/loadsensors $host $job_owner")
    job = site.submit(f"echo started; until [ -e {site.dir}/go ]; do sleep 0.2; done")
    wait_for(lambda: site.output(job), 40)
    site.set_global(epilog="none")
    site.sh("cp /var/lib/dpkg/info/loadsensors.postrm /run")
    assert "still uses" in site.sh("dpkg --no-triggers --purge loadsensors")
    (site.dir / "go").touch()
    wait_for(lambda: site.state(job) is None, 40)
    # Out of sight of other tests' hosts, whose launchers have the same path.
    site.sh("unshare --pid --fork --mount-proc /run/loadsensors.postrm purge")
    # The overlays' upper layers hold all that the hosts have added.
    assert site.sh(f"find {site.dir}/layers/[euv]?? -name '*loadsensors*'") == ""


@pytest.mark.cluster
def test_rpm_is_installed_upgraded_and_erased(site, stage, next_stage):
    site.sh(f"{RPM} --install {build('rpm', stage)}")
    site.sh(f"echo 'probes: {{mine: {{kind: static, value: 7}}}}' >{CONFIG}")
    site.sh("echo state >/var/lib/loadsensors/cells.db")
    site.loadsensors("setup", "--apply")
    site.wait_for_values(mine="7")

    site.sh(f"{RPM} --upgrade {build('rpm', next_stage)}")
    assert site.loadsensors("--version").stdout == f"loadsensors {NEXT}\n"
    assert "mine" in site.sh(f"cat {CONFIG}")
    assert len(site.sh(f"ls {TOP}/lib.*/loadsensors/testing.py").split()) == 1

    site.sh(f"{RPM} --erase loadsensors")
    assert site.sh(f"ls {TOP}") == "bin" and site.has("/var/lib/loadsensors/cells.db")
    site.wait_for_values(mine=None, loadsensors_alarm="1")


@pytest.mark.cluster
def test_an_install_restores_selinux_labels_before_it_publishes_a_program(site, deb):
    # No policy can be loaded here, so this shows only what restorecon is told.
    recorder = script(site.dir / "restorecon", f'echo "$* [$(ls bin)]" >>{site.dir}/told')
    site.sh(f"cp {recorder} /usr/sbin; dpkg --no-triggers --install {deb}")
    folders, program = (site.dir / "told").read_text().splitlines()[:2]
    assert folders == f"-R {site.sh(f'cd {TOP}; echo lib.*')} bin []"
    assert program == "-R bin/.new []"


def test_each_bundled_library_is_pinned(stage):
    lines = (CHECKOUT / "packaging/constraints.txt").read_text().lower().replace("-", "_").split()
    found = (stage / TOP[1:] / "package/lib").glob("*.dist-info")
    bundled = {path.stem.lower().replace("-", "==") for path in found}
    assert bundled - set(lines) == {f"loadsensors=={__version__}"}


def test_it_builds_with_the_pip_of_ubuntu_22_and_the_pythons_of_enterprise_linux(folder):
    require(missing_requirement())
    run(sys.executable, "-m", "pip", "install", "--target", folder / "old", "pip==22.0.2")
    too_old = script(folder / "python3", "exit 1")
    steps = f"""
        mkdir {folder}/layer; mount -t tmpfs layer {folder}/layer; cd {folder}/layer; mkdir up work
        mount -t overlay -o lowerdir=/usr/bin,upperdir=up,workdir=work overlay /usr/bin
        cp --remove-destination {too_old} /usr/bin
        {CHECKOUT}/packaging/stage {folder}/elsewhere
        """
    run("unshare", "--mount", "sh", "-ec", steps, env=with_env(PYTHONPATH=folder / "old"))
    package = folder / "elsewhere" / TOP[1:] / "package"
    version = run(package / "bin/loadsensors", "--version", env={"PYTHONPATH": package / "lib"})
    assert version == f"loadsensors {__version__}\n"


def test_all_code_is_compiled_and_every_library_has_its_licence(stage):
    lib = stage / TOP[1:] / "package/lib"
    compiled = {p.parent.with_name(p.name.split(".")[0]) for p in lib.rglob("*.pyc")}
    assert compiled == {path.with_suffix("") for path in lib.rglob("*.py")}
    notices = (stage / "usr/share/doc/loadsensors/copyright").read_text()
    assert notices.count("\nBundled: ") == len(list(lib.glob("*.dist-info"))) - 1
    assert "NVIDIA Corporation" in notices and "GNU LESSER GENERAL PUBLIC LICENSE" in notices


def test_man_pages_render_and_cover_commands_options_and_launchers(stage):
    def page(name):
        env = with_env(MANPATH=stage / "usr/share/man", MANWIDTH=200, LC_ALL="C.UTF-8")
        done = subprocess.run(["man", "--warnings", name], env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    commands, config = page("loadsensors"), page("loadsensors.yaml")
    assert all(f"loadsensors {name} " in commands for name in (*COMMANDS, "cells reserve"))
    assert "--apply" in commands
    assert all(f"kind: {kind}\n" in config.lower() for kind in BUILT_IN)
    assert "cell_server.pools.NAME" in config and "max_age" in config
    for launcher in (CHECKOUT / "agent").iterdir():
        assert launcher.name in page(launcher.name)


def test_shells_complete_commands(stage):
    package, share = stage / TOP[1:] / "package", stage / "usr/share"
    env = {"PATH": f"{package}/bin:/usr/bin", "PYTHONPATH": package / "lib", "HOME": stage.parent}
    bash = f"""
        . {share}/bash-completion/completions/loadsensors
        COMP_WORDS=(loadsensors cells res) COMP_CWORD=2
        _loadsensors_completion loadsensors
        echo "${{COMPREPLY[@]}}"
        """
    assert run("bash", "-c", bash, env=env) == "reserve resume\n"
    fish = f"source {share}/fish/*/loadsensors.fish; complete -C 'loadsensors doc'"
    assert run("fish", "--no-config", "-c", fish, env=env).startswith("doctor\t")
    zsh = f"fpath+={share}/zsh/site-functions; autoload compinit; compinit -uD; echo $_comps[loadsensors]"
    assert run("zsh", "-fc", zsh, env=env) == "_loadsensors\n"


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"PYTHON": "/nowhere"}, "/nowhere is not a Python 3.10 or later"),
        ({"RELEASE": "1-2"}, "RELEASE takes a digit"),
        ({"STAGE": "/nowhere"}, "STAGE=/nowhere was not made by"),
    ],
)
def test_a_bad_setting_stops_the_build_and_is_named(folder, env, cause):
    argv = [CHECKOUT / "packaging/build-deb", folder / "unused"]
    done = subprocess.run(argv, env=with_env(**env), capture_output=True, text=True)
    assert done.returncode == 2 and cause in done.stderr
