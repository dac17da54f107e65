"""Whether quality of service gives orders, and whether they have their effect."""

from collections.abc import Iterator

from loadsensors.admin.checks.patient import RUN_SETUP, Finding, Patient
from loadsensors.admin.steps.scheduler import NEEDED, Scheduler
from loadsensors.config import membership
from loadsensors.errors import ConfigError
from loadsensors.gridengine import overrides
from loadsensors.gridengine.wire import GLOBAL


def orders(patient: Patient) -> Iterator[Finding]:
    if patient.config.qos.is_used:
        yield from _classes(patient)
        yield from _scheduler(patient)
        yield from _other_tickets(patient)
        yield from _server()


def _classes(patient: Patient) -> Iterator[Finding]:
    try:
        membership.resolve(patient.config, patient.cluster)
    except ConfigError as error:
        yield Finding(str(error), "correct the config")


def _scheduler(patient: Patient) -> Iterator[Finding]:
    for change in Scheduler(patient.scene).plan(patient.config):
        name = change.setting.target
        yield Finding(f"qos: {name} is {change.old}, so {NEEDED[name][1]}", RUN_SETUP)
    if patient.cluster.configurations[GLOBAL].get("reprioritize", "").lower() in ("1", "true"):
        yield Finding(
            "qos: reprioritize is on, so the tickets of running jobs set their nice values",
            "set reprioritize_interval to 0:0:0 with qconf -msconf, and reprioritize with -mconf",
        )


def _other_tickets(patient: Patient) -> Iterator[Finding]:
    cluster = patient.cluster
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


def _server() -> Iterator[Finding]:
    try:
        stopped = not overrides.has_writer()
    except PermissionError:  # Only the server's own user, and root, can open its lock.
        stopped = False
    if stopped:
        yield Finding("qos: the server is not running", "systemctl start loadsensors-qos")
    elif problem := overrides.Issued().problem:
        yield Finding(f"qos is failing: {problem}", "see: journalctl -u loadsensors-qos")
