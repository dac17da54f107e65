"""A real cell server, in a folder that every user can reach."""

import shutil
import subprocess
import tempfile
import textwrap
from contextlib import closing
from pathlib import Path

from loadsensors.cells.client import Client, Unavailable

from .programs import BIN, environment, loadsensors, write
from .waiting import wait_for


class CellServer:
    def __init__(self, section='pools: {cells: {ids: "c[001-300]"}}'):
        """`section` is what stands under `cell_server`. DIR in it stands for our folder."""
        self._section, self.process = section, None

    def __enter__(self):
        self.dir = Path(tempfile.mkdtemp(prefix="cells-", dir="/tmp"))
        self.dir.chmod(0o755)
        self.url = f"unix:{self.dir}/cells.sock"
        self.configure(self._section)
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.dir)

    def configure(self, section):
        own = textwrap.indent(textwrap.dedent(section).replace("DIR", str(self.dir)), "  ")
        self.config = write(self.dir / "config.yaml", f"run_dir: {self.dir}\ncell_server:\n{own}\n")

    def start(self):
        argv = [BIN / "loadsensors", "cells", "serve", "-c", self.config]
        self.process = subprocess.Popen(argv, env=environment(HARDWARE_STATE=self.dir / "hardware"))

        def answers():
            assert self.process.poll() is None, "the cell server exited"
            try:
                with closing(self.client(patience=0)) as client:
                    return client.pools()
            except Unavailable:
                return False

        wait_for(answers, 60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def client(self, pool=None, **options):
        return Client(self.url, pool, **options)

    def cells(self, command, *arguments):
        return loadsensors("cells", command, "-c", self.config, *arguments)
