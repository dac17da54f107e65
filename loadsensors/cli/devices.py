import getpass
from collections.abc import Sequence
from pathlib import Path

import click

from loadsensors.claims import Inventory, Item, orders
from loadsensors.claims.items import Verdict
from loadsensors.claims.manifest import Manifest
from loadsensors.cli import fleet
from loadsensors.cli.common import config_option, json_option, print_json, print_table
from loadsensors.config.load import load_sound
from loadsensors.config.model import Config
from loadsensors.errors import ConfigError, Error
from loadsensors.gridengine.cluster import Cluster
from loadsensors.probes.placement import as_here, runs_here
from loadsensors.text import excerpt

COLUMNS = ("probe", "id", "state", "job", "owner", "reason")

reason_option = click.option("--reason", help="Why, for others to read.")
which_argument = click.argument(
    "which", nargs=-1, required=True, metavar="[HOSTS:][PROBE:]IDS|HOSTS..."
)


@click.group(invoke_without_command=True)
@config_option
@json_option
@click.pass_context
def devices(context: click.Context, config_path: Path | None, as_json: bool) -> None:
    """List all that this host hands out, each with its state, job and reason."""
    if not context.invoked_subcommand:
        rows = [_row(probe.name, each) for probe in here(config_path) for each in probe.survey()]
        if as_json:
            print_json([dict(zip(COLUMNS, row, strict=True)) for row in rows])
        else:
            print_table(COLUMNS, rows)


@devices.command()
@which_argument
@reason_option
@config_option
def drain(which: tuple[str, ...], reason: str | None, config_path: Path | None) -> None:
    """Take devices out of service: p1 here, node3:p1, or all of 'node[1-2]'.

    A running job goes on using its device.
    """
    take_out(_sorted_out(config_path, which, excerpt(reason or f"by {getpass.getuser()}")), reason)


@devices.command()
@which_argument
@config_option
def resume(which: tuple[str, ...], config_path: Path | None) -> None:
    """Put drained devices back in service."""
    put_back(_sorted_out(config_path, which, None))


def config_of(config_path: Path | None) -> Config:
    """`-c` may stand before the subcommand too."""
    parent = click.get_current_context().parent
    return load_sound(config_path or (parent.params.get("config_path") if parent else None))


def here(config_path: Path | None, kind: type[Inventory] = Inventory) -> list[Inventory]:
    config = config_of(config_path)
    probes = [
        p for p in config.probes.values() if isinstance(p, kind) and runs_here(p) is not False
    ]
    if not probes:
        what = "devices" if kind is Inventory else kind.kind
        none = f"{config.source} has no {what} probe for {config.site.host}"
        none += "; for other hosts, use `gpus --cluster`, or drain HOST:INDEX" * (what == "gpu")
        raise ConfigError(config.faults.within("probes") or none)
    if fault := config.faults.within("probes"):
        click.echo(f"A probe is left out: {fault}", err=True)
    return list(map(as_here, probes))


def take_out(named: list[tuple[Inventory, str]], reason: str | None) -> None:
    for probe, key in named:
        if not Manifest.read(probe.site.host_dir).probes and probe.needs():
            warning = f"Warning: no sensor has run here as {probe.site.host}. Check $HOST."
            click.echo(warning, err=True)
        probe.health.add(key, excerpt(reason or f"by {getpass.getuser()}"), drained=True)
        click.echo(f"{key} is drained")


def put_back(named: list[tuple[Inventory, str]]) -> None:
    for probe, key in named:
        probe.resume(key)
        for verdict in (each for each in probe.survey() if each.item.key == key):
            click.echo(f"{key} {excerpt(str(verdict), 400)}")


def _sorted_out(
    config_path: Path | None, which: Sequence[str], reason: str | None
) -> list[tuple[Inventory, str]]:
    """Carries out what is for other hosts, and returns the devices of this one."""
    config = config_of(config_path)
    is_here = any(runs_here(probe) is not False for probe in config.inventories())
    listed = [(p, each.item) for p in (here(config_path) if is_here else ()) for each in p.survey()]
    named, elsewhere = list[tuple[Inventory, str]](), list[str]()
    for word in fleet.words(which):
        # In `node3:p1,p2`, both are node3's.
        if elsewhere and ":" in elsewhere[-1] and ":" not in word:
            elsewhere.append(f"{elsewhere[-1].partition(':')[0]}:{word}")
        elif literal := _named_here(listed, word):  # An id may look like a range.
            named.append(literal)
        elif all(own := [_named_here(listed, id) for id in _ids(word)]):
            named += filter(None, own)
        elif alike := [f"{p.name}:{i.id}" for p, i in listed if i.id == word]:
            raise ConfigError(f'"{word}" names several devices; there are: {" ".join(alike)}')
        else:
            elsewhere.append(word)
    if elsewhere:
        cluster = Cluster()
        try:
            hosts = {word: fleet.hosts_named(word.partition(":")[0], cluster) for word in elsewhere}
        except Error as error:
            known = excerpt(" ".join(f"{p.name}:{i.id}" for p, i in listed), 400) or "none"
            raise ConfigError(
                f'"{elsewhere[0]}" does not name one device here; there are: {known}. '
                f"As a host: {error}"
            ) from None
        fleet.carry_out(_orders(config, hosts, reason), cluster)
    return named


def _ids(word: str) -> Sequence[str]:
    """With `PROBE:` before each, if the word has that."""
    probe, colon, ids = word.rpartition(":")
    return [f"{probe}{colon}{id}" for id in orders.expand(ids)]


def _named_here(listed: list[tuple[Inventory, Item]], word: str) -> tuple[Inventory, str] | None:
    found = [(p, i) for p, i in listed if word in (i.id, i.key, f"{p.name}:{i.id}")]
    return (
        (found[0][0], found[0][1].key or "") if len({item.key for _, item in found}) == 1 else None
    )


def _orders(config: Config, hosts: dict[str, list[str]], reason: str | None) -> fleet.Orders:
    """From words such as HOSTS, HOSTS:IDS, HOSTS:PROBE and HOSTS:PROBE:IDS."""
    given, probes = fleet.Orders(), {probe.name: probe for probe in config.inventories()}
    for word, names in hosts.items():
        ids = word.partition(":")[2]
        probe, _, rest = ids.partition(":")
        wanted, ids = ([probe], rest) if probe in probes else (list(probes), ids)
        for host, found in orders.look(names).items():
            own = [name for name in wanted if found.load_values.get(f"{name}_total", "0") != "0"]
            if ids and len(own) > 1:
                raise ConfigError(f"{host} has {' and '.join(own)}; write {host}:PROBE:{ids}")
            if not own:
                raise ConfigError(f"{host} reports no {' or '.join(wanted) or 'devices'}")
            for name in own:
                order = given.setdefault((host, name), fleet.new_order(reason))
                order.ids = (
                    [orders.ALL] if not ids or orders.ALL in order.ids else [*order.ids, ids]
                )
    return given


def _row(probe: str, verdict: Verdict) -> tuple[object, ...]:
    whose = (verdict.holder.job, verdict.holder.owner) if verdict.holder else (None, None)
    return probe, verdict.item.id, verdict.state.value, *whose, verdict.reason
