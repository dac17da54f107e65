"""A real cell server, in a folder that every user can reach."""

import json
import os
import shutil
import subprocess
import tempfile
import textwrap
from contextlib import closing
from pathlib import Path

from loadsensors.cells.client import Client, Unavailable

from .cluster import add_users
from .programs import BIN, environment, loadsensors, require, write
from .waiting import wait_for


class CellServer:
    def __init__(self, section='pools: {cells: {ids: "c[001-300]"}}'):
        """`section` is what stands under `cell_server`. DIR in it stands for our folder."""
        self._section, self.process, self.env = section, None, {}

    def __enter__(self):
        self.dir = Path(tempfile.mkdtemp(prefix="cells-", dir="/tmp"))
        self.dir.chmod(0o755)
        self.url = f"unix:{self.dir}/cells.sock"
        self.configure(self._section)
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.log()[-3000:])
        shutil.rmtree(self.dir)

    def configure(self, section):
        own = textwrap.indent(textwrap.dedent(section).replace("DIR", str(self.dir)), "  ")
        self.config = write(self.dir / "config.yaml", f"run_dir: {self.dir}\ncell_server:\n{own}\n")

    def start(self):
        argv = [BIN / "loadsensors", "cells", "serve", "-c", self.config]
        with open(self.dir / "log", "a") as log:
            env = environment(HARDWARE_STATE=self.dir / "hardware", **self.env)
            self.process = subprocess.Popen(argv, env=env, stderr=log)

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

    def log(self):
        return (self.dir / "log").read_text()

    def cells(self, command, *arguments, **env):
        return loadsensors("cells", *command.split(), "-c", self.config, *arguments, **env)

    def token_of(self, user):
        """Made as that user, over the socket."""
        require(os.geteuid() and "needs root")
        add_users()
        argv = ["curl", "-sSf", "--unix-socket", self.dir / "cells.sock", "localhost/v1/tokens"]
        made = subprocess.check_output([*argv, "-d", '{"name": "tests"}'], user=user)
        return json.loads(made)["token"]
