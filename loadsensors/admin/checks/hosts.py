"""The hosts' names, and what they report."""

from collections.abc import Iterator

from loadsensors.admin.checks.patient import START_SERVICE, Finding, Patient
from loadsensors.admin.steps.starter import Starter
from loadsensors.claims import Inventory, failed_starts
from loadsensors.gridengine.hosts import HostIndex, same_host, short_name
from loadsensors.sampler import report
from loadsensors.text import suggest
from loadsensors.text.units import format_duration


def groups(patient: Patient) -> Iterator[Finding]:
    """It goes first, so that the other checks can go on."""
    for probe in patient.config.probes.values():
        for name in probe.named_hosts:
            if name.startswith("@") and patient.cluster.pass_over_if_missing(name):
                problem = f"probes.{probe.name} names {name}, and there is no such host group"
                yield Finding(problem, "correct the name; qconf -shgrpl lists them")


def names(patient: Patient) -> Iterator[Finding]:
    cluster, here = patient.cluster, patient.config.site.host
    known = [*cluster.exec_hosts, *cluster.admin_hosts]
    index = HostIndex(known)
    for probe in patient.config.probes.values():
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


def reports(patient: Patient) -> Iterator[Finding]:
    for host in patient.cluster.exec_hosts:
        if host not in patient.up:
            yield Finding("its execd does not report", "start sge_execd there", (host,))
        elif patient.reported(host, report.FAILING) is None:
            cure = (
                "run `loadsensors report` there. The install must be at the same path, and "
                "the lines must start with a name that qmaster knows for the host"
            )
            closed = "closed to new jobs, with " * patient.is_closed(host)
            yield Finding(f"{closed}no values from loadsensors", cure, (host,))
        elif any(patient.reported(host, name) != "0" for name in (report.FAILING, report.ALARM)):
            # The counts decide, since qmaster may keep a reason that arrived during an outage.
            reason = patient.reported(host, report.REASON)
            cure = "run `loadsensors probe NAME` there"
            closed = "closed to new jobs, and " * patient.is_closed(host)
            yield Finding(f"{closed}failing: {reason}", cure, (host,))


def prologs(patient: Patient) -> Iterator[Finding]:
    minutes = format_duration(failed_starts.LIFETIME)
    cure = f"fix that; this goes once the job starts there, or {minutes} after its last try"
    for host in patient.cluster.exec_hosts:
        if (told := patient.reported(host, report.PROLOG)) not in (None, failed_starts.NONE):
            yield from (Finding(each, cure, (host,)) for each in str(told).split(" | "))


def troubles(patient: Patient) -> Iterator[Finding]:
    for probe in (each for each in patient.config.probes.values() if isinstance(each, Inventory)):
        for host in patient.cluster.exec_hosts:
            trouble = patient.reported(host, f"{probe.name}_trouble")
            if trouble and patient.reported(host, f"{probe.name}_troubles") != "0":
                yield Finding(trouble, probe.cure, (host,))


def fences(patient: Patient) -> Iterator[Finding]:
    if patient.config.fenced() and Starter(patient.scene).wanted(patient.config):
        problem = "the tasks of parallel jobs cannot start: only the service can fence them"
        for host in patient.cluster.exec_hosts:
            if patient.reported(host, report.FENCE) == "false":
                yield Finding(problem, START_SERVICE, (host,))


def inventories(patient: Patient) -> Iterator[Finding]:
    for probe in (each for each in patient.config.inventories() if not each.is_optional):
        totals = {patient.reported(host, f"{probe.name}_total") for host in patient.up}
        if totals - {None} == {"0"}:
            yield Finding(f"{probe.name} finds nothing on any host", "correct its options")
