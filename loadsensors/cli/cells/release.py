import os
import re
from collections.abc import Iterator

import click

from loadsensors.cells import picking
from loadsensors.cells.client import Client
from loadsensors.cells.model import Lease, PoolView
from loadsensors.cli.cells.options import with_client
from loadsensors.errors import Busy, Forbidden, NotFound, Refused
from loadsensors.text import excerpt, printable, ranges

#: A lease, with the cells that are to go back, or None for all of it.
Part = tuple[Lease, tuple[str, ...] | None]


@click.command()
@click.argument("lease", nargs=-1, metavar="[LEASE | CELL...]")
@with_client
@click.option("--ids", multiple=True, help="Give back only these.")
@click.option("--mine", is_flag=True, help="Give back all that you hold. Bookings stay.")
def release(client: Client, lease: tuple[str, ...], ids: tuple[str, ...], mine: bool) -> None:
    """Give back a lease or some cells, or cancel a booking."""
    if mine == bool(lease or ids):
        raise click.UsageError("give a lease, some cells, or --mine")
    parts = _mine(client) if mine else _named(client, lease, ids)
    for own, cells in parts:
        # Afterwards the server no longer lists the jobs that waited for it.
        pool = client.pool(own.pool) if own.keep or own.was_booked else None
        client.release(own.id, cells)
        if mine:
            click.echo(f"released {ranges.fold(own.cells)}")
        if pool and (cells is None or set(picking.expand(cells)) >= set(own.cells)):
            _tell_of_jobs(own, pool)


def _named(client: Client, words: tuple[str, ...], ids: tuple[str, ...]) -> list[Part]:
    """All are looked up before any is released, so that a typo releases nothing."""
    leases, cells, no_lease = list[Lease](), list[str](), None
    for word in words:
        try:
            leases.append(client.lease(word))
        except NotFound as error:
            cells, no_lease = [*cells, word], error
    if ids and words:
        if no_lease or len(leases) > 1:
            raise no_lease or click.UsageError("--ids goes with one lease")
        return [(leases[0], ids)]
    parts: list[Part] = [(lease, None) for lease in leases]
    if cells or ids:
        parts += _by_cell(client, picking.expand(cells or ids), no_lease)
    return parts


def _by_cell(client: Client, cells: tuple[str, ...], no_lease: NotFound | None) -> Iterator[Part]:
    pools, user = _pools(client), client.user()
    known = {cell.id for pool in pools for cell in pool.cells}
    if unknown := next((cell for cell in cells if cell not in known), None):
        if no_lease and re.fullmatch("[0-9a-f]{12}", unknown):  # The server may know how it ended.
            raise no_lease
        raise NotFound(f'there is no lease or cell "{excerpt(unknown, 60)}"')
    holders: dict[str, list[Lease]] = {cell: [] for cell in cells}
    for lease in (each for pool in pools for each in pool.leases if each.state == "held"):
        for cell in holders.keys() & lease.cells:
            holders[cell].append(lease)
    parts: dict[str, Part] = {}
    for cell, leases in holders.items():
        lease = _only_one(cell, [each for each in leases if each.owner == user] or leases, user)
        parts[lease.id] = lease, (*(parts.get(lease.id, (lease, ()))[1] or ()), cell)
    yield from parts.values()


def _only_one(cell: str, leases: list[Lease], user: str) -> Lease:
    if not leases:
        raise NotFound(f"{cell} is not leased. To cancel a booking, name its id")
    lease, by_id = leases[0], f"loadsensors cells release {leases[0].id}"
    if len(leases) > 1:
        raise Refused(f"{cell} is leased in several pools; name one with --pool")
    if lease.owner != user:
        raise Forbidden(f"{cell} is leased to {lease.owner}. A manager may run: {by_id}")
    if _is_another_jobs(lease):
        raise Busy(f"job {lease.job} has {cell}. End the job with qdel")
    return lease


def _mine(client: Client) -> Iterator[Part]:
    user, found = client.user(), False
    for lease in (each for pool in _pools(client) for each in pool.leases):
        if lease.owner != user or lease.state != "held" or lease.ending:
            continue
        found = True
        if _is_another_jobs(lease):
            click.echo(f"job {lease.job} keeps {ranges.fold(lease.cells)}", err=True)
        else:
            yield lease, None
    if not found:
        click.echo(f"{user} holds no cells", err=True)


def _is_another_jobs(lease: Lease) -> bool:
    """A job may give its own cells back early. From outside, that would give them out twice."""
    is_inside = os.environ.get("JOB_ID") == (lease.job or "").partition(".")[0]
    return bool(lease.job) and not lease.is_lent and not is_inside


def _pools(client: Client) -> list[PoolView]:
    if click.get_current_context().params["pool"]:
        return [client.pool()]
    return [client.pool(pool.name) for pool in client.pools()]


def _tell_of_jobs(lease: Lease, pool: PoolView) -> None:
    for job in (each.job for each in pool.leases if each.id == lease.id and each.is_lent):
        click.echo(f"job {job} is still running, and keeps the cells until it ends", err=True)
    # A job that names the cells, and not the lease, simply goes back to the pool's line.
    if waiting := [each.job or "" for each in pool.waiting if each.wants == f"lease {lease.id}"]:
        numbers = excerpt(" ".join(waiting))
        click.echo(
            printable(f"these jobs waited for it, and cannot start now: {numbers}"), err=True
        )
