import getpass
import re
import shlex
from pathlib import Path
from typing import Literal

import click

from loadsensors.claims import Inventory, orders
from loadsensors.cli import devices, fleet
from loadsensors.cli.common import config_option
from loadsensors.cli.gpus.probe import any_probe, local_probe
from loadsensors.errors import ConfigError, Error
from loadsensors.gpus import overview
from loadsensors.gpus.items import device_of, is_share
from loadsensors.gridengine.cluster import Cluster, ExecHost
from loadsensors.text import excerpt

which_argument = click.argument("which", nargs=-1, required=True, metavar="GPUS|HOSTS[:GPUS]...")
hosts_argument = click.argument("hosts", nargs=-1)
#: An index, a range of them, a MIG instance such as 0:2, or a UUID.
_GPUS = re.compile(r"\[?\d[\d,:\]-]*|(GPU|MIG)-.*")


@click.command()
@which_argument
@devices.reason_option
@config_option
def drain(which: tuple[str, ...], reason: str | None, config_path: Path | None) -> None:
    """Take GPUs out of service: 1 here, node3:0-3, or all of 'node[1-2]'.

    A running job goes on using its GPUs.
    """
    here, elsewhere = _by_host(which)
    named = _named(config_path, here)
    _order(config_path, elsewhere, excerpt(reason or f"by {getpass.getuser()}"))
    devices.take_out(named, reason)


@click.command()
@which_argument
@config_option
def resume(which: tuple[str, ...], config_path: Path | None) -> None:
    """Put drained GPUs, or ones that had an XID error, back in service."""
    here, elsewhere = _by_host(which)
    named = _named(config_path, here)
    _order(config_path, elsewhere, None)
    devices.put_back(named)


@click.command()
@hosts_argument
@config_option
def detach(hosts: tuple[str, ...], config_path: Path | None) -> None:
    """Close the driver so that it can be reloaded, here or on HOSTS. No GPU is offered then."""
    if hosts:
        _order_hosts(config_path, hosts, "detach")
    else:
        local_probe(config_path).attachment.detach()
    click.echo(
        " ".join(
            [
                "Detached. When the driver is back, run: loadsensors gpus attach",
                *map(shlex.quote, hosts),
            ]
        )
    )


@click.command()
@hosts_argument
@config_option
def attach(hosts: tuple[str, ...], config_path: Path | None) -> None:
    """Open the driver again after `detach`, here or on HOSTS."""
    if hosts:
        _order_hosts(config_path, hosts, "attach")
    else:
        local_probe(config_path).attachment.attach()


def _by_host(which: tuple[str, ...]) -> tuple[list[str], dict[str, list[str]]]:
    """In `node3:0,1`, both are node3's."""
    found, hosts = dict[str, list[str]](), ""
    for word in fleet.words(which):
        if not _GPUS.fullmatch(word):
            hosts, colon, word = word.partition(":")
            word = word if colon else orders.ALL
        found.setdefault(hosts, []).extend(orders.expand(word))
    return found.pop("", []), found


def _uuid(name: str, by_index: dict[str, str | None], others: list[str], where: str) -> str:
    known = by_index | {uuid: uuid for uuid in (*by_index.values(), *others) if uuid}
    if name not in known:
        has = " ".join(by_index) or "none"
        raise ConfigError(f'there is no GPU "{excerpt(name, 60)}" there; {where} has: {has}')
    if not (uuid := known[name]):
        raise Error(f"GPU {name} does not tell its UUID, and is out of service as it is")
    return uuid


def _named(config_path: Path | None, names: list[str]) -> list[tuple[Inventory, str]]:
    if not names:
        return []
    probe = local_probe(config_path)
    devices = {v.item.id: device_of(v.item) for v in probe.survey() if not is_share(v.item)}
    by_index = {index: device.uuid for index, device in devices.items()}
    absent = [*probe.health.read(), *probe.known.missing(list(devices.values()))]
    return [(probe, _uuid(name, by_index, absent, "this host")) for name in names]


def _order(config_path: Path | None, named: dict[str, list[str]], reason: str | None) -> None:
    """Every name is checked before any order is left."""
    if not named:
        return
    probe, cluster, given = any_probe(config_path).name, Cluster(), fleet.Orders()
    for written, gpus in named.items():
        for host, found in orders.look(fleet.hosts_named(written, cluster)).items():
            order = given.setdefault((host, probe), fleet.new_order(reason))
            if orders.ALL in gpus and _has_none(probe, found):
                click.echo(f"{host} has no GPUs", err=True)
                del given[host, probe]
            elif orders.ALL in gpus:
                order.ids = [orders.ALL]
            elif status := overview.status_of(probe, found):
                by_index = {row.gpu: row.uuid for row in status.rows}
                order.uuids += [_uuid(gpu, by_index, [], host) for gpu in gpus]
            else:
                raise Error(f"{host} does not report its GPUs; run this command there")
    fleet.carry_out(given, cluster)


def _order_hosts(
    config_path: Path | None, hosts: tuple[str, ...], deed: Literal["detach", "attach"]
) -> None:
    probe, cluster = any_probe(config_path).name, Cluster()
    names = [host for word in fleet.words(hosts) for host in fleet.hosts_named(word, cluster)]
    found = orders.look(names).items()
    with_gpus = (host for host, own in found if not _has_none(probe, own))
    fleet.carry_out({(host, probe): fleet.new_order(deed=deed) for host in with_gpus}, cluster)


def _has_none(probe: str, host: ExecHost) -> bool:
    """A host that is down reports nothing, and gets the order if it has a capacity for GPUs."""
    total = host.load_values.get(f"{probe}_total")
    return total == "0" or (total is None and probe not in host.complex_values)
