"""What the cell server and its clients say to each other. Times are Unix seconds."""

import math
from enum import Enum
from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

DEFAULT_SECONDS = 3600.0
DEFAULT_TOKEN_SECONDS = 90 * 86400.0
#: A lease for a job, only until the server sees that. From then on it lasts as long as the job.
TIME_TO_SUBMIT = 300.0
MOST_SECONDS = 366 * 86400

Seconds = Annotated[float, Meta(gt=0, le=MOST_SECONDS)]
Moment = Annotated[float, Meta(ge=0, le=1e11)]
Text = Annotated[str, Meta(max_length=500)]


class Ask(Struct, kw_only=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Which cells: one of `count`, `ids` and `set`."""

    count: int | None = None
    #: Each may be a range.
    ids: tuple[str, ...] | None = None
    set: str | None = None
    where: dict[str, str] = {}
    #: Only neighbours, also in a pool that does not insist on it.
    contiguous: bool = False


class Reserve(Ask, kw_only=True, frozen=True):
    #: By default an hour, or the pool's `limits.term` if that is shorter.
    seconds: Seconds | None = None
    note: Text = ""
    #: How long to stand in line if the cells are busy.
    wait: Annotated[float, Meta(ge=0, le=MOST_SECONDS)] = 0.0
    #: It makes a booking, which begins then.
    start: Moment | None = None
    #: The lease will last as long as a job that has yet to be submitted.
    for_job: bool = False
    #: That job's `h_rt`.
    job_seconds: Seconds | None = None
    #: The lease stays its owner's, and jobs take turns on it.
    keep: bool = False


class Arrival(Struct, frozen=True):
    """A job that is being submitted."""

    number: int
    owner: Text
    #: Some cells, or a lease by its id.
    ask: Ask | Text
    #: Its `h_rt`.
    seconds: float | None = None
    tasks: int = 1
    #: From `qsub -q`.
    queues: tuple[str, ...] = ()


class ReserveFor(Struct, frozen=True):
    """The JSV's request for a job that is being submitted."""

    owner: Text
    ask: Ask
    #: Its `h_rt`.
    seconds: float | None = None
    #: From `qsub -q`.
    queues: tuple[str, ...] = ()


class Transfer(Struct, forbid_unknown_fields=True):
    user: Text


class NewToken(Struct, omit_defaults=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,59}\Z")]
    seconds: Seconds = DEFAULT_TOKEN_SECONDS


class Token(Struct, omit_defaults=True):
    owner: str
    name: str
    created: float
    expires: float
    #: Only in the answer that makes it.
    token: str | None = None


class Me(Struct):
    user: str
    is_manager: bool
    #: Those that the user may use.
    pools: list[str] = []


class Renew(Struct, omit_defaults=True, forbid_unknown_fields=True):
    seconds: Seconds | None = None


class Drain(Struct, omit_defaults=True, forbid_unknown_fields=True):
    ids: tuple[str, ...]
    reason: Text = ""


class Attempt(Struct, frozen=True):
    """One start of a job. A requeued job's late epilog must not end its next start's lease."""

    host: Text
    shepherd: Text
    folder: Text
    #: The extra group id of its processes, or 0.
    group: int


class Ending(Struct, frozen=True):
    attempt: Attempt
    #: None if the job did not get to run.
    exit_status: int | None
    #: What the prolog gave it, for a server that has lost its ledger since. Cells are by pool.
    lease: Text = ""
    cells: dict[str, tuple[str, ...]] = {}


class Survivors(Struct, frozen=True):
    attempt: Attempt
    count: int


class JobRun(Struct, frozen=True):
    """How a running job holds its lease."""

    attempt: Attempt
    at: float
    #: What the scheduler has booked: of the pool's count, and of single cells' consumables.
    count: int = 0
    cells: tuple[str, ...] = ()
    #: The lease was there before the job.
    reserved: bool = False
    #: The job is gone without its epilog, and its processes may not be.
    lost: bool = False
    #: When its `h_rt` is over.
    until: float | None = None
    #: The lease goes back to its owner when the job ends.
    borrowed: bool = False
    project: str | None = None
    queue: str | None = None


class Lease(Struct, kw_only=True, frozen=True):
    id: str
    pool: str
    cells: tuple[str, ...]
    owner: str
    note: str = ""
    since: float
    #: None if it ends with its job.
    expires: float | None
    #: What a renewal adds, unless it says otherwise.
    seconds: float = DEFAULT_SECONDS
    #: `booked` has yet to begin, at `since`. Two others are while the site's commands run.
    state: Literal["booked", "acquiring", "held", "releasing"] = "held"
    #: Grid Engine's JOB.TASK.
    job: str | None = None
    #: Use `run`. The API and the ledger have the field under this name.
    booking: JobRun | None = None
    for_job: bool = False
    #: Who handed it over. It counts against that user's limit too, until its owner uses it.
    given_by: str | None = None
    #: It stays its owner's, and the jobs that name it take turns on it.
    keep: bool = False
    #: It is a booking, or began as one.
    was_booked: bool = False
    #: It was released while a job had borrowed it, and ends with that job. Such as "released".
    ending: str | None = None
    #: The history has its time up to then, since a job has borrowed it.
    recorded: float | None = None
    #: What the site's `acquire` printed. That may be a password, so `public` leaves it out.
    acquired: str = ""

    @property
    def is_lent(self) -> bool:
        return bool(self.run and self.run.borrowed)

    @property
    def public(self) -> "Lease":
        return replace(self, acquired="") if self.acquired else self

    @property
    def run(self) -> JobRun | None:
        return self.booking

    @property
    def counts_for(self) -> set[str]:
        """The users against whose `limits.cells` it counts."""
        return set() if self.state == "releasing" else {self.owner, self.given_by or self.owner}

    @property
    def latest_end(self) -> float:
        if self.run and self.run.borrowed:
            return max(self.run.until or math.inf, self.expires or 0)
        if self.run and self.run.until:
            return self.run.until
        return math.inf if self.for_job or self.expires is None else self.expires


class Code(str, Enum):
    """Why a pool has a problem, or a cell is drained. Programs use these, not the words."""

    ADMINISTRATOR = "administrator"
    RELEASE_FAILED = "release_failed"
    JOB_VANISHED = "job_vanished"
    LEDGER_LOST = "ledger_lost"
    LEDGER_UNUSABLE = "ledger_unusable"
    UNRECORDED_JOBS = "unrecorded_jobs"
    STATUS_FAILED = "status_failed"
    OFFERS_FAILED = "offers_failed"
    BOOKING_LATE = "booking_late"
    RESERVATION_UNMET = "reservation_unmet"
    MIRROR_FAILED = "mirror_failed"


CellState = Literal["free", "leased", "resetting", "drained", "busy", "broken", "unknown"]


class Cell(Struct, kw_only=True, omit_defaults=True):
    id: str
    state: CellState
    attributes: dict[str, str] = {}
    lease: str | None = None
    owner: str | None = None
    job: str | None = None
    since: float | None = None
    note: str | None = None
    #: Why it is out of service, or will be after its lease.
    reason: str | None = None
    #: Of a drain: one of `Code`. A newer server may have more.
    code: str | None = None
    after_lease: Literal["drained", "broken"] | None = None
    #: Of a free cell: the user in line for whom it is kept.
    kept_for: str | None = None

    @property
    def shown_state(self) -> str:
        """It tells more than `state`, whose values programs rely on."""
        if self.state == "leased" and self.after_lease:
            return "draining" if self.after_lease == "drained" else "faulty"
        return "kept" if self.kept_for else self.state


class Waiting(Struct, kw_only=True):
    owner: str
    wants: str
    since: float
    job: str | None = None
    #: From 1, among those who want any of the same cells.
    place: int = 1
    #: The lease or the booking on which a job waits for its turn.
    lease: str | None = None
    #: Of an outside user's wait.
    id: str | None = None
    #: What is in its way. Far back in a long line, that is not worked out.
    reason: str | None = None


class LimitsView(Struct):
    cells: int | None = None
    term: float | None = None
    ahead: float | None = None


class PoolView(Struct, kw_only=True):
    name: str
    #: Differs after every change.
    version: int
    total: int
    free: int
    #: How many of the free cells are kept for those in line. It comes with `cells`.
    kept: int = 0
    #: How many `bookings` there are.
    booked: int = 0
    #: It is the server's `default_pool`.
    is_default: bool = False
    #: Who may use it, if not everyone.
    users: tuple[str, ...] | None = None
    limits: LimitsView = field(default_factory=LimitsView)
    #: It has `hosts`, so Grid Engine's jobs can use it.
    has_jobs: bool = False
    #: Grid Engine has been told what its jobs may have.
    in_force: bool = False
    #: A resource quota set limits it, or may.
    has_quota: bool = False
    #: The first of `problems`.
    problem: str | None = None
    #: By `Code`.
    problems: dict[str, str] = {}
    #: Leases of jobs that vanished. Their hosts are asked whether anything of them is left.
    lost: list[Lease] = []
    cells: list[Cell] = []
    leases: list[Lease] = []
    waiting: list[Waiting] = []
    #: Those that have yet to begin, and advance reservations.
    bookings: list[Lease] = []


class Use(Struct):
    """One cell's time in one lease."""

    pool: str
    cell: str
    owner: str
    job: str | None
    lease: str
    note: str
    since: float
    until: float | None
    outcome: str


class Utilisation(Struct):
    owner: str
    leases: int
    cell_seconds: float
    #: Of all the pool's cells, over the whole period.
    share: float


class History(Struct):
    uses: list[Use]
    users: list[Utilisation]
    #: Older uses were left out. They count in `users` all the same.
    truncated: bool


class Problem(Struct):
    """The body of every answer that is no success."""

    error: str
