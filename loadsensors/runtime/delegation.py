"""Whether systemd leaves alone the cgroups that we make under a process."""

from contextlib import suppress
from pathlib import Path

from loadsensors.errors import Error
from loadsensors.runtime import cgroups, commands

#: It exists only where systemd is the init system.
SYSTEMD = Path("/run/systemd/system")


def lacking_unit(pid: int) -> str | None:
    """The process's unit, if it needs `Delegate=yes` and systemd does not show that setting.

    Under cgroup v1, systemd takes the unit's processes back to its own cgroup when it reloads.
    """
    try:
        if not SYSTEMD.is_dir() or cgroups.of(pid).is_v2:
            return None
        unit = unit_in(Path(f"/proc/{pid}/cgroup").read_text(errors="replace"))
    except (Error, OSError):  # Such a host cannot fence at all, and its prolog says so.
        return None
    return unit if unit and not is_delegated(unit) else None


def unit_in(listing: str) -> str | None:
    """`listing` is /proc/PID/cgroup."""
    paths = (line.partition(":name=systemd:")[2] for line in listing.splitlines())
    names = (name for path in paths for name in path.split("/"))
    return next((name for name in names if name.endswith((".service", ".scope"))), None)


def is_delegated(unit: str) -> bool:
    with suppress(Error):
        shown = commands.run(["systemctl", "show", "--property=Delegate", unit], timeout=5)
        return shown.stdout.strip() == "Delegate=yes"
    return False
