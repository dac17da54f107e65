"""The list of jobs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element

from loadsensors.gridengine import client, default_options, requests, xml
from loadsensors.gridengine.objects import unexpected
from loadsensors.runtime import collector


@dataclass(frozen=True)
class Row:
    """A running task, or all the pending tasks of a job that are in one state."""

    number: int
    #: Such as `4`, `1,2` or `2-9:1`. A job that is no array has the task 1.
    tasks: str
    state: str
    owner: str
    project: str | None
    #: When it was submitted, or if it runs, when it started.
    since: float
    host: str | None
    slots: int
    override_tickets: int
    #: Only with -r, and without those that are for some of its tasks alone.
    requests: dict[str, str]
    name: str = ""
    #: Only with -pri.
    priority: int = 0
    #: What the scheduler orders by, as of its last run.
    standing: float = 0.0
    #: Only with -r: it has requests for its master task, or for the others.
    has_scopes: bool = False
    #: From `running`, where it has scopes: what is booked for the task on all its hosts.
    totals: Mapping[str, int] | None = None
    #: Only with `-g t`: it is the master task of a parallel job.
    is_master: bool = False
    #: Only from `with_deferred`: the time of its `qsub -a` has not come.
    is_deferred: bool = False
    queue: str | None = None

    @property
    def is_pending(self) -> bool:
        return self.host is None

    @property
    def can_start(self) -> bool:
        return self.is_pending and not set(self.state) & set("hEd")

    @property
    def task_count(self) -> int:
        return sum(map(len, self._ranges()))

    def covers(self, task: int) -> bool:
        return any(task in each for each in self._ranges())

    def _ranges(self) -> Iterator[range]:
        for part in self.tasks.split(","):
            first, _, rest = part.partition("-")
            last, _, step = rest.partition(":")
            yield range(int(first), int(last or first) + 1, int(step or 1))


def jobs(*options: str, states: str = "prs", timeout: float = 60) -> list[Row]:
    rows = parse(client.call("qstat", "-u", "*", "-s", states, *options, "-xml", timeout=timeout))
    if "-g" in options or default_options.of("qstat").keys().isdisjoint(default_options.SPLITTING):
        return rows
    return _joined(rows, by_host="-f" in options)


def _joined(rows: list[Row], by_host: bool) -> list[Row]:
    """One row for each running task, or for each of its hosts."""
    joined: dict[object, Row] = {}
    for place, row in enumerate(rows):
        key = place if row.is_pending else (row.number, row.tasks, by_host and row.host)
        if earlier := joined.get(key):
            row = replace(row if row.is_master else earlier, slots=earlier.slots + row.slots)
        joined[key] = row
    return list(joined.values())


def with_deferred(rows: list[Row]) -> list[Row]:
    """Their state is a plain `qw`."""
    deferred = {row.number for row in jobs(states="ha")}
    return [replace(row, is_deferred=True) if row.number in deferred else row for row in rows]


def running(timeout: float) -> list[Row]:
    """A row for each host of each task that runs or is suspended, with its requests."""
    # -ext adds the project. Without -pri, it would leave out the start time.
    rows = jobs("-f", "-ne", "-r", "-ext", "-pri", states="rs", timeout=timeout)
    details = requests.of_jobs(sorted({row.number for row in rows if row.has_scopes}), timeout)
    return [
        _with_totals(row, details[row.number]) if row.number in details else row for row in rows
    ]


def _with_totals(row: Row, details: requests.JobDetails) -> Row:
    totals = Counter[str]()
    for (name, _), share in details.tasks.get(int(row.tasks), requests.Task()).shares.items():
        totals[name] += share.amount
    return replace(row, totals=totals)


@collector.paused()
def parse(text: str) -> list[Row]:
    root = xml.parse(text, "job_info")
    if root.find("queue_info") is None:
        raise unexpected("a list of jobs", text)
    queues = {
        job: queue.findtext("name", "")
        for queue in root.iter("Queue-List")
        for job in queue.iter("job_list")
    }
    try:
        return [_row(job, queues.get(job, "")) for job in root.iter("job_list")]
    except ValueError as error:
        raise unexpected(f"a list of jobs ({error})", text) from None


def _row(job: Element, queue: str) -> Row:
    fields = {child.tag: child.text or "" for child in job}
    times = map(fields.get, ("JB_submission_time", "JAT_submission_time", "JAT_start_time"))
    return Row(
        number=int(fields.get("JB_job_number", "")),
        tasks=fields.get("tasks") or "1",
        state=fields.get("state", ""),
        owner=fields.get("JB_owner", ""),
        project=fields.get("JB_project") or None,
        since=xml.moment(next(filter(None, times), None)),
        host=(fields.get("queue_name") or queue).partition("@")[2] or None,
        queue=(fields.get("queue_name") or queue).partition("@")[0] or None,
        slots=int(fields.get("slots") or 1),
        override_tickets=int(float(fields.get("JB_override_tickets") or 0)),
        requests={each.get("name", ""): each.text or "" for each in job.iter("hard_request")},
        name=fields.get("JB_name", ""),
        is_master=fields.get("master") == "MASTER",
        priority=int(fields.get("JB_priority") or 0),
        standing=float(fields.get("JAT_prio") or 0),
        has_scopes="master_hard_request" in fields or "slave_hard_request" in fields,
    )
