"""The Grid Engine that the tests run: Debian's, or the install in $OCS_ROOT or $DAIMH_ROOT."""

import os
import re
import subprocess
from pathlib import Path

import pytest


class SonOfGridEngine:
    root = Path("/var/lib/gridengine")
    bin = utilbin = Path("/usr/lib/gridengine")
    resources = Path("/usr/share/gridengine/util/resources")
    drmaa = Path("/usr/lib/gridengine-drmaa/lib/libdrmaa.so.1.0")

    def spooling(self, common, spool):
        """The method, its library and its parameters."""
        return "berkeleydb", "libspoolb", f"{spool}/db"

    def bootstrap(self):
        return Path("/usr/share/gridengine/default-bootstrap").read_text()

    def configuration(self):
        return Path("/usr/share/gridengine/default-configuration").read_text()


class Installed:
    """Open Cluster Scheduler or daimh/sge, which are laid out alike."""

    def __init__(self, root):
        self.root = Path(root).resolve()
        arch = subprocess.check_output([self.root / "util/arch"], text=True).strip()
        self.bin, self.utilbin = self.root / "bin" / arch, self.root / "utilbin" / arch
        self.resources = self.root / "util/resources"
        self.drmaa = self.root / "lib" / arch / "libdrmaa.so"

    def spooling(self, common, spool):
        return "classic", "libspoolc", f"{common};{spool}/qmaster"

    def bootstrap(self):
        answers = {"CFG_DEFAULT_DOMAIN": "none", "IGNORE_FQDN_DEFAULT": "true"}
        return self._as_installed("PrintBootstrap", ADMINUSER="sgeadmin", **answers)

    def configuration(self):
        programs = ("QLOGIN", "RLOGIN", "RSH")
        answers = {f"{a}_{b}": "builtin" for a in programs for b in ("COMMAND", "DAEMON")}
        answers |= {"XTERM": "/bin/true", "CFG_MAIL_ADDR": "none", "CFG_GID_RANGE": "65400-65500"}
        return self._as_installed("PrintConf", **answers)

    def _as_installed(self, function, **answers):
        """What this function of its installer prints, so that each version has its own defaults."""
        installer = (self.root / "util/install_modules/inst_qmaster.sh").read_text()
        body = re.search(rf"^{function}\(\).*?^}}", installer, re.MULTILINE | re.DOTALL)[0]
        env = {"ECHO": "echo", "PRODUCT_MODE": "none", **answers}
        return subprocess.check_output(["/bin/sh", "-c", f"{body}; {function}"], env=env, text=True)


IS_OCS = bool(os.environ.get("OCS_ROOT"))
ROOT = os.environ.get("OCS_ROOT") or os.environ.get("DAIMH_ROOT")
IS_DEBIANS, IS_DAIMH = not ROOT, bool(ROOT) and not IS_OCS
FORK = Installed(ROOT) if ROOT else SonOfGridEngine()

only_on_ocs = pytest.mark.skipif(not IS_OCS, reason="needs OCS_ROOT")
