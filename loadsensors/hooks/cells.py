"""The hooks' side of cells. The server talks to qmaster, so this host needs no rights there."""

from loadsensors.cells.model import Attempt, Ending
from loadsensors.cells.transport import Transport
from loadsensors.config.cell_server import CellServer
from loadsensors.gridengine import spool
from loadsensors.gridengine.hosts import this_host
from loadsensors.gridengine.spool import ActiveJob


def claim(server: CellServer, job: ActiveJob) -> dict[str, str]:
    """The job's variables. Raises Busy once the server has parked the job."""
    return _transport(server).call(
        "POST", f"/v1/jobs/{job.key}/claim", dict[str, str], _attempt(job)
    )


def release(server: CellServer, job: ActiveJob) -> None:
    ending = Ending(_attempt(job), job.exit_status)
    _transport(server).call("POST", f"/v1/jobs/{job.key}/release", type(None), ending)


def _attempt(job: ActiveJob) -> Attempt:
    shepherd = f"{job.shepherd}.{spool.start_time(job.shepherd)}"
    return Attempt(this_host(), shepherd, str(job.folder), job.group)


def _transport(server: CellServer) -> Transport:
    return Transport(
        server.url, timeout=45, patience=3, munge_socket=str(server.munge_socket or "")
    )
