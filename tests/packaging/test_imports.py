import pkgutil
import subprocess
import sys

import loadsensors


def test_every_module_imports_on_this_python():
    """Most are imported only when needed, so the unit tests alone would miss them."""
    names = [found.name for found in pkgutil.walk_packages(loadsensors.__path__, "loadsensors.")]
    assert "loadsensors.cellserver.api" in names
    subprocess.run([sys.executable, "-c", f"import {', '.join(names)}"], check=True)
