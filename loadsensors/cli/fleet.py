"""Drains and other orders for GPUs and devices on other hosts."""

import re
import secrets
import time
from collections.abc import Iterable, Sequence
from typing import Literal

import click

from loadsensors.admin.waiting import report_interval
from loadsensors.claims import inbox, orders
from loadsensors.claims.orders import Done, Order
from loadsensors.errors import ConfigError, Error
from loadsensors.gpus import overview
from loadsensors.gridengine import idle_calls
from loadsensors.gridengine.cluster import Cluster, ExecHost
from loadsensors.gridengine.hosts import HostIndex
from loadsensors.text import excerpt, printable, ranges, suggest

#: By host and probe.
Orders = dict[tuple[str, str], Order]


def words(which: Sequence[str]) -> list[str]:
    """Commas and spaces separate, except in brackets."""
    return re.findall(r"(?:\[[^\]]*\]|[^\s,])+", " ".join(which))


def new_order(reason: str | None = None, deed: Literal["detach", "attach"] | None = None) -> Order:
    return Order(secrets.token_hex(4), [], reason, deed=deed)


def hosts_named(written: str, cluster: Cluster) -> list[str]:
    """Names, ranges or a @group, in qmaster's spelling."""
    try:
        names = cluster.resolve(ranges.expand(written))
    except ValueError as error:
        raise ConfigError(f'{error}, in "{excerpt(written, 60)}"') from None
    index = HostIndex(cluster.exec_hosts)
    for name in (each for each in names if not index.find(each)):
        raise ConfigError(f'"{name}" is no exec host{suggest(name, cluster.exec_hosts[:1000])}')
    return names


def carry_out(given: Orders, cluster: Cluster) -> None:
    """Leaves the orders, and waits until the hosts say what came of them."""
    if not given:
        return
    if any(orders.complex_of(probe).name not in cluster.complexes.rows for _, probe in given):
        raise ConfigError("that needs `assign`, and: loadsensors setup --apply")
    _replace(given, _look(given), with_new=True)
    with inbox.ringing({host for host, _ in given}):
        _await(given, idle_calls.EVERY + orders.EVERY + 2 * report_interval(cluster) + 15)


def _await(given: Orders, seconds: float) -> None:
    click.echo(f"Ordered. Waiting up to {seconds:.0f} s to hear that it is done.", err=True)
    deadline, failed = time.monotonic() + seconds, set[str]()
    while given and time.monotonic() < deadline:
        time.sleep(0.5 + len(given) / 100)  # qmaster gets a request for each host.
        found = _look(given)
        answers = {key: _answer(order, key[1], found[key[0]]) for key, order in given.items()}
        done = {key: given.pop(key) for key, answer in answers.items() if answer}
        _replace(done, found, with_new=False)
        for (host, probe), order in done.items():
            answer = answers[host, probe] or Done(order.id)
            failed |= {host} if answer.has_failed else set()
            for line in _outcome(host, probe, found[host], order, answer):
                click.echo(printable(line), err=answer.has_failed)
    if given:
        silent = ranges.fold({host for host, _ in given})
        raise Error(f"no word from {silent}; the order stands until it is carried out")
    if failed:
        raise Error(f"it was not done on {ranges.fold(failed)}")


def _look(given: Orders) -> dict[str, ExecHost]:
    return orders.look(list(dict.fromkeys(host for host, _ in given)))


def _replace(given: Orders, found: dict[str, ExecHost], *, with_new: bool) -> None:
    """Each host keeps the orders that it has not carried out yet."""
    by_probe: dict[str, dict[str, list[Order]]] = {}
    for (host, probe), order in given.items():
        waiting = orders.waiting(probe, found[host].complex_values)
        still = [each for each in waiting if not _answer(each, probe, found[host])]
        by_probe.setdefault(probe, {})[host] = still + [order] * with_new
    for probe, by_host in by_probe.items():
        orders.leave(probe, by_host)


def _answer(order: Order, probe: str, host: ExecHost) -> Done | None:
    for done in orders.answers(probe, host.load_values):
        if done.id == order.id:
            return done
    # A host of version 0.2 says only which orders it has seen, and knows only single GPUs.
    if (status := overview.status_of(probe, host)) and order.id in status.obeyed:
        is_too_new = bool(order.deed or order.ids)
        return Done(order.id, "its version cannot do that" * is_too_new, has_failed=is_too_new)
    return None


def _outcome(host: str, probe: str, found: ExecHost, order: Order, answer: Done) -> Iterable[str]:
    status = overview.status_of(probe, found)
    if not status or order.deed or answer.has_failed:
        return [f"{host}: {probe}: {answer.remark or 'done'}"]
    ids = {id for written in order.ids for id in orders.expand(written)}
    rows = (r for r in status.rows if r.uuid in order.uuids or ids & {r.gpu, orders.ALL})
    return dict.fromkeys(f"{host}:{row.gpu} is {row.state}" for row in rows)
