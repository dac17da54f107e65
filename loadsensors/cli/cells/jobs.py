import math
import re
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

import click

from loadsensors.cells.client import Client
from loadsensors.cells.jobs import PoolNames
from loadsensors.cells.model import MOST_SECONDS, TIME_TO_SUBMIT, Lease
from loadsensors.cli.cells.options import with_client, with_terms
from loadsensors.cli.common import job_argument, json_option, print_lines
from loadsensors.errors import Error, NotFound
from loadsensors.gridengine import client as grid_engine
from loadsensors.gridengine import install
from loadsensors.runtime import commands
from loadsensors.text.units import parse_seconds


@click.command(context_settings={"allow_interspersed_args": False})
@with_terms
@click.argument(
    "arguments", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- QSUB_ARGUMENTS"
)
def qsub(client: Client, take: Callable[..., Lease], arguments: tuple[str, ...]) -> None:
    """Reserve cells now, and submit a job with them."""
    if "-clear" in arguments:
        raise click.UsageError("-clear would take the cells off the job")
    program = install.program("qsub")
    seconds = _time_limit(arguments) if any(pool.booked for pool in client.pools()) else None
    lease = take(TIME_TO_SUBMIT, for_job=True, job_seconds=seconds)
    process: subprocess.Popen[bytes] | None = None
    try:
        click.echo(f"lease {lease.id}: {' '.join(lease.cells)}", err=True)
        request = f"{PoolNames(lease.pool).lease}={lease.id}"
        # A site's default `-w e` would judge the request before the JSV has rewritten it.
        process = commands.start(
            [program, "-w", "n", "-l", request, *arguments], env={"SGE_ROOT": str(install.root())}
        )
        process.wait()
    finally:
        try:
            with suppress(NotFound):
                client.submitted(lease.id)
        except Error as error:
            if process and process.returncode == 0:
                click.echo(f"warning: {error}", err=True)
            else:
                client.release(lease.id)
    sys.exit(process.returncode)


def _time_limit(arguments: tuple[str, ...]) -> float | None:
    """The job's `h_rt`. qsub knows best, since that may stand in the script or in sge_request."""
    shown = grid_engine.run("qsub", "-verify", *arguments, timeout=30).stdout
    lists = re.findall(r"^(?:global.)?hard.resource_list.*", shown, re.MULTILINE)
    # It shows nothing for a script that comes from stdin.
    found = re.search(r"\bh_rt=([^,\s]+)", " ".join(lists if shown else arguments))
    with suppress(ValueError):
        if found and 0 < (seconds := parse_seconds(found[1])) < math.inf:
            return min(seconds, MOST_SECONDS)
    return None


@click.command()
@job_argument
@with_client
@json_option
def why(client: Client, job: int, as_json: bool) -> None:
    """Say which cells a job waits for, who holds them, and its place in line."""
    print_lines(client.why(job), as_json)
