"""A cluster with loadsensors installed, driven as its administrator would."""

import os
import re
import subprocess
import textwrap

from loadsensors.cells.client import Client

from .cluster import Cluster
from .forks import FORK
from .nvml import FakeNvml
from .programs import add_to_install, copy_install, write
from .waiting import wait_for


class Site(Cluster):
    def __init__(self, programs, **options):
        super().__init__(**options)
        self.programs = programs

    def configure(self, text):
        own = f"run_dir: {self.dir}/run\nstate_dir: {self.dir}/run\n"
        own += f"log: {{file: {self.dir}/loadsensors.log}}\n"
        return write(self.common / "loadsensors.yaml", f"{textwrap.dedent(text)}\n{own}")

    def log(self):
        path = self.dir / "loadsensors.log"
        return path.read_text() if path.exists() else ""

    def loadsensors(self, *arguments, **options):
        return self.run(self.programs / "loadsensors", *arguments, **{"timeout": 150, **options})

    def setup(self, text):
        self.configure(text)
        return self.loadsensors("setup", "--apply").stdout

    def serve(self, host="node1", *command):
        argv = [self.programs / "loadsensors", *command, "serve"]
        return self.popen(*argv, host=host, stdout=subprocess.DEVNULL)

    def start_munged(self):
        """Its socket. The hosts share it, as real ones share a key."""
        (folder := self.dir / "munge").mkdir(mode=0o755)
        write(folder / "key", os.urandom(32).hex(), 0o600)
        files = (f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed", "log"))
        self.popen(
            "munged",
            "-F",
            "--force",
            f"--socket={folder}/socket",
            *files,
            stderr=subprocess.DEVNULL,
        )
        wait_for((folder / "socket").exists)
        return folder / "socket"

    def add_pool(self, pool, more=""):
        """Sets up the pool `cells`, whose server listens on master, and starts that server."""
        self.setup(f"""
            cell_server:
              listen: ["unix:{self.dir}/cells.sock", "master:7480"]
              munge_socket: {self.start_munged()}
              pools: {{cells: {{{pool}}}}}
            {more}
            """)
        self.start_cell_server()
        wait_for(lambda: self.cells.pool().in_force, 60)

    def start_cell_server(self):
        self.cell_server = self.serve("master", "cells")
        self.cells = Client(f"unix:{self.dir}/cells.sock", "cells", patience=60)

    def submit_without_turns(self, script, request):
        """qalter drops its request for a turn, so it is parked if its cells are busy."""
        self.set_global(wait=False, jsv_allowed_mod="ac,h,l_hard,global_l_hard,ot")
        job = self.submit(script, "-h", "-l", request)
        count = re.search(r"\bcells=\d+", self.run("qstat", "-j", job).stdout)[0]
        self.run("qalter", "-l", f"{count},cells_host=true", "-h", "U", job)
        return job

    def add_gpus(self, **counts):
        """Each host's stand-in driver."""
        nvml = FakeNvml(self.dir / "nvml")
        drivers = {host: nvml.host(host, gpus=count) for host, count in counts.items()}
        self.add_library_dir(nvml.directory)
        return drivers

    def add_package(self, modules, **kinds):
        """Installs a site's own package with pip, beside a copy of our install."""
        prefix, source = self.dir / "install", self.dir / "package"
        self.programs = copy_install(self.programs, prefix)
        source.mkdir()
        for name, text in modules.items():
            write(source / f"{name}.py", text)
        points = {"loadsensors.probes": [f"{kind} = {at}" for kind, at in kinds.items()]}
        about = {"name": "site-kinds", "py_modules": list(modules), "entry_points": points}
        write(source / "setup.py", f"import setuptools; setuptools.setup(**{about})")
        add_to_install(prefix, source)

    def login(self, command, typed, *qsub_args):
        """What a session of `qlogin` or `qrsh` prints, on one line, of what is typed there."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        session = self.popen(command, "-now", "n", *qsub_args, user="alice", **pipes)
        assert "$" in iter(lambda: session.stdout.read(1), ""), "no prompt"
        print(f'echo "<""<$({typed})>>"', file=session.stdin, flush=True)
        said = next(line for line in session.stdout if "<<" in line)
        print("exit", file=session.stdin, flush=True)
        session.wait(30)
        wait_for(lambda: "LOGIN" not in self.run("qstat", "-u", "*").stdout)
        return said.partition("<<")[2].partition(">>")[0]

    def wait_for_values(self, host="node1", seconds=30, **wanted):
        """Until qmaster has these load values. None stands for a name that is absent."""
        self._wait_for_list(self.load_values, host, seconds, wanted)

    def wait_for_capacity(self, host="node1", seconds=30, **wanted):
        self._wait_for_list(self.complex_values, host, seconds, wanted)

    def runs(self, *qsub_args, script="echo ran on $(hostname)", **options):
        """The output of a job that is expected to run."""
        job = self.submit(script, *qsub_args, **options)
        wait_for(lambda: self.state(job) is None, 40, f"a job with {qsub_args} to run")
        return self.output(job).strip()

    def configuration(self):
        """All that qconf shows, but for load values."""
        hosts = [word for host in ("global", *self.nodes) for word in ("-se", host)]
        shown = self.qconf(
            "-sc",
            "-sh",
            "-ss",
            "-ssconf",
            "-sq",
            "*",
            *hosts,
            "-sconf",
            ",".join(["global", *self.nodes]),
        )
        lines = shown.replace("NONE", "none").splitlines()  # The forks take either.
        return [line for line in lines if not line.startswith("load_values")]

    def count_calls(self):
        """Has our programs reach qconf and its kin through a wrapper, and returns their log."""
        folder, log = self.dir / "counted", self.dir / "calls"
        folder.mkdir()
        write(log, "", 0o666)
        for name in ("qconf", "qhost", "qstat"):
            body = f'#!/bin/sh\necho "{name} $1" >>{log}\nexec {FORK.bin}/{name} "$@"\n'
            write(folder / name, body, 0o755)
        bootstrap = self.common / "bootstrap"
        write(bootstrap, bootstrap.read_text().replace(str(FORK.bin), str(folder)))
        return lambda: log.read_text().splitlines()

    def _wait_for_list(self, read, host, seconds, wanted):
        try:
            wait_for(lambda: {name: read(host).get(name) for name in wanted} == wanted, seconds)
        except AssertionError:
            raise AssertionError(f"{host} has {read(host)}, not {wanted}\n{self.log()}") from None
