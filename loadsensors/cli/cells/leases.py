import os
from collections.abc import Callable

import click

from loadsensors.cells.client import Client
from loadsensors.cells.model import Lease
from loadsensors.cli.cells.options import (
    Which,
    duration_option,
    from_option,
    print_lease,
    with_client,
    with_terms,
    with_which,
)
from loadsensors.cli.common import json_option, print_json
from loadsensors.errors import Busy
from loadsensors.runtime.sockets import user_name


@click.command()
@with_client
@with_which
@click.option("--limit", default=20, show_default=True, help="Show this many at most.")
@duration_option("--for", "seconds", help="How long the lease would last. Default: 1h.")
@from_option
@json_option
def offers(
    client: Client,
    which: Which,
    limit: int,
    seconds: float | None,
    start: float | None,
    as_json: bool,
) -> None:
    """List the sets of cells that would satisfy a request now, the best first."""
    from loadsensors.text.ranges import fold

    user = client.user() if os.environ.get("LOADSENSORS_CELL_TOKEN") else user_name(os.getuid())
    found = client.offers(**which, limit=limit, seconds=seconds, start=start, user=user)
    if as_json:
        print_json(found)
    else:
        for cells in found:
            click.echo(fold(cells))
    if not found:
        raise Busy("nothing that would do is free now")


@click.command()
@with_terms
@duration_option(
    "--for", "seconds", help="When it expires. Default: 1h, or the pool's shorter term."
)
@from_option
@click.option("--keep", is_flag=True, help="Keep the lease for many jobs.")
@json_option
def reserve(
    client: Client,
    take: Callable[..., Lease],
    seconds: float | None,
    start: float | None,
    keep: bool,
    as_json: bool,
) -> None:
    """Lease cells, all or none. Exits 3 if they are busy."""
    print_lease(take(seconds, start=start, keep=keep), as_json)


@click.command()
@click.argument("lease")
@with_client
@duration_option("--for", "seconds", help="From now. Default: as long as before.")
@json_option
def renew(client: Client, lease: str, seconds: float | None, as_json: bool) -> None:
    """Make a lease last longer."""
    print_lease(client.renew(lease, seconds), as_json)


@click.command()
@click.argument("lease")
@click.argument("user")
@with_client
@json_option
def transfer(client: Client, lease: str, user: str, as_json: bool) -> None:
    """Hand a lease or a booking over to another user."""
    print_lease(client.transfer(lease, user), as_json)
