"""Whether Grid Engine can find, run and trust this install and its config."""

import os
import pwd
import re
import stat
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from loadsensors import commands
from loadsensors.config.model import Config
from loadsensors.config.source import SYSTEM_CONFIG, standard_config
from loadsensors.errors import CommandError, ConfigError
from loadsensors.gridengine import install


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
        for path in _writable_by_others(config.path):
            yield (
                f"others can write {path}, and the agent runs the config's commands as root",
                f"chown root {path} && chmod go-w {path}",
            )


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


def _writable_by_others(path: Path) -> Iterator[Path]:
    """Whoever can write a folder above a file can replace the file."""
    trusted = {0}
    with suppress(KeyError):
        trusted.add(pwd.getpwnam(install.admin_user()).pw_uid)
    real = path.resolve()
    for part in dict.fromkeys([real, *real.parents, *(p.resolve() for p in path.parents)]):
        found = part.stat()
        sticky = stat.S_ISDIR(found.st_mode) and found.st_mode & stat.S_ISVTX
        if found.st_uid not in trusted or (found.st_mode & 0o022 and not sticky):
            yield part
