"""The cell server."""

from collections.abc import Iterator

from loadsensors.admin.checks.checkup import RUN_SETUP, Checkup, Finding
from loadsensors.cells.model import Code
from loadsensors.errors import Error
from loadsensors.text import ranges

CURES = {
    Code.MIRROR_FAILED.value: f"{RUN_SETUP}, and qconf -ah the server's host; or see qrstat",
    Code.UNRECORDED_JOBS.value: "let them end, or qdel them",
    Code.LEDGER_UNUSABLE.value: "repair the disk that holds the ledger",
    Code.RESERVATION_UNMET.value: "qrdel it, and book with: loadsensors cells reserve --from WHEN",
    Code.OFFERS_FAILED.value: "fix that command, and try: loadsensors cells offers --count 1",
    Code.STATUS_FAILED.value: "fix the pool's `status` command; the server keeps trying it",
    Code.BOOKING_LATE.value: "free those cells in the site's own server, or release the booking",
}


def pools(checkup: Checkup) -> Iterator[Finding]:
    server = checkup.config.cell_server
    for name, pool in server.pools.items():
        try:
            view = server.client(name, timeout=5).pool()
        except Error as error:
            yield Finding(str(error), "systemctl restart loadsensors-cells, on the server's host")
            continue
        if view.total != len(pool.ids):
            yield Finding(
                f"the server's pool {name} is not the config's",
                "see its log, and which config it reads",
            )
        # A server of an older release gives no codes.
        for code, problem in (view.problems or {"": view.problem or ""}).items():
            if problem:
                yield Finding(f"pool {name}: {problem}", CURES.get(code, "see the server's log"))
        for lease in view.lost:
            host = (lease.run.attempt.host,) if lease.run else ()
            problem = f"job {lease.job} vanished, and may still use {ranges.fold(lease.cells)}"
            yield Finding(problem, "end its processes; the cells then come back", host)
        for cell in view.cells:
            if cell.state == "drained" and cell.code not in (None, Code.ADMINISTRATOR):
                cure = "check those cells, and then run: loadsensors cells resume IDS"
                yield Finding(f"drained: {cell.reason}", cure, (cell.id,))
