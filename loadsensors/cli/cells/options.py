"""The options that the cells commands share."""

import atexit
import gc
import os
import re
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from datetime import time as day_time
from functools import wraps
from pathlib import Path
from typing import Any, TypedDict

import click

from loadsensors.cells import conditions
from loadsensors.cells.client import Client
from loadsensors.cells.model import MOST_SECONDS, Lease
from loadsensors.cli.common import config_option, parsed, print_json
from loadsensors.errors import Busy, ConfigError
from loadsensors.text.units import parse_duration

Command = Callable[..., None]


class Which(TypedDict):
    count: int | None
    ids: tuple[str, ...] | None
    set: str | None
    where: dict[str, str]


def duration_option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    return click.option(*names, metavar="DURATION", callback=parsed(parse_duration), **settings)


def with_client(command: Command) -> Command:
    @click.option(
        "--pool", help="Default: that of the named cells, $LOADSENSORS_POOL, or default_pool."
    )
    @click.option(
        "--server",
        envvar="LOADSENSORS_CELL_SERVER",
        metavar="URL",
        help="The cell server. Default: the config's.",
    )
    @config_option
    @wraps(command)
    def wrapper(
        pool: str | None, server: str | None, config_path: Path | None, **rest: Any
    ) -> None:
        atexit.register(gc.freeze)  # The last collections would take an eighth of our time.
        munge_socket = os.environ.get("LOADSENSORS_MUNGE_SOCKET")
        managers: tuple[str, ...] = ()
        ca_file = None
        if not server or config_path:
            from loadsensors.config.cell_server import for_client

            settings = for_client(config_path)
            server, managers, ca_file = server or settings.url, settings.managers, settings.ca_file
            munge_socket = munge_socket or str(settings.munge_socket or "")
        try:
            client = Client(
                server,
                pool,
                munge_socket=munge_socket,
                server_users=managers,
                ca_file=ca_file,
                on_outage=_tell_of_outage,
            )
        except ValueError as error:
            raise ConfigError(f'--server: {error}, not "{server}"') from None
        try:
            command(client=client, **rest)
        except UnicodeEncodeError as error:
            if error.encoding != "utf-8":
                raise
            raise ConfigError(f"{error.object!a} is not UTF-8") from None

    return wrapper


def _tell_of_outage(reason: str) -> None:
    click.echo(f"{reason}. Still waiting.", err=True)


def _future(text: str) -> float:
    now = datetime.now()
    if text.startswith("+"):
        return now.timestamp() + parse_duration(text[1:])
    try:
        if clock := re.fullmatch(r"(\d\d?):(\d\d)(?::(\d\d))?", text.strip()):
            today = datetime.combine(
                now, day_time(int(clock[1]), int(clock[2]), int(clock[3] or 0))
            )
            is_over = today + timedelta(minutes=1) < now
            return (today + timedelta(days=is_over)).timestamp()
        return datetime.fromisoformat(text.strip().replace("Z", "+00:00")).timestamp()
    except ValueError:
        raise ValueError('expected 14:00, "2026-03-01 14:00" or +1h') from None


from_option = click.option(
    "--from",
    "start",
    metavar="WHEN",
    callback=parsed(_future),
    help="Book from then: 14:00, a date and time, or +1h.",
)


def with_which(command: Command) -> Command:
    @click.option("--count", type=int, help="Any cells, this many.")
    @click.option("--ids", multiple=True, help="Exactly these cells, such as c007+c[010-012].")
    @click.option(
        "--set", "named_set", metavar="NAME", help="One of the pool's sets, or 'A|B' for either."
    )
    @click.option(
        "--where",
        multiple=True,
        metavar="KEY=VALUE",
        help="Only such cells: board=a, 'board=a|b' or 'rev>=2'.",
    )
    @wraps(command)
    def wrapper(
        count: int | None,
        ids: tuple[str, ...],
        named_set: str | None,
        where: tuple[str, ...],
        **rest: Any,
    ) -> None:
        if [count, ids or None, named_set].count(None) != 2:
            raise click.UsageError("give one of --count, --ids and --set")
        filters = conditions.parse(each for text in where for each in conditions.split(text))
        command(which=Which(count=count, ids=ids or None, set=named_set, where=filters), **rest)

    return wrapper


def with_terms(command: Command) -> Command:
    """Passes `take`, which reserves for so many seconds."""

    @with_client
    @with_which
    @click.option("--note", default="", help="Shown beside the lease.")
    @click.option("--wait", is_flag=True, help="Stand in line if the cells are busy.")
    @duration_option("--wait-for", help="Stand in line, for this long at most.")
    @wraps(command)
    def wrapper(
        client: Client, which: Which, note: str, wait: bool, wait_for: float | None, **rest: Any
    ) -> None:
        def take(seconds: float | None, **more: Any) -> Lease:
            patience = wait_for or (MOST_SECONDS if wait else 0)
            try:
                return client.reserve(
                    **which, seconds=seconds, note=_text(note), wait=patience, **more
                )
            except Busy as error:
                hint = (
                    ""
                    if patience or more.get("start")
                    else ". Wait with --wait, or see: loadsensors cells list"
                )
                raise Busy(f"{error}{hint}") from None

        command(client=client, take=take, **rest)

    return wrapper


def _text(argument: str) -> str:
    return os.fsencode(argument).decode(errors="replace")


def moment(seconds: float | None) -> str:
    return "" if seconds is None else time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def print_lease(lease: Lease, as_json: bool) -> None:
    if as_json:
        print_json(lease)
    else:
        until = f"until {moment(lease.expires)}" if lease.expires else f"for job {lease.job}"
        since = f"booked from {moment(lease.since)} " * (lease.state == "booked")
        click.echo(f"lease {lease.id} {since}{until}: {' '.join(lease.cells)}")
