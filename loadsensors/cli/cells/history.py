import click

from loadsensors.cells.client import Client
from loadsensors.cli.cells.options import moment, with_client
from loadsensors.cli.common import (
    json_option,
    parse_past,
    parsed,
    print_csv,
    print_json,
    print_table,
    since_option,
)

USES = ("cell", "owner", "job", "since", "until", "outcome", "lease", "note")
USERS = ("owner", "leases", "cell_hours", "percent")


@click.command()
@with_client
@click.option("--ids", "--cell", multiple=True, help="Only these cells.")
@click.option("--user", help="Only this user.")
@since_option
@click.option("--until", callback=parsed(parse_past), help="A date and time, or an age.")
@click.option("--limit", default=1000, show_default=True, help="List the latest this many.")
@click.option("--by-user", is_flag=True, help="Show each user's utilisation instead.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
def history(
    client: Client,
    ids: tuple[str, ...],
    user: str | None,
    since: float | None,
    until: float | None,
    limit: int,
    by_user: bool,
    as_csv: bool,
    as_json: bool,
) -> None:
    """Show who had which cells, and when."""
    past = client.history(
        ids=ids or None, user=user, since=since, until=until, limit=limit, users=by_user or as_json
    )
    rows: list[tuple[object, ...]]
    if by_user:
        rows = [
            (u.owner, u.leases, round(u.cell_seconds / 3600, 3), round(u.share * 100, 2))
            for u in past.users
        ]
    else:
        rows = [
            (u.cell, u.owner, u.job, moment(u.since), moment(u.until), u.outcome, u.lease, u.note)
            for u in past.uses
        ]
    columns = USERS if by_user else USES
    if as_json:
        print_json(past)
    elif as_csv:
        print_csv(columns, rows)
    else:
        print_table(columns, rows)
    if past.truncated and not by_user:
        click.echo(f"only the latest {limit} are listed; see --limit and --since", err=True)
