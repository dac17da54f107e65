"""A waiting job, and all that competes with it. `survey` fills this in, and the rules read it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from loadsensors.gridengine.consumables import Demand, Layout, Stock
from loadsensors.gridengine.verdicts import Verdict

#: Slots count here like a consumable that every job asks for.
SLOTS = "slots"


@dataclass(frozen=True)
class Job:
    number: int
    owner: str
    demand: Demand
    h_rt: float = math.inf
    #: It has `-R y`.
    reserves: bool = False
    #: Where it may run.
    hosts: Sequence[str] = ()
    #: How many of its tasks wait.
    tasks: int = 1

    def __str__(self) -> str:
        return f"job {self.number} ({self.owner})"


@dataclass(frozen=True)
class Running:
    job: Job
    started: float
    layout: Layout
    #: It uses what an advance reservation holds.
    is_in_reservation: bool = False


@dataclass(frozen=True)
class AdvanceReservation:
    number: int
    owner: str
    start: float
    end: float
    demand: Demand
    layout: Layout

    def __str__(self) -> str:
        return f"advance reservation {self.number} ({self.owner})"


@dataclass(frozen=True)
class Scheduler:
    #: `max_reservation` is above 0. None where this host may not read that.
    makes_reservations: bool | None = None
    #: How long it expects a job without an h_rt to run.
    default_duration: float = math.inf
    reserves_behind_endless_jobs: bool = True


@dataclass(frozen=True)
class Scene:
    now: float
    job: Job
    stock: Stock
    running: Sequence[Running] = ()
    #: The waiting jobs that the scheduler looks at earlier, in its order.
    in_front: Sequence[Job] = ()
    advance_reservations: Sequence[AdvanceReservation] = ()
    scheduler: Scheduler = field(default_factory=Scheduler)
    verdict: Verdict = field(default_factory=Verdict)
