"""What a job asked for, as qmaster has it. The spool does not say, and the environment may lie."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from xml.etree.ElementTree import Element

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import client, xml
from loadsensors.gridengine.forks import LONGEST_LAG
from loadsensors.gridengine.hosts import same_host
from loadsensors.gridengine.objects import unexpected
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.runtime import collector

#: CE_consumable: the complex's `consumable` column.
PER_SLOT, PER_JOB, PER_HOST = "1", "2", "3"
#: JRS_scope: whom `qsub -scope` made a request for.
WHOLE_JOB, MASTER, SLAVES = "0", "1", "2"
MOST_LISTED = 500
ROUNDING = 0.05
_READ = xml.any_of(
    "JB_job_number",
    "JB_owner",
    "JB_submission_time",
    "JB_execution_time",
    "JB_hard_resource_list",
    "JRS_scope",
    "JRS_hard_resource_list",
    "JB_soft_resource_list",
    "JRS_soft_resource_list",
    "JB_hard_queue_list",
    "JRS_hard_queue_list",
    "JB_ar",
    "JB_reserve",
    "JB_ja_task_concurrency",
    "JB_project",
    "JB_pe",
    "JB_context",
    "JB_env_list",
    "JAT_task_number",
    "JAT_granted_resources_list",
    "JAT_granted_destin_identifier_list",
)


@dataclass(frozen=True)
class Request:
    text: str
    amount: float
    counted: str
    scope: str = WHOLE_JOB

    @property
    def is_consumable(self) -> bool:
        return self.counted != "0"

    def on_host(self, slots: int, is_master: bool) -> float:
        """How many Grid Engine books on one of the job's hosts."""
        tasks = {MASTER: int(is_master), SLAVES: slots - is_master}.get(self.scope, slots)
        times = {PER_JOB: int(is_master), PER_HOST: 1}.get(self.counted, tasks)
        return self.amount * min(times, tasks)


@dataclass(frozen=True)
class Share:
    """What the scheduler has booked of one consumable."""

    amount: int
    #: Of an RSMAP: which ones.
    ids: tuple[str, ...] = ()
    #: False for a part of one. Four slots of 0.25 make a whole one, and so do three of 0.33.
    is_whole: bool = True

    @classmethod
    def of(cls, booked: float, ids: tuple[str, ...] = ()) -> "Share":
        amount = round(booked)
        return cls(amount, ids, abs(booked - amount) <= ROUNDING * bool(amount))


@dataclass
class Task:
    """Where a task runs. Son of Grid Engine does not say."""

    slots: list[tuple[str, int]] = field(default_factory=list)
    #: By consumable, and by host or `global`.
    shares: dict[tuple[str, str], Share] = field(default_factory=dict)


@dataclass(frozen=True)
class JobDetails:
    number: int
    owner: str
    #: By name. A name may stand once for the master task, and once for the others.
    scoped_requests: list[tuple[str, Request]]
    context: dict[str, str]
    submitted: float
    #: From `qsub -a`.
    not_before: float
    #: The variables that our JSV gave it.
    marks: dict[str, str]
    tasks: dict[int, Task]
    #: Its fork lists what each running task was granted.
    tells_shares: bool
    #: The advance reservation that it runs in, or 0.
    reservation: int = 0
    #: From `qsub -R y`.
    reserves: bool = False
    #: From `qsub -q`, for all of its tasks.
    queues: tuple[str, ...] = ()
    project: str = ""
    #: From `qsub -pe`. It may be a pattern.
    pe: str = ""

    #: From `qsub -tc`, or 0.
    most_tasks: int = 0
    #: From `qsub -soft`.
    soft_requests: dict[str, Request] = field(default_factory=dict)

    @property
    def longest_run(self) -> float:
        return self.requests["h_rt"].amount if "h_rt" in self.requests else math.inf

    @cached_property
    def requests(self) -> dict[str, Request]:
        """Of each name the largest."""
        return dict(sorted(self.scoped_requests, key=lambda each: each[1].amount))

    @property
    def request_texts(self) -> dict[str, str]:
        return {name: request.text for name, request in self.requests.items()}

    def requests_on(self, job: ActiveJob) -> dict[str, Request]:
        """Those that hold for its tasks on the host where `job` is."""
        scopes = {WHOLE_JOB, SLAVES if job.is_parallel_task else MASTER}
        scopes |= {SLAVES} if self.slots_on(job.task, job.host) > 1 else set()
        own = (each for each in self.scoped_requests if each[1].scope in scopes)
        return dict(sorted(own, key=lambda each: each[1].amount))

    def share(self, name: str, job: ActiveJob) -> Share:
        """On the host where `job` is."""
        for (own, host), share in self.tasks.get(job.task, Task()).shares.items():
            if own == name and same_host(host, job.host):
                return share
        slots, is_master = (
            self.slots_on(job.task, job.host) or job.slots_here,
            not job.is_parallel_task,
        )
        asked = (request for own, request in self.scoped_requests if own == name)
        return Share.of(sum(request.on_host(slots, is_master) for request in asked))

    def slots_on(self, task: int, host: str) -> int:
        return sum(n for at, n in self.tasks.get(task, Task()).slots if same_host(at, host))


def of_jobs(numbers: Sequence[int], timeout: float = client.TIMEOUT) -> dict[int, JobDetails]:
    """A job that has ended is left out."""
    if not numbers:
        return {}
    # qmaster compares each job with each number of a list.
    listed = ",".join(map(str, numbers)) if len(numbers) <= MOST_LISTED else "*"
    found = parse(client.call("qstat", "-j", listed, "-xml", timeout=timeout))
    return {number: found[number] for number in numbers if number in found}


def of_job(number: int) -> JobDetails:
    try:
        details = of_jobs([number], timeout=20).get(number)
    except GridEngineError:
        # Open Cluster Scheduler's qstat -j crashes where it is refused. qconf says why.
        client.call("qconf", "-sql", timeout=5)
        raise
    if not details:
        raise GridEngineError(f"qmaster does not know job {number}")
    return details


def of_starting(job: str, host: str) -> JobDetails:
    """Once qstat shows that JOB.TASK has started there, and what was booked for it."""
    number, task = map(int, job.split("."))
    deadline = time.monotonic() + LONGEST_LAG
    while (details := of_job(number)).tells_shares and not details.slots_on(task, host):
        if time.monotonic() > deadline:
            raise GridEngineError(f"qmaster does not show job {job} on {host}")
        time.sleep(0.05)
    return details


@collector.paused()
def parse(text: str) -> dict[int, JobDetails]:
    """What `qstat -j ... -xml` prints."""
    if "<unknown_jobs" in text[:300]:  # Some versions go on with XML that is not well formed.
        return {}
    jobs: list[Element] = []
    for part in xml.parts(text, "detailed_job_info", _READ):
        if part.tag == "JB_job_number" or not jobs:
            jobs.append(Element("job"))
        jobs[-1].append(part)
    if "<djob_info" not in text:
        raise unexpected("a job's details", text)
    try:
        return {details.number: details for details in map(_details, jobs)}
    except ValueError as error:
        raise unexpected(f"a job's details ({error})", text) from None


def _details(job: Element) -> JobDetails:
    variables = _variables(job, "JB_env_list")
    return JobDetails(
        number=int(job.findtext("JB_job_number", "")),
        owner=job.findtext("JB_owner", ""),
        scoped_requests=list(_requests(job, "hard")),
        most_tasks=int(job.findtext("JB_ja_task_concurrency") or 0),
        soft_requests=dict(_requests(job, "soft")),
        context=dict(_variables(job, "JB_context")),
        submitted=xml.moment(job.findtext("JB_submission_time")),
        not_before=xml.moment(job.findtext("JB_execution_time")),
        marks={name: value for name, value in variables if name.startswith("LOADSENSORS_")},
        tasks=_tasks(job),
        tells_shares=job.find("JRS_hard_resource_list") is not None,
        reservation=int(job.findtext("JB_ar") or 0),
        reserves=job.findtext("JB_reserve") == "true",
        queues=tuple(_queues(job)),
        project=job.findtext("JB_project", ""),
        pe=job.findtext("JB_pe", ""),
    )


def _queues(job: Element) -> Iterator[str]:
    scope = WHOLE_JOB
    for part in job:
        if part.tag == "JRS_scope":
            scope = part.text or WHOLE_JOB
        elif part.tag.endswith("_hard_queue_list") and scope == WHOLE_JOB:
            yield from (name for (name,) in _rows(part, "QR_name"))


def _requests(job: Element, kind: str) -> Iterator[tuple[str, Request]]:
    scope = WHOLE_JOB
    for part in job:
        if part.tag == "JRS_scope":
            scope = part.text or WHOLE_JOB
        elif part.tag.endswith(f"_{kind}_resource_list"):
            rows = _rows(part, "CE_name", "CE_stringval", "CE_doubleval", "CE_consumable")
            for name, text, amount, counted in rows:
                yield name, Request(text, float(amount), counted, scope)


def _tasks(job: Element) -> dict[int, Task]:
    tasks, task = dict[int, Task](), Task()
    for part in job:
        if part.tag == "JAT_task_number":
            task = tasks[int(part.text or "")] = Task()
        elif part.tag == "JAT_granted_destin_identifier_list":
            task.slots = [(host, int(n)) for host, n in _rows(part, "JG_qhostname", "JG_slots")]
        elif part.tag == "JAT_granted_resources_list":
            for entry in part.iterfind("*[GRU_amount]"):
                place = entry.findtext("GRU_name", ""), entry.findtext("GRU_host", "")
                ids = tuple(each.text or "" for each in entry.iter("RESL_value"))
                task.shares[place] = Share.of(float(entry.findtext("GRU_amount", "")), ids)
    return tasks


def _rows(part: Element, *columns: str) -> Iterator[tuple[str, ...]]:
    """By column, because Univa puts the fields of all entries straight into their list."""
    return zip(*([cell.text or "" for cell in part.iter(each)] for each in columns), strict=True)


def _variables(job: Element, field: str) -> Iterator[tuple[str, str]]:
    for entry in job.iterfind(f"{field}/*"):
        yield entry.findtext("VA_variable", ""), entry.findtext("VA_value", "")
