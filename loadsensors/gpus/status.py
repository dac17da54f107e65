"""Who has which GPU, as a host tells it to people, to qmaster and to Prometheus."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from loadsensors.claims.items import Holder, State, Verdict
from loadsensors.gpus import holdings, sharing
from loadsensors.gpus.items import device_of, is_share
from loadsensors.text import excerpt, plural
from loadsensors.text.units import format_duration


class GpuRow(Struct, kw_only=True):
    """A GPU or a MIG instance. One that is shared has a row for each job."""

    gpu: str
    uuid: str | None
    model: str | None
    state: str
    job: str | None = None
    owner: str | None = None
    #: In percent, of the whole GPU.
    utilisation: int | None = None
    memory_used: int | None = None
    memory_total: int | None = None
    #: Its job has left it idle for `idle_after`.
    idle: bool = False
    reason: str = ""
    #: Its job takes more than its share of the memory.
    over_share: bool = False


class Status(Struct):
    rows: list[GpuRow]
    #: The ids of the orders that it has carried out.
    obeyed: list[str] = []
    #: It has put usage in its folder of the store.
    has_usage: bool = False


def rows(
    verdicts: Sequence[Verdict], holders: Mapping[str, Holder], shares: int
) -> Iterator[GpuRow]:
    for verdict in (each for each in verdicts if not is_share(each.item)):
        device = device_of(verdict.item)
        sharers = sharing.sharers(verdict.item, holders)
        jobs = Counter((each.job, each.owner) for each in sharers)
        greedy = holdings.over_share(device, sharers, shares) if sharers else {}
        holder = verdict.holder
        for job, owner in jobs or [(holder.job, holder.owner) if holder else (None, None)]:
            held = plural(jobs[job, owner], "share") if job and owner and jobs else ""
            yield GpuRow(
                gpu=device.index,
                uuid=device.uuid,
                model=device.profile or device.model,
                state=verdict.state.value,
                job=job,
                owner=owner,
                utilisation=device.utilisation,
                memory_used=device.used,
                memory_total=device.memory,
                idle=verdict.is_idle,
                reason=excerpt("; ".join(filter(None, [held, verdict.reason])), 200),
                over_share=job in greedy,
            )


def as_idle(verdict: Verdict, seconds: float, holders: Mapping[str, Holder]) -> Verdict:
    if verdict.state not in (State.ASSIGNED, State.SHARED) or verdict.trouble:
        return verdict
    jobs = sorted({f"job {h.job} ({h.owner})" for h in sharing.sharers(verdict.item, holders)})
    reason = " ".join([f"idle for over {format_duration(seconds)}", *["under"] * bool(jobs), *jobs])
    return replace(verdict, reason=reason, trouble=True, is_idle=True)
