"""Whether quality of service gives orders, and whether they have their effect."""

from collections.abc import Iterator

from loadsensors.admin.checks.checkup import RUN_SETUP, Checkup, Finding
from loadsensors.admin.steps.scheduler import NEEDED, Scheduler
from loadsensors.config import membership
from loadsensors.errors import ConfigError
from loadsensors.gridengine import install, overrides, priorities, qstat, requests
from loadsensors.gridengine.consumables import Demand
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.runtime import files
from loadsensors.text import excerpt


def orders(checkup: Checkup) -> Iterator[Finding]:
    if checkup.config.qos.is_used:
        try:
            members = membership.resolve(checkup.config, checkup.cluster)
        except ConfigError as error:
            yield Finding(str(error), "correct the config")
        else:
            yield from _reservations(checkup, members)
        if checkup.config.qos.mode == "promote":
            yield from _weights(checkup)
        else:
            yield from _scheduler(checkup)
            yield from _other_tickets(checkup)
        yield from _server(checkup)


def _weights(checkup: Checkup) -> Iterator[Finding]:
    step = Scheduler(checkup.scene)
    for change in step.plan(checkup.config):
        yield Finding(
            f"qos: weight_priority is {change.old}, and promotion needs {change.new}", RUN_SETUP
        )
    if left := [change.setting.target for change in step.plan_undo(checkup.config)]:
        yield Finding(f"qos: {', '.join(left)} are not back at the site's own values", RUN_SETUP)


def _reservations(checkup: Checkup, members: membership.Membership) -> Iterator[Finding]:
    qos, cluster = checkup.config.qos, checkup.cluster
    rows = qstat.jobs("-ext", "-r") if qos.mode == "promote" else []
    due = {
        row.number: row.slots
        for row in rows
        if row.can_start
        if qos.policy or qos.classes[members.class_of(row.owner, row.project)].start_within
    }
    demands = {n: Demand.of(job, due[n]) for n, job in requests.of_jobs(list(due)).items()}
    if number := next((n for n, demand in demands.items() if demand.can_be_overtaken), None):
        bar = priorities.bar_to_reserving(cluster)
        is_endless = cluster.scheduler.get("default_duration", "").upper() == "INFINITY" and any(
            not row.is_pending and "h_rt" not in row.requests for row in rows
        )
        if not bar and is_endless and not cluster.fork.reserves_behind_endless_jobs:
            bar = "jobs without an h_rt run", "set a finite default_duration with qconf -msconf"
        if bar:
            asked = ",".join(f"{name}={each.text}" for name, each in demands[number].requests)
            needs = f"{due[number]} slots" if due[number] > 1 else excerpt(asked, 60)
            problem = f"job {number} needs {needs}, and smaller jobs can pass it"
            yield Finding(f"qos: {problem}, as none are reserved: {bar[0]}", bar[1])


def _scheduler(checkup: Checkup) -> Iterator[Finding]:
    for change in Scheduler(checkup.scene).plan(checkup.config):
        name = change.setting.target
        yield Finding(f"qos: {name} is {change.old}, so {NEEDED[name][1]}", RUN_SETUP)
    if checkup.cluster.configurations[GLOBAL].get("reprioritize", "").lower() in ("1", "true"):
        yield Finding(
            "qos: reprioritize is on, so the tickets of running jobs set their nice values",
            "set reprioritize_interval to 0:0:0 with qconf -msconf, and reprioritize with -mconf",
        )


def _other_tickets(checkup: Checkup) -> Iterator[Finding]:
    cluster = checkup.cluster
    for kind, option, holders in (
        ("user", "-muser", cluster.users),
        ("project", "-mprj", cluster.projects),
        ("department", "-mu", cluster.user_lists),
    ):
        for name, fields in holders.items():
            if (tickets := fields.get("oticket", "0")) != "0":
                yield Finding(
                    f"qos: the {kind} {name} has {tickets} tickets, which disturb the order",
                    f"give it a class, and set oticket to 0 with qconf {option} {name}",
                )


def _server(checkup: Checkup) -> Iterator[Finding]:
    common = install.required_common_dir()
    cure = f"make {common} writable, in the unit too: see ReadWritePaths in loadsensors-qos.service"
    if problem := files.why_unwritable(common) or overrides.unsaved_problem(checkup.config.run_dir):
        yield Finding(f"qos gives no orders, since it cannot record them: {problem}", cure)
        return
    if overrides.is_known_stopped():
        left = ", and has left jobs promoted" * priorities.Promotions().has_any
        yield Finding(f"qos: the server is not running{left}", "systemctl start loadsensors-qos")
    elif problem := overrides.Issued().problem:
        yield Finding(f"qos is failing: {problem}", "see: journalctl -u loadsensors-qos")
