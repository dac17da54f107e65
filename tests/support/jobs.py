"""Jobs as qstat would describe them, for the rules that are tested without a cell."""

from loadsensors.cellserver.jobs.snapshot import Snapshot
from loadsensors.gridengine.qstat import Row
from loadsensors.gridengine.requests import PER_JOB, JobDetails, Request


def details_of(requests, number=7, owner="alice", marks=None, counted=PER_JOB):
    asked = [(name, Request(str(n), float(n), counted)) for name, n in requests.items()]
    return JobDetails(number, owner, asked, {}, 0, 0, marks or {}, {}, tells_shares=False)


def snapshot_of(requests, state="r", since=0, at=0, **more):
    details = details_of(requests, **more)
    host = None if "q" in state else "node1"
    row = Row(details.number, "1", state, details.owner, None, since, host, 1, 0, {})
    return Snapshot(at, {details.number: [row]}, {details.number: details})
