"""Where Grid Engine is installed on this host."""

import os
import shutil
from functools import cache
from pathlib import Path

from loadsensors.errors import GridEngineError

#: Debian's packages work without SGE_ROOT in the environment.
DEBIAN_ROOT = Path("/var/lib/gridengine")


def root() -> Path | None:
    if named := os.environ.get("SGE_ROOT"):
        return Path(named)
    return DEBIAN_ROOT if os.path.isdir(DEBIAN_ROOT) else None


def common_dir() -> Path | None:
    top = root()
    return top / (os.environ.get("SGE_CELL") or "default") / "common" if top else None


def required_common_dir() -> Path:
    common = common_dir()
    if not common or not common.is_dir():
        raise GridEngineError("cannot find the cell: set SGE_ROOT, or source its settings.sh")
    return common


def has_qmaster() -> bool:
    """Debian's client package alone makes a `common` folder too."""
    try:
        return bool((required_common_dir() / "act_qmaster").stat().st_size)
    except (GridEngineError, FileNotFoundError):
        return False


def bootstrap() -> dict[str, str]:
    """The cell's `bootstrap` file, or nothing where there is no cell."""
    common = common_dir()
    try:
        lines = (common / "bootstrap").read_text().splitlines() if common else []
    except OSError:
        return {}
    return {words[0]: words[1] for line in lines if len(words := line.split()) > 1}


def admin_user() -> str:
    name = bootstrap().get("admin_user", "none")
    return "root" if name.lower() == "none" else name


@cache
def program(name: str) -> str:
    """The path of one of Grid Engine's programs.

    The cell's own folders come before PATH, which a hook cannot trust and a service does not
    have, and where Debian puts wrappers that triple the cost of a call.
    """
    folders = []
    if top := root():
        machine = os.uname().machine
        processor = {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)
        if binaries := bootstrap().get("binary_path"):
            folders.append(Path(binaries))
        for parent in (*folders, top / "bin", top / "utilbin"):
            folders += sorted(parent.glob(f"*lx*-{processor}"))
    found = shutil.which(name, path=os.pathsep.join(map(str, folders))) or shutil.which(name)
    if not found:
        raise GridEngineError(
            f"cannot find Grid Engine's {name}: set SGE_ROOT, or source the cell's settings.sh"
        )
    return found
