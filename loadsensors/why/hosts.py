"""What keeps a job from hosts, by what their sensors have reported to qmaster."""

import time
from collections.abc import Collection, Iterator, Mapping

from loadsensors.gridengine import stamps
from loadsensors.gridengine.hosts import is_among
from loadsensors.gridengine.qhost import HostValues
from loadsensors.sampler.report import ALARM, FAILING, PROLOG, REASON
from loadsensors.text import ranges
from loadsensors.text.units import format_duration

#: The values that `for_job` goes by.
NAMES = (ALARM, FAILING, PROLOG, REASON)
MOST_SHOWN = 10
#: Stamps are renewed every 21 s; the rest allows for clocks that differ.
STALE_STAMP = 120


def for_job(number: int, probes: Collection[str], hosts: Mapping[str, HostValues]) -> list[str]:
    """`probes` are those whose values the job asks for."""
    alike: dict[str, list[str]] = {}
    for name, host in hosts.items():
        for said in _on_host(number, probes, host):
            alike.setdefault(said, []).append(name)
    lines = [f"On {ranges.fold(names)}: {said}" for said, names in alike.items()]
    more = len(lines) - MOST_SHOWN
    return lines[:MOST_SHOWN] + [f"`loadsensors doctor` has {more} more."] * (more > 0)


def of_pusher(
    probe: str, stamp_text: str | None, reporting: Collection[str] = ()
) -> tuple[str, str | None] | None:
    """What is wrong with the push of a global probe, and on which host if one is known.

    The hosts in `reporting` have an execd, which reports their failures anyway.
    """
    stamp = stamps.parse(stamp_text)
    if not stamp or (age := time.time() - stamp.time) > STALE_STAMP:
        since = f" for {format_duration(age)}" if stamp else ""
        return f"nothing has pushed {probe}{since}", None
    if (stamp.is_failing or stamp.reason) and not is_among(stamp.host, reporting):
        outcome = ", so its consumables are at 0" * stamp.is_failing
        return f"{probe} is failing{outcome}: {stamp.reason or 'see its log'}", stamp.host
    return None


def _on_host(number: int, probes: Collection[str], host: HostValues) -> Iterator[str]:
    values = host.values
    # The count decides, since qmaster may keep a reason that arrived during an outage.
    reason = values.get(REASON, "") if values.get(FAILING) != "0" else ""
    if not host.up:
        yield "sge_execd does not report."
        return
    if host.is_in_alarm and values.get(ALARM) != "0":
        yield f"closed by an alarm: {values.get(REASON, 'loadsensors does not report')}"
    elif host.states and not host.takes_jobs:
        yield f"no queue takes jobs; qstat -f shows {', '.join(sorted(set(host.states)))}."
    else:
        yield from (each for each in reason.split(" | ") if each.partition(":")[0] in probes)
    notes = values.get(PROLOG, "").split(" | ")
    yield from (each for each in notes if each.startswith(f"job {number} "))
