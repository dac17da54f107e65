"""A virtual machine with Debian's kernel, which has NFS. It has one CPU and no network card.

It sees this machine's files, and what it writes stays in its memory. Only /exchange is shared.
"""

import platform
import re
import shutil
import subprocess

#: Unpacked and not installed, since they would change how this machine boots and what it serves.
GUESTS_PACKAGES = ("nfs-common", "nfs-kernel-server", "libwrap0")
MODULES = ("virtio_pci", "9pnet_virtio", "9p", "overlay", "nfsd", "nfsv4", "bridge", "veth")

INIT = """#!/busybox sh
set -e
for module in /modules/*; do /busybox insmod $module; done
/busybox mkdir /host /memory /new
/busybox mount -t 9p -o ro,trans=virtio,msize=512000,cache=loose host /host
/busybox mount -t tmpfs -o mode=755 memory /memory
/busybox mkdir /memory/upper /memory/work
/busybox mount -t overlay -o lowerdir=/host,upperdir=/memory/upper,workdir=/memory/work root /new
/busybox mkdir /new/exchange
/busybox mount -t 9p -o trans=virtio,msize=512000 exchange /new/exchange
exec /busybox switch_root /new /bin/sh /exchange/boot
"""
BOOT = """
export PATH=/usr/sbin:/usr/bin:/exchange/parts/usr/sbin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t tmpfs -o mode=755 run /run
ln -s /proc/self/fd /dev/fd
ip link set lo up
sh /exchange/command
echo $? >/exchange/status
echo o >/proc/sysrq-trigger
sleep 60
"""


def missing_requirement():
    """Why the machine cannot start here, or None if it can."""
    if platform.machine() != "x86_64":
        return "needs an x86-64 machine"
    if not shutil.which("qemu-system-x86_64") or not shutil.which("busybox"):
        return "needs: apt-get install qemu-system-x86 busybox-static"
    return None


def run(command, exchange):
    """Boots, runs a shell command as root, and returns its status. The console is our stdout."""
    parts = _unpack_packages(exchange)
    (exchange / "boot").write_text(BOOT)
    (exchange / "command").write_text(command)
    share = "local,security_model=none,multidevs=remap"
    qemu = [
        *("nice", "-n", "10", "qemu-system-x86_64", "-nodefaults", "-no-reboot"),
        *("-smp", "1", "-m", "3G", "-nic", "none", "-display", "none", "-serial", "stdio"),
        # Its clock counts instructions, so a slow or busy host makes nothing time out in it.
        *("-icount", "shift=0", "-rtc", "clock=vm"),
        *("-virtfs", f"{share},mount_tag=host,path=/,readonly=on"),
        *("-virtfs", f"{share},mount_tag=exchange,path={exchange}"),
        *("-kernel", next(parts.glob("boot/vmlinuz-*")), "-initrd", _make_initrd(parts)),
        *("-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests"),
    ]
    subprocess.run(qemu, stdin=subprocess.DEVNULL, check=True)
    assert (exchange / "status").exists(), "the machine stopped before its command had ended"
    return int((exchange / "status").read_text())


def _unpack_packages(folder):
    depends = subprocess.check_output(["apt-cache", "depends", "linux-image-amd64"], text=True)
    kernel = re.search(r"linux-image-\d\S+", depends)[0]
    subprocess.run(["apt-get", "-qq", "download", kernel, *GUESTS_PACKAGES], cwd=folder, check=True)
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, folder / "parts"], check=True)
        package.unlink()
    return folder / "parts"


def _make_initrd(parts):
    available = {path.stem.replace("-", "_"): path for path in parts.rglob("*.ko")}

    def after_its_needs(name):
        path = available[name.replace("-", "_")]
        needs = re.search(rb"\0depends=([^\0]*)", path.read_bytes())[1].decode()
        return [*(p for need in needs.split(",") if need for p in after_its_needs(need)), path]

    (top := parts / "initrd").mkdir()
    (top / "modules").mkdir()
    in_order = dict.fromkeys(path for name in MODULES for path in after_its_needs(name))
    for number, path in enumerate(in_order):
        shutil.copy(path, top / f"modules/{number:02}-{path.name}")
    shutil.rmtree(parts / "lib/modules")
    shutil.copy(shutil.which("busybox"), top)
    (top / "init").write_text(INIT)
    (top / "init").chmod(0o755)
    subprocess.run(
        "find . | busybox cpio -o -H newc >../initrd.cpio", shell=True, cwd=top, check=True
    )
    return parts / "initrd.cpio"
