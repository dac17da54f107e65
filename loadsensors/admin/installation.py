"""Whether Grid Engine can find, run and trust this install and its config."""

import os
import pwd
import re
import stat
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import loadsensors
from loadsensors.config.model import Config
from loadsensors.config.source import SYSTEM_CONFIG, standard_config
from loadsensors.errors import CommandError, ConfigError
from loadsensors.gridengine import install
from loadsensors.runtime import commands


def launcher(name: str) -> Path:
    folders = _folder_of(Path(sys.argv[0]).absolute()), Path(sysconfig.get_path("scripts"))
    path = next((folder / name for folder in folders if (folder / name).exists()), None)
    if not path:
        raise ConfigError(f"{name} is not installed in {folders[0]}")
    return configurable(path)


def configurable(path: Path) -> Path:
    if not re.fullmatch(r"[\w./+-]+", str(path), re.ASCII):
        raise ConfigError(f'Grid Engine cannot be given "{path}": use a plainer path')
    return path


def config_problems(config: Config) -> Iterator[tuple[str, str]]:
    """Each problem with its cure."""
    found = standard_config()
    if config.path and not (found and found.exists() and found.samefile(config.path)):
        instead = found or "its built-in config"
        places = f"{install.common_dir()}/loadsensors.yaml or {SYSTEM_CONFIG}"
        yield f"the sensor would read {instead}, not {config.path}", f"move it to {places}"
    elif config.path:
        for path in _writable_by_others(_with_folders(config.path)):
            yield (
                f"others can write {path}, and the agent runs the config's commands as root",
                f"chown root {path} && chmod go-w {path}",
            )


def install_problems() -> Iterator[tuple[str, str]]:
    """Root runs the launchers, their Python, and whatever that can import."""
    programs = _folder_of(Path(sys.argv[0]).absolute())
    own_path = os.environ.get("PYTHONPATH", "").split(":")
    libraries = [Path(each) for each in sys.path[1:] if each not in own_path]
    tops = [*programs.glob("loadsensors*"), Path(sys.executable), Path(sys.prefix, "pyvenv.cfg")]
    folders = dict.fromkeys([Path(loadsensors.__file__).parent, *libraries])
    above = (part for top in (*tops, *folders) for part in _with_folders(top))
    # A folder that lies within another is walked with it.
    outer = (each for each in folders if folders.keys().isdisjoint(each.parents))
    below = (
        os.path.join(at, name) for top in outer for at, ds, fs in os.walk(top) for name in ds + fs
    )
    if found := list(islice(_writable_by_others(chain(dict.fromkeys(above), below)), 4)):
        named = ", ".join(found[:3]) + " and more" * (len(found) > 3)
        yield (
            f"others can write {named}, and root runs this install on every host",
            "chown root and chmod go-w them (with -R for the install's own folders)",
        )


def private_folder() -> Path | None:
    """A folder above this install or its Python that ordinary users cannot enter."""
    tops = Path(sys.argv[0]).resolve(), Path(sys.executable).resolve()
    folders = (folder for top in tops for folder in top.parents)
    return next((each for each in folders if not each.stat().st_mode & stat.S_IXOTH), None)


def admin_cannot_run() -> str | None:
    """Why the admin user cannot run this install. Only root or that user can find out."""
    user = install.admin_user()
    if os.geteuid() != 0 and pwd.getpwuid(os.geteuid()).pw_name != user:
        return None
    try:
        commands.run(
            [str(launcher("loadsensors")), "kinds", "gpu"], timeout=30, user=user
        ).checked()
    except CommandError as error:
        return str(error)
    return None


def _folder_of(program: Path) -> Path:
    """A link to the program is followed, since it may exist on this host alone.

    Links to folders are not. An upgrade may turn one, and where $SGE_ROOT is a link on the file
    server, its target is a path that no other host has.
    """
    while program.is_symlink():
        program = program.parent / program.readlink()
    return program.parent.resolve() if ".." in program.parts else program.parent


def _with_folders(path: Path) -> Iterable[str]:
    """Whoever can write a folder above a file can replace the file."""
    real = path.resolve()
    return dict.fromkeys(map(str, [real, *real.parents, *(p.resolve() for p in path.parents)]))


def _writable_by_others(paths: Iterable[str]) -> Iterator[str]:
    trusted = {0}
    with suppress(KeyError):
        trusted.add(pwd.getpwnam(install.admin_user()).pw_uid)
    for path in paths:
        with suppress(OSError):
            found = os.stat(path)
            sticky = stat.S_ISDIR(found.st_mode) and found.st_mode & stat.S_ISVTX
            if found.st_uid not in trusted or (found.st_mode & 0o022 and not sticky):
                yield path
