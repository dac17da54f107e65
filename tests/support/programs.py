"""Our programs, run as their users run them."""

import os
import select
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from importlib import metadata
from pathlib import Path

import psutil
import pytest
from packaging.requirements import Requirement

from .waiting import wait_for

CHECKOUT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def environment(**extra):
    return {"PATH": f"{BIN}:/usr/bin:/bin", "HOST": "node1"} | {k: str(v) for k, v in extra.items()}


def loadsensors(*arguments, **env):
    argv = [BIN / "loadsensors", *map(str, arguments)]
    return subprocess.run(argv, env=environment(**env), capture_output=True, text=True, timeout=60)


def write(path, text, mode=0o644):
    """In one step, as a careful tool would."""
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(textwrap.dedent(str(text)).lstrip("\n"))
    draft.chmod(mode)
    draft.replace(path)
    return path


def script(path, body):
    return write(path, "#!/bin/sh\n" + textwrap.dedent(body), 0o755)


def parse_report(text, host="node1"):
    """Values by name; those of another host or of `global` as HOST:NAME."""
    lines = text.split("\n")
    assert lines[0] == "begin" and lines[-2:] == ["end", ""], text
    fields = [line.split(":", 2) for line in lines[1:-2]]
    values = {name if at == host else f"{at}:{name}": value for at, name, value in fields}
    assert len(values) == len(fields), f"a name is repeated in {text}"
    return values


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Agent:
    """`loadsensors-agent`, with us in execd's place."""

    def __init__(self, config, cwd, program=BIN / "loadsensors-agent", **env):
        self.process = subprocess.Popen(
            [program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd=cwd,
            env=environment(LOADSENSORS_CONFIG=config, **env),
        )

    def read(self):
        """One read must bring one whole report."""
        assert select.select([self.process.stdout], [], [], 20)[0], "no answer"
        return self.process.stdout.read(1 << 20).decode()

    def ask(self):
        self.process.stdin.write(b"\n")
        return parse_report(self.read())

    def wait_for(self, seconds=20, **wanted):
        """The first report with these values. None stands for a name that is left out."""
        last = {}

        def matches():
            last.clear()
            last.update(self.ask())
            return all(last.get(name) == value for name, value in wanted.items())

        try:
            wait_for(matches, seconds)
        except AssertionError:
            raise AssertionError(f"waited for {wanted}; the last report was {last}") from None
        return last

    def descendants(self):
        return list(filter(is_alive, psutil.Process(self.process.pid).children(recursive=True)))

    def python(self):
        return wait_for(psutil.Process(self.process.pid).children)[0]

    def workers(self, name=""):
        found = [each.as_dict(["pid", "name"]) for each in self.descendants()]
        return [each["pid"] for each in found if (each["name"] or "").startswith(f"ls:{name}")]

    def close(self):
        self.process.stdin.close()
        self.process.wait(20)
        self.process.stdout.close()


def install(prefix, checkout=CHECKOUT):
    """Install a checkout where any user can run it, and return the folder of its programs."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": prefix}))
    for distribution in _requirements("loadsensors", {}).values():
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            subprocess.run(["cp", "-a", distribution.locate_file(top), packages], check=True)
    # From a copy, because a build writes into its source, and several may run at once.
    source = prefix / "source"
    for part in ("loadsensors", "agent"):
        shutil.copytree(
            checkout / part, source / part, ignore=shutil.ignore_patterns("__pycache__")
        )
    for part in ("setup.py", "setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(checkout / part, source)
    add_to_install(prefix, source)
    return prefix / "bin"


def copy_install(programs, prefix):
    """For a test that changes an install. It is much quicker than `install`."""
    subprocess.run(["cp", "-aT", programs.parent, prefix], check=True)
    for path in (prefix / "bin").glob("loadsensors*"):
        path.write_text(path.read_text().replace(str(programs), str(prefix / "bin")))
    return prefix / "bin"


def add_to_install(prefix, source):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    build = ["wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", source, source]
    subprocess.run([*pip, *build], check=True)
    # With the checkout on PYTHONPATH, pip would take the package for installed.
    add = ["--python", prefix / "bin/python", "install", "--no-deps", "--ignore-installed"]
    subprocess.run([*pip, *add, *source.glob("*.whl")], check=True)
    subprocess.run(["chmod", "-R", "go=rX", prefix], check=True)


def _requirements(name, found):
    for requirement in map(Requirement, metadata.requires(name) or ()):
        wanted = not requirement.marker or requirement.marker.evaluate({"extra": ""})
        if wanted and requirement.name not in found:
            found[requirement.name] = metadata.distribution(requirement.name)
            _requirements(requirement.name, found)
    return found


def require(missing):
    """Skip the test for the reason `missing`, if there is one. CI must have everything."""
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(missing)
