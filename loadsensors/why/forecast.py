"""Which jobs and reservations are in a job's way, and by when it should start. No I/O."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from loadsensors.text import excerpt
from loadsensors.why import quotas
from loadsensors.why.scene import SLOTS, AdvanceReservation, Job, Scene
from loadsensors.why.timeline import MARGIN, Booking, Timeline

MOST_NAMED = 5
#: Each waiting task in front is placed on a host, which is slow in a large cluster.
MOST_IN_FRONT = 100
UNKNOWN = "No start time is known"


@dataclass(frozen=True)
class Forecast:
    obstacles: list[str]
    #: By when it should start, or why that is not known.
    start: str
    #: What is free now is not all that the job waits for.
    is_held_back: bool


def of(scene: Scene, quota: quotas.Findings, proviso: str = "") -> Forecast:
    """`proviso` is one more condition for the start time, such as "its cells are healthy"."""
    job, stock = scene.job, scene.stock
    plan = _with_reservations(scene)
    spread = plan.needs_several_hosts(job)
    short = stock.lacking(job.demand, job.hosts, stock.now, spread)
    lacking = stock.lacking(job.demand, job.hosts, plan.room(job, scene.now), spread)
    holds = [*quota.lines, *_reserved(scene, plan, spread)]
    if not holds and not lacking:
        holds = list(_in_grid_engines_words(scene))
    obstacles = [*holds, *_in_the_way(scene, plan, short)]
    limited = quota.applied_to(scene)
    if job.hosts and not limited.job.hosts:
        return Forecast(obstacles, f"{UNKNOWN} under that quota.", is_held_back=True)
    start = _start(limited, _with_reservations(limited) if quota.counted else plan, holds, proviso)
    return Forecast(obstacles, start, bool(holds) or SLOTS in short)


def clock(moment: float, now: float) -> str:
    is_near = abs(moment - now) < 20 * 3600
    return time.strftime("%H:%M" if is_near else "%Y-%m-%d %H:%M", time.localtime(moment))


def _with_reservations(scene: Scene) -> Timeline:
    """The scheduler's own plan when it comes to the job."""
    plan = Timeline(scene, scene.scheduler.default_duration)
    if scene.scheduler.makes_reservations is not False:
        for job in _tasks(job for job in _rivals(scene, []) if job.reserves)[:MOST_IN_FRONT]:
            if (booking := plan.earliest(job, scene.now)) and (
                scene.scheduler.reserves_behind_endless_jobs
                or not plan.is_beyond_sight(booking.start)
            ):
                plan.book(booking)
    return plan


def _rivals(scene: Scene, short: Sequence[str]) -> list[Job]:
    """The jobs in front that matter. Every job needs a slot, so slots count only if `short`."""
    names, hosts = set(scene.job.demand.names) - {SLOTS}, set(scene.job.hosts)
    shared = set(filter(scene.stock.is_shared, names))

    def competes(job: Job) -> bool:
        is_alike = SLOTS in short or job.reserves or not names.isdisjoint(job.demand.names)
        return bool(shared.intersection(job.demand.names) or (is_alike and hosts & set(job.hosts)))

    return list(filter(competes, scene.in_front))


def _tasks(jobs: Iterable[Job]) -> list[Job]:
    return [job for job in jobs for _ in range(min(job.tasks, MOST_IN_FRONT + 1))]


def _reserved(scene: Scene, plan: Timeline, spread: bool) -> list[str]:
    """The reservations that keep the job from what is free now."""
    job, stock, now = scene.job, scene.stock, scene.now
    names = set[str]()
    # It may be a parallel job that can use several hosts, though one would be enough.
    for way in {spread, job.demand.slots > 1}:
        short = stock.lacking(job.demand, job.hosts, stock.now, way)
        names |= set(stock.lacking(job.demand, job.hosts, plan.room(job, now), way)) - set(short)
    lines: dict[str, str] = {}
    for booking, shared in plan.touching(job, sorted(names)):
        if not booking.is_running and booking.start < now + plan.duration(job):
            lines.setdefault(str(booking.holder), _reservation(booking, shared, plan, scene))
    more = len(lines) - MOST_NAMED
    return [*lines.values()][:MOST_NAMED] + [f"There are {more} more reservations."] * (more > 0)


def _reservation(booking: Booking, names: list[str], plan: Timeline, scene: Scene) -> str:
    now = scene.now
    what, since = _some(names), clock(booking.start, now)
    if isinstance(booking.holder, AdvanceReservation):
        line = f"The {booking.holder} holds {what} from {since} to {clock(booking.end, now)}."
    else:
        is_sure = scene.scheduler.makes_reservations or scene.verdict.blames_a_reservation
        verb = "reserves" if is_sure else "asks to reserve"
        line = f"In front of it, {booking.holder} {verb} {what} with -R y"
        if plan.is_beyond_sight(booking.start):
            return f"{line}. Only a job with an h_rt can go first."
        line += f", from about {since}." if booking.start > now else "."
    return line + " Only a job whose h_rt ends earlier can go first." * (
        booking.start > now + MARGIN
    )


def _in_grid_engines_words(scene: Scene) -> Iterator[str]:
    """For a job in whose way we have found nothing."""
    if scene.verdict.blames_a_reservation:
        yield "The scheduler says that a reservation holds it back. Whose it is cannot be told."
    elif scene.job.hosts and (said := scene.verdict.reasons):
        yield f"Grid Engine says: {excerpt('; '.join(said), 300)}"


def _in_the_way(scene: Scene, plan: Timeline, short: list[str]) -> Iterator[str]:
    holders = [each.holder for each, _ in plan.touching(scene.job, short) if each.is_running]
    waiting = [job for job in _rivals(scene, short) if set(short) & set(job.demand.names)]
    if holders:
        yield f"Running with the {_some(short)} that it needs: {_some(holders)}."
    if waiting:
        yield f"Waiting in front of it for {_some(short)}: {_some(waiting)}."


def _start(scene: Scene, plan: Timeline, holds: list[str], proviso: str) -> str:
    job, stock, now = scene.job, scene.stock, scene.now
    if not job.hosts:
        return f"{UNKNOWN}: no host is open to it."
    if never := stock.lacking(job.demand, job.hosts, plan.capacity, spread=True):
        return f"{UNKNOWN}: it would lack {_some(never)} even if all jobs ended."
    spread = plan.needs_several_hosts(job)
    if not (lacking := stock.lacking(job.demand, job.hosts, plan.room(job, now), spread)):
        if holds:
            return f"{UNKNOWN}."
        unseen = " Some quotas show only to the job's owner." * (scene.verdict.is_suitable is None)
        return f"{UNKNOWN}: no other job is in its way.{unseen}"
    provisos = [proviso] if proviso else []
    if _can_be_overtaken(job, lacking):
        if not job.reserves:
            return f"{UNKNOWN}: smaller jobs can overtake it, since it has no -R y."
        if scene.scheduler.makes_reservations is False:
            return f"{UNKNOWN}: smaller jobs can overtake it, since max_reservation is 0."
        if scene.scheduler.makes_reservations is None:
            provisos.append("the scheduler makes reservations")
    if len(tasks := _tasks(_rivals(scene, lacking))) > MOST_IN_FRONT:
        return f"{UNKNOWN}: more than {MOST_IN_FRONT} jobs or tasks wait in front of it."
    # No job passes another here. A gap can close when a job ends early, so it is no promise.
    worst, start = Timeline(scene, math.inf), now
    for task in (*tasks, job):
        if booking := worst.earliest(task, start):
            start = booking.start
            if worst.is_beyond_sight(start):
                return f"{UNKNOWN}: {_without_h_rt(worst, task)}."
            worst.book(booking)
    by = clock(math.ceil(start / 60) * 60, now)
    conditions = " and ".join([*provisos, "nothing more urgent comes"])
    return f"It should start by {by} at the latest, if {conditions}."


def _can_be_overtaken(job: Job, lacking: list[str]) -> bool:
    """A job that ends frees its slot and its quota together with its consumable."""
    amounts = [n for name, n in job.demand.on_host(job.demand.slots, True) if name in lacking]
    consumables = [name for name in lacking if name != SLOTS and not quotas.is_quota(name)]
    return job.demand.slots > 1 or max(amounts, default=0) > 1 or len(consumables) > 1


def _without_h_rt(worst: Timeline, job: Job) -> str:
    names = worst.lacking_for_ever(job)
    endless = [
        each.holder for each, _ in worst.touching(job, names) if worst.is_beyond_sight(each.end)
    ]
    return f"{_some(endless)} {'has' if len(set(map(str, endless))) == 1 else 'have'} no h_rt"


def _some(things: Iterable[object]) -> str:
    names = list(dict.fromkeys(map(str, things)))
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + f" and {more} more" * (more > 0)
