"""Each `console` block of the manual is typed on a real cell, and must print what it shows.

The page's first `yaml` block is the config. A comment `<!-- unseen: COMMAND -->` runs as root.
With RECORD=1, what was printed is written into the page.
"""

import os
import re
import time

import pytest

from tests.packaging.tools import DisposableSite
from tests.support.cluster import PATH, missing_requirement
from tests.support.forks import IS_DEBIANS
from tests.support.licences import LicenceServer
from tests.support.own_scripts import add_own_gpu_scripts
from tests.support.programs import CHECKOUT, require, script, write
from tests.support.waiting import wait_for

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
STEP = re.compile(
    r"^<!-- unseen: (?P<unseen>.*) -->$"
    r"|^(?P<user>\w+)@(?P<host>\w+)[$#] (?P<command>.*)\n(?P<shown>(?:(?!\w+@\w+[$#] |```).*\n)*)",
    re.MULTILINE,
)
#: These run once. The others are repeated until the cluster has caught up.
CHANGES = re.compile(r"qsub|qrsh|reserve|release|drain|resume|--apply|token|cells run")
VARYING = (
    r"\b[0-9a-f]{12}\b",
    r"lsct_\S+",
    r"(\d{4}-)?\d\d-\d\d \d\d:\d\d(:\d\d)?",
    r"\d\d:\d\d",
    r"\b\d+(\.\d+)?(ms|s|m|h)\b",
    r"\b0\.\d{3}\b",
)


def steady(text):
    return re.sub("|".join(VARYING), "*", text).split()


class Reader:
    def __init__(self, site, is_recording):
        self._site, self._is_recording = site, is_recording
        self._env = {"PATH": f"{site.programs}:{PATH}"}

    def follow(self, step):
        """The step's text, with what was printed if we are recording."""
        if step["unseen"]:
            self._site.run("sh", "-ec", step["unseen"], env=self._env, timeout=150)
            return step[0]
        is_repeatable = not CHANGES.search(step["command"])
        time.sleep(4 * is_repeatable * self._is_recording)
        deadline = time.monotonic() + 40 * is_repeatable * (not self._is_recording)
        while steady(printed := self._type(step)) != steady(step["shown"]):
            if time.monotonic() > deadline:
                assert self._is_recording, f"{step[0]}\nprinted instead:\n{printed}"
                return step[0].removesuffix(step["shown"]) + printed
        return step[0]

    def _type(self, step):
        site, who = self._site, {"user": step["user"], "host": step["host"]}
        typed = f"exec 2>&1; {step['command']}"
        printed = site.run("sh", "-c", typed, **who, env=self._env, check=False, timeout=150).stdout
        printed = re.sub(r"(?m)^waiting up to .*\n", "", printed)  # Progress, which varies.
        printed = printed.replace(str(site.root), "/opt/sge")
        return printed.replace(str(site.programs.parent), "/opt/loadsensors")


def furnish(site, config):
    """What the pages take for granted."""
    site.add_gpus(node1=4)
    write(site.common / "loadsensors.yaml", config)
    for name in ("train.sh", "job.sh"):
        script(site.home / name, "#$ -cwd -j y -S /bin/sh\nsleep 600")
    if "lmutil" in config:
        (server := LicenceServer(site.dir / "licences", 10)).set_outsiders(3)
        site.sh(f"cp {server.lmstat} /usr/local/bin/lmutil")
    if "/run/fpga" in config:
        site.sh("mkdir /run/fpga; cd /run/fpga; mknod -m 666 card0 c 1 5; mknod -m 666 card1 c 1 7")
    if "/run/heat" in config:
        site.sh("echo 61 >/run/heat")
    if "7480" in config:
        site.sh(f"mkdir -m 755 /run/munge; ln -s {site.start_munged()} /run/munge/munge.socket.2")


def start(site, page, config):
    site.loadsensors("setup", "--apply")
    wait_for(lambda: all("loadsensors_failing" in site.load_values(host) for host in site.nodes))
    for host in site.nodes if page.name == "service.md" else ():
        site.serve(host)
    if "lmutil" in config:
        site.serve("master")
        site.wait_for_capacity("global", cad="5")
    if "cell_server" in config:
        site.serve("master", "cells")
        wait_for(lambda: site.loadsensors("cells", "list", check=False).returncode == 0)
    if "cell_server" in config and "hosts" in config:
        site.wait_for_values(cells="300")


@pytest.mark.cluster
@pytest.mark.skipif(not IS_DEBIANS, reason="the manual shows what Son of Grid Engine prints")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.name
)
def test_the_page_shows_what_its_commands_print(installed, page):
    require(missing_requirement())
    text, is_recording = page.read_text(), bool(os.environ.get("RECORD"))
    config = re.search(r"```yaml\n(.*?)```|<!-- config: (.*?) -->", text, re.DOTALL)
    config = config[1] or config[2]
    with DisposableSite(installed, cgroups="v2") as site:
        furnish(site, config)
        if page.name == "getting-started.md":
            (site.common / "loadsensors.yaml").unlink()
            add_own_gpu_scripts(site)
        if "# loadsensors setup --apply" not in text:
            start(site, page, config)
        recorded, steps = STEP.subn(Reader(site, is_recording).follow, text)
        assert steps and site.queues_in_error() == []
    if is_recording:
        page.write_text(recorded)
