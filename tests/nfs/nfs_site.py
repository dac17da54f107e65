"""A site whose $SGE_ROOT and execd spool come over NFS 4.2 with root_squash. It needs machine.py.

The test, qmaster and Grid Engine's commands on master use the server's own disk, so they go on
while the server is stopped. The nodes, and our commands on master, each have an NFS mount with
its own caches.
"""

import os
import subprocess
from pathlib import Path

from tests.support.site import Site

EXPORT = "/srv"
START_SERVER = "rpc.nfsd --no-nfs-version 3 --grace-time 10 --lease-time 10 --host 127.0.0.1 4"


def shell(commands):
    subprocess.run(["sh", "-ec", commands], check=True)


def start_server():
    """It lasts as long as the machine. Only a tmpfs can be exported there."""
    shell(f"""
        [ ! -e /proc/fs/nfsd/threads ] || exit 0
        export LD_LIBRARY_PATH=/exchange/parts/usr/lib/x86_64-linux-gnu
        mount -t nfsd nfsd /proc/fs/nfsd
        mkdir -p /var/lib/nfs
        mount -t tmpfs state /var/lib/nfs
        mkdir /var/lib/nfs/v4recovery
        touch /var/lib/nfs/etab
        mount -t tmpfs -o mode=755 export {EXPORT}
        exportfs -i -o rw,root_squash,no_subtree_check,fsid=0 127.0.0.1:{EXPORT}
        rpc.mountd --no-nfs-version 3
        {START_SERVER}
        """)


class NfsSite(Site):
    parent_dir = EXPORT

    def stop_nfs(self):
        shell("rpc.nfsd 0")

    def start_nfs(self):
        shell(START_SERVER)

    def _make_hosts(self):
        super()._make_hosts()
        options = "vers=4.2,hard,nosharecache,addr=127.0.0.1,clientaddr=127.0.0.1"
        mounts = "; ".join(
            f"mount -i -t nfs4 -o {options} 127.0.0.1:/{folder.relative_to(EXPORT)} {folder}"
            for folder in (self.root, self.dir / "spool/execd")
        )
        self._mounted = {}
        for host in self._hosts:
            holder = subprocess.Popen(
                ["unshare", "--mount", "sh", "-ec", f"{mounts}; echo; exec sleep infinity"],
                stdout=subprocess.PIPE,
            )
            self._children.append(holder)
            assert holder.stdout.readline(), f"{host} cannot mount"
            self._mounted[host] = os.open(f"/proc/{holder.pid}/ns/mnt", os.O_RDONLY)

    def _command(self, argv, host, user, env):
        command = super()._command(argv, host, user, env)
        if host == "master" and Path(argv[0]).name != "loadsensors":
            return command
        space = f"/proc/{os.getpid()}/fd/{self._mounted[host]}"
        return ["nsenter", f"--mount={space}", f"--wdns={self.home}", *command]
