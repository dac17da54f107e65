"""Waiting for the hosts' next load reports."""

import time
from collections.abc import Callable, Iterable

from loadsensors.gridengine import qhost
from loadsensors.gridengine.cluster import Cluster
from loadsensors.text import plural
from loadsensors.text.units import parse_seconds

Progress = Callable[[str], None]

#: Starting the sensor takes time too, which matters where reports are frequent.
LEAST_WAIT = 15.0


def report_interval(cluster: Cluster) -> float:
    intervals = (c.get("load_report_time", "0") for c in cluster.configurations.values())
    return max(map(parse_seconds, intervals))


def report_wait(cluster: Cluster) -> float:
    """An execd hears of a change with one report, and shows the effect in the next."""
    return max(2 * report_interval(cluster) + 2, LEAST_WAIT)


def wait_for_hosts(
    cluster: Cluster,
    names: Iterable[str],
    is_done: Callable[[str, dict[str, str]], bool],
    progress: Progress,
) -> list[str]:
    """Returns the hosts that are not done."""
    wait = report_wait(cluster)
    deadline, names = time.monotonic() + wait, set(names)
    silent: list[str] = []
    while (left := deadline - time.monotonic()) > 0:
        hosts = qhost.values(names).items()
        silent = [host for host, found in hosts if found.up and not is_done(host, found.values)]
        if not silent:
            break
        progress(f"waiting up to {left:.0f} s for {plural(len(silent), 'host')} to report")
        time.sleep(min(wait / 30, left))
    cluster.forget("hosts")
    return silent
