"""Checks a live cluster against a config. Each finding has its cure."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from loadsensors.admin.checks import capacities, cells, gpus, hosts, output, qos, settings
from loadsensors.admin.checks.checkup import Checkup, Finding
from loadsensors.admin.journal import journal_path
from loadsensors.admin.waiting import Progress, report_wait, wait_for_hosts
from loadsensors.gridengine.default_options import BadDefault
from loadsensors.gridengine.forks import TESTED, Fork
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.sampler import report

CHECKS: tuple[Callable[[Checkup], Iterable[Finding]], ...] = (
    hosts.groups,
    settings.files,
    settings.complexes,
    settings.other_steps,
    settings.verification,
    settings.execd_mode,
    settings.qmasters_user,
    settings.leftovers,
    settings.defaults,
    hosts.names,
    hosts.reports,
    hosts.prologs,
    hosts.troubles,
    hosts.fences,
    hosts.delegation,
    hosts.inventories,
    cells.pools,
    gpus.models,
    gpus.usage_store,
    capacities.drift,
    capacities.pushers,
    capacities.global_probes,
    qos.orders,
    output.defaults,
    output.parsers,
)


def introduce(checkup: Checkup) -> str:
    if (fork := checkup.cluster.fork).is_tested:
        return f"This is {fork}."
    tested = ", ".join(str(Fork(*each)) for each in TESTED)
    return f"This is {fork}, on which loadsensors has not been run. It has been on {tested}."


def await_first_reports(checkup: Checkup, progress: Progress) -> None:
    """A host starts the sensor a report or two after setup. Until then it is not at fault."""
    with suppress(FileNotFoundError):
        age = time.time() - journal_path().stat().st_mtime
        if age < report_wait(checkup.cluster):
            wait_for_hosts(
                checkup.cluster,
                [report.FAILING],
                lambda host, values: host == GLOBAL or report.FAILING in values,
                progress,
            )


def examine(checkup: Checkup) -> list[Finding]:
    merged: dict[tuple[str, str], tuple[str, ...]] = {}
    for finding in _findings(checkup):
        key = finding.problem, finding.cure
        merged[key] = merged.get(key, ()) + finding.hosts
    return [Finding(*key, hosts) for key, hosts in merged.items()]


def _findings(checkup: Checkup) -> Iterator[Finding]:
    for check in CHECKS:
        try:
            yield from check(checkup)
        except BadDefault as error:
            yield Finding(error.problem, error.cure)
