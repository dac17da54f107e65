import getpass
import re
import secrets
import time
from pathlib import Path

import click

from loadsensors.admin.waiting import report_interval
from loadsensors.claims import Inventory
from loadsensors.cli import devices
from loadsensors.cli.common import config_option
from loadsensors.cli.gpus.probe import any_probe, local_probe
from loadsensors.errors import ConfigError, Error
from loadsensors.gpus import overview, remote_drains
from loadsensors.gpus.items import device_of, is_share
from loadsensors.gpus.remote_drains import DrainOrder
from loadsensors.gridengine.cluster import Cluster, ExecHost
from loadsensors.gridengine.hosts import HostIndex
from loadsensors.text import excerpt, ranges, suggest

which_argument = click.argument("which", nargs=-1, required=True, metavar="[HOST:]INDEX|UUID...")


@click.command()
@which_argument
@devices.reason_option
@config_option
def drain(which: tuple[str, ...], reason: str | None, config_path: Path | None) -> None:
    """Take GPUs out of service, here or as node3:1. A job that has one keeps it."""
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


def _by_host(which: tuple[str, ...]) -> tuple[list[str], dict[str, list[str]]]:
    """In `node3:0,1`, both are node3's. `0:2` is a MIG instance."""
    found, host = dict[str, list[str]](), ""
    for word in devices.words(which):
        if parts := re.fullmatch(r"(?!\d+:)([^:]+):(.*)", word):
            host, word = parts.groups()
        found.setdefault(host, []).append(word)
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
    if not named:
        return
    probe, cluster, given = any_probe(config_path), Cluster(), dict[str, DrainOrder]()
    if remote_drains.complex_of(probe.name).name not in cluster.complexes.rows:
        raise ConfigError("that needs `assign`, and: loadsensors setup --apply")
    index = HostIndex(cluster.exec_hosts)
    for name, gpus in named.items():
        if not (host := index.find(name)):
            raise ConfigError(f'"{name}" is no exec host{suggest(name, cluster.exec_hosts[:1000])}')
        if not (status := overview.status_of(probe.name, remote_drains.look([host])[host])):
            raise Error(f"{host} does not report its GPUs; run this command there")
        by_index = {row.gpu: row.uuid for row in status.rows}
        order = given.setdefault(host, DrainOrder(secrets.token_hex(4), [], reason))
        order.uuids += [_uuid(gpu, by_index, [], host) for gpu in gpus]
    for host, found in remote_drains.look(list(given)).items():
        remote_drains.leave(probe.name, host, [*_still_waiting(probe.name, found), given[host]])
    _await(probe.name, given, remote_drains.EVERY + 2 * report_interval(cluster) + 15)


def _still_waiting(probe: str, host: ExecHost) -> list[DrainOrder]:
    obeyed = status.obeyed if (status := overview.status_of(probe, host)) else []
    return [
        each for each in remote_drains.waiting(probe, host.complex_values) if each.id not in obeyed
    ]


def _await(probe: str, given: dict[str, DrainOrder], seconds: float) -> None:
    click.echo(f"Ordered. Waiting up to {seconds:.0f} s to hear that it is done.", err=True)
    deadline = time.monotonic() + seconds
    while given and time.monotonic() < deadline:
        time.sleep(0.5)
        for host, found in remote_drains.look(list(given)).items():
            status = overview.status_of(probe, found)
            if status and given[host].id in status.obeyed:
                remote_drains.leave(probe, host, _still_waiting(probe, found))
                uuids = given.pop(host).uuids
                for gpu, state in {r.gpu: r.state for r in status.rows if r.uuid in uuids}.items():
                    click.echo(f"{host}:{gpu} is {state}")
    if given:
        raise Error(f"no word from {ranges.fold(given)}; the order stands until it is carried out")
