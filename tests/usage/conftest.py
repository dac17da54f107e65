"""Ten hours of a small cluster, with figures that are easy to work out by hand."""

import json
import time

import pytest
from msgspec.structs import replace

from loadsensors.usage.store import Shelf, Stock, Use
from tests.support.programs import loadsensors, script, write

HOUR = 3600
AWKWARD = "=<b>R&D</b>"


class Records:
    def __init__(self, folder, config):
        self.store, self.common = folder / "usage", folder / "default/common"
        self.began = time.time() // HOUR * HOUR - 11 * HOUR
        self.common.mkdir(parents=True)
        script(folder / "qstat", "echo '<job_info><queue_info/><job_info/></job_info>'")
        self._env = {"SGE_ROOT": str(folder), "PATH": f"{folder}:/usr/bin:/bin", "TZ": "UTC"}
        self._config = config(f"""
            probes:
              gpu: {{kind: gpu, usage_dir: {self.store}, models: {{big: "*H100*"}}}}
              lic: {{kind: flexlm, run: x, features: {{cad: CAD}}, usage_dir: {self.store}}}
            """)

    def at(self, hour):
        return self.began + hour * HOUR

    def use(self, job, owner, hours, amount, share=None, model=None, **more):
        started, ended = map(self.at, hours)
        seconds = amount * (ended - started) * (share is not None)
        own = {"resource": "gpu", "host": "n1", "models": {model: amount} if model else {}} | more
        figures = {"amount": amount, "measured": seconds, "busy": seconds * (share or 0)}
        return Use(job=f"{job}.1", owner=owner, started=started, ended=ended, **figures, **own)

    def stock(self, hour, total, resource="gpu", **more):
        return Stock(resource=resource, at=self.at(hour), until=self.at(10), total=total, **more)

    def add(self, shelf, uses=(), stocks=(), running=()):
        shelf.add(self.store, uses, stocks, running, keep=1e8)

    def account(self, *jobs):
        """Each has its requests, and the seconds that it waited."""
        lines = (
            f"q:n1:g:ann:job:1:sge:0:{self.at(1) - wait:.0f}:{self.at(1):.0f}:{self.at(2):.0f}"
            f"{':0' * 28}:-l {requests}:0.000:NONE:0:0:0\n"
            for requests, wait in jobs
        )
        write(self.common / "accounting", "".join(lines))

    def run(self, *arguments):
        until = time.strftime("%Y-%m-%d %H:%M", time.gmtime(self.at(10)))
        return loadsensors("usage", "-c", self._config, "--until", until, *arguments, **self._env)

    def rows(self, *arguments):
        return json.loads(self.run("--json", *arguments).stdout)


@pytest.fixture
def records(tmp_path, config):
    own = Records(tmp_path, config)
    first = own.use(1, "ann", (0, 5), 2, 0.5, "H100", project=AWKWARD, queue="long.q")
    own.add(
        Shelf("n1", "gpu", is_gpu=True),
        [first, first, own.use(2, "bob", (5, 7), 1, 1.0, "H100", queue="long.q")],
        [own.stock(0, 2, model="H100"), own.stock(8, 2, model="H100", out_of_service=1)],
    )
    own.add(
        Shelf("n2", "gpu", is_gpu=True),
        [own.use(3, "ann", (4, 6), 1, None, "T4", host="n2", project=AWKWARD)],
        [own.stock(0, 4, model="T4")],
    )
    short = own.stock(2, 4, "cad", outside=2, is_exhausted=True)
    short = replace(short, by_outsiders={"carol": 1}, beyond_requests={"bob": 1})
    own.add(
        Shelf("master", "lic", is_global=True),
        [own.use(4, "ann", (0, 4), 2, 0.5, resource="cad", peak_seats=1)],
        [own.stock(0, 4, "cad"), short, own.stock(3, 4, "cad")],
    )
    own.account(("gpu=1", 10), ("gpu=1", 20), ("gpu=2,gpu_big=2", 600), ("cad=2", 7), ("gpux=1", 9))
    return own
