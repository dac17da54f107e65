"""The install, and what setup should have made."""

from collections.abc import Iterator
from contextlib import suppress

from loadsensors.admin import installation, setup, systemd_mode
from loadsensors.admin.checks.checkup import RUN_SETUP, Checkup, Finding
from loadsensors.admin.steps.capacities import Capacities
from loadsensors.admin.steps.complexes import Complexes
from loadsensors.admin.steps.scheduler import Scheduler
from loadsensors.admin.steps.verification import Verification
from loadsensors.config.model import SET_STATE_DIR
from loadsensors.errors import ConfigError
from loadsensors.gridengine import install, qmaster
from loadsensors.gridengine.objects import is_none
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.text import excerpt, ranges


def files(checkup: Checkup) -> Iterator[Finding]:
    for problem in (
        *installation.config_problems(checkup.config),
        *installation.install_problems(),
    ):
        yield Finding(*problem)
    if warning := checkup.config.state_warning():
        yield Finding(warning, SET_STATE_DIR)
    if why := installation.admin_cannot_run():
        yield Finding(
            f"the admin user {install.admin_user()} cannot run this install: {why}",
            "install where every user can read it, with a Python that every user can run",
        )


def complexes(checkup: Checkup) -> Iterator[Finding]:
    step = Complexes(checkup.scene)
    if conflicts := list(step.conflicts(checkup.config)):
        yield from (
            Finding(each, "correct it with qconf -mc, or rename ours") for each in conflicts
        )
        return
    try:
        changes = step.plan(checkup.config)
    except ConfigError as error:
        yield Finding(str(error), f"then: {RUN_SETUP}")
        return
    if undefined := [change.setting.target for change in changes if change.old is None]:
        yield Finding(f"undefined complexes: {excerpt(', '.join(undefined))}", RUN_SETUP)
    for change in (change for change in changes if change.old is not None):
        name = change.setting.target
        yield Finding(f'the complex {name} is "{change.old}", not "{change.new}"', RUN_SETUP)


def other_steps(checkup: Checkup) -> Iterator[Finding]:
    for step in (step for step in setup.STEPS if step not in (Complexes, Scheduler, Capacities)):
        try:
            lines = list(setup.diff(step(checkup.scene).plan(checkup.config)))
        except ConfigError as error:
            yield Finding(str(error), "correct the config")
            continue
        if missing := [line[2:] for line in lines if line[0] == "+"]:
            yield Finding(f"not set up: {excerpt('; '.join(missing), 300)}", RUN_SETUP)


def verification(checkup: Checkup) -> Iterator[Finding]:
    if objection := Verification(checkup.scene).objection(checkup.config):
        yield Finding(objection, "change it to -w n, or to -w w for a warning")


def execd_mode(checkup: Checkup) -> Iterator[Finding]:
    if names := systemd_mode.configurations(checkup.config, checkup.cluster):
        yield Finding(systemd_mode.PROBLEM, systemd_mode.cure(names), tuple(names))


def qmasters_user(checkup: Checkup) -> Iterator[Finding]:
    admin, cluster = install.admin_user(), checkup.cluster
    if admin == "root" or not cluster.fork.can_exit_as_jsv_starts:
        return
    has_jsv = not is_none(cluster.configurations[GLOBAL].get("jsv_url"))
    if has_jsv and qmaster.was_started_by_root():
        yield Finding(
            "a JSV is set and root started sge_qmaster, which can then exit if a job arrives "
            "while it starts",
            f"start sge_qmaster as {admin} from now on, as setup.md shows under The JSV",
        )


def leftovers(checkup: Checkup) -> Iterator[Finding]:
    with suppress(ConfigError):  # `complexes` has told of it.
        changes = Complexes(checkup.scene).plan_undo(checkup.config)
        if names := [c.setting.target for c in changes if c.setting.store == "complex"]:
            problem = f"no longer in the config, so jobs that ask may wait: {ranges.fold(names)}"
            yield Finding(excerpt(problem, 300), f"restore them, or: {RUN_SETUP}")


def defaults(checkup: Checkup) -> Iterator[Finding]:
    rows = checkup.cluster.complexes.rows
    for name in (name for each in checkup.config.needs() for name in each.gives if name in rows):
        if (default := rows[name]["default"]).strip("0.").upper() not in ("", "NONE"):
            yield Finding(
                f"{name} has the default {default}, which is booked for each job and given to none",
                f"make it 0 with qconf -mc, and put -l {name}={default} in sge_request",
            )
