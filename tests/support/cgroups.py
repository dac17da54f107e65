"""Cgroups for a test cluster's execds, as children of our own. `ip netns exec` hides the mounts."""

import subprocess

_AT = "/sys/fs/cgroup"
_MOUNT = {
    "v2": f"mount -t cgroup2 cgroup2 {_AT}",
    "v1": f"""mount -t tmpfs tmpfs {_AT}; mkdir {_AT}/devices
        mount -t cgroup -o devices cgroup {_AT}/devices""",
}
_OWN = {
    "v2": f"{_AT}$(sed -n 's/^0:://p' /proc/self/cgroup)",
    "v1": f"{_AT}/devices$(sed -n 's/^[0-9]*:devices://p' /proc/self/cgroup)",
}


class Cgroups:
    def __init__(self, version, name):
        self._mount, self._own = _MOUNT[version], f"own={_OWN[version]}/{name}"

    def enter(self):
        """Shell commands for where `mount` has run."""
        return f"{self._own}; mkdir -p $own; echo $$ >$own/cgroup.procs; "

    def mount(self):
        """Shell commands for a new mount namespace."""
        return f"{self._mount}; "

    def shell(self, commands):
        """Runs them with `$own` naming the execds' cgroup."""
        script = f"mount -t tmpfs tmpfs {_AT}; {self._mount}; {self._own}; {commands}"
        return subprocess.check_output(["unshare", "--mount", "sh", "-ec", script], text=True)

    def children(self):
        return self.shell("find $own -mindepth 1 -type d -printf '%P\\n'").split()

    def remove(self):
        # A process that has left its network namespace may still be ending.
        tries = "for _ in $(seq 200); do find $own -type d -delete && exit; sleep 0.05; done"
        self.shell(f"[ ! -d $own ] || {{ {tries} 2>/dev/null; exit 1; }}")
