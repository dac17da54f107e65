"""The hosts' names, and what they report."""

from collections.abc import Iterator

from loadsensors.admin.checks.checkup import START_SERVICE, Checkup, Finding
from loadsensors.admin.steps.starter import Starter
from loadsensors.claims import Inventory, failed_starts
from loadsensors.gridengine.hosts import HostIndex, same_host, short_name
from loadsensors.gridengine.layout import Layout
from loadsensors.sampler import report
from loadsensors.text import suggest
from loadsensors.text.units import format_duration


def groups(checkup: Checkup) -> Iterator[Finding]:
    """It goes first, so that the other checks can go on."""
    for probe in checkup.config.probes.values():
        for name in probe.named_hosts:
            if name.startswith("@") and checkup.cluster.pass_over_if_missing(name):
                problem = f"probes.{probe.name} names {name}, and there is no such host group"
                yield Finding(problem, "correct the name; qconf -shgrpl lists them")


def names(checkup: Checkup) -> Iterator[Finding]:
    cluster, here = checkup.cluster, checkup.config.site.host
    known = [*cluster.exec_hosts, *cluster.admin_hosts]
    index = HostIndex(known)
    for probe in checkup.config.probes.values():
        for name in probe.named_hosts:
            if not name.startswith("@") and not index.find(name):
                cure = "correct the name" + suggest(name, known[:1000])
                yield Finding(
                    f"named by probes.{probe.name}, and unknown to qmaster", cure, (name,)
                )
    for host in known:
        if short_name(host) == short_name(here) and not same_host(host, here):
            yield Finding(
                f"this host calls itself {here}, and qmaster calls it {host}",
                "make /etc/hosts agree with qmaster, or list both names in host_aliases",
            )


def reports(checkup: Checkup) -> Iterator[Finding]:
    for host in checkup.cluster.exec_hosts:
        if host not in checkup.up:
            yield Finding("its execd does not report", "start sge_execd there", (host,))
        elif checkup.reported(host, report.FAILING) is None:
            cure = (
                "run `loadsensors report` there. The install must be at the same path, and "
                "the lines must start with a name that qmaster knows for the host"
            )
            closed = "closed to new jobs, with " * checkup.is_closed(host)
            yield Finding(f"{closed}no values from loadsensors", cure, (host,))
        elif any(checkup.reported(host, name) != "0" for name in (report.FAILING, report.ALARM)):
            # The counts decide, since qmaster may keep a reason that arrived during an outage.
            reason = checkup.reported(host, report.REASON)
            cure = "on that host, run `loadsensors probe NAME` with the failing probe's name"
            closed = "closed to new jobs, and " * checkup.is_closed(host)
            yield Finding(f"{closed}failing: {reason}", cure, (host,))


#: By words in a trouble. For these, nothing is wrong with the hardware.
CURES = {
    "started before setup": "wait until that job uses its own or ends; nothing is broken",
    "idle for over": "nothing is broken; unless the job is suspended, ask its owner to end it",
    "more than its share": "ask the job's owner to ask for more shares",
}
RESET = (
    "reset the job's items by hand, and `loadsensors devices resume` them; this note then lapses"
)


def prologs(checkup: Checkup) -> Iterator[Finding]:
    minutes = format_duration(failed_starts.LIFETIME)
    cure = (
        f"fix that cause; the note goes when the job starts there, or {minutes} after its last try"
    )
    for host in checkup.cluster.exec_hosts:
        if (told := checkup.reported(host, report.PROLOG)) not in (None, failed_starts.NONE):
            for each in str(told).split(" | "):
                yield Finding(each, RESET if "was not released" in each else cure, (host,))


def troubles(checkup: Checkup) -> Iterator[Finding]:
    for probe in (each for each in checkup.config.probes.values() if isinstance(each, Inventory)):
        for host in checkup.cluster.exec_hosts:
            trouble = checkup.reported(host, f"{probe.name}_trouble")
            if trouble and checkup.reported(host, f"{probe.name}_troubles") != "0":
                cures = (cure for words, cure in CURES.items() if words in trouble)
                yield Finding(trouble, next(cures, probe.cure), (host,))


def fences(checkup: Checkup) -> Iterator[Finding]:
    if checkup.config.fenced() and Starter(checkup.scene).wanted(checkup.config):
        problem = "the tasks of parallel jobs cannot start: only the service can fence them"
        layout = Layout(checkup.cluster)
        for host in checkup.cluster.exec_hosts:
            if checkup.reported(host, report.FENCE) == "false" and layout.pes_with_tasks({host}):
                yield Finding(problem, START_SERVICE, (host,))


def delegation(checkup: Checkup) -> Iterator[Finding]:
    for host in checkup.cluster.exec_hosts if checkup.config.fenced() else ():
        if (unit := checkup.reported(host, report.DELEGATE)) in (None, report.DELEGATED):
            continue
        problem = (
            f"execd runs in {unit}, which does not show Delegate=yes. Under cgroup v1, "
            "systemd can then take jobs out of their fences when it reloads, as in an upgrade"
        )
        cure = "start execd from a service that has Delegate=yes"
        if str(unit).endswith(".service"):
            cure = f"add Delegate=yes under [Service] with systemctl edit {unit}, and restart execd"
        yield Finding(problem, f"{cure}, at a time when no job runs there", (host,))


def inventories(checkup: Checkup) -> Iterator[Finding]:
    for probe in (each for each in checkup.config.inventories() if not each.is_optional):
        totals = {checkup.reported(host, f"{probe.name}_total") for host in checkup.up}
        if totals - {None} == {"0"}:
            yield Finding(f"{probe.name} finds nothing on any host", "correct its options")
