"""What a licence manager's author needs. The names in `__all__` are public."""

import re
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Annotated, ClassVar

from loadsensors.claims import Busy, Claimer, Grant, Job, Needs, Refused, Submission
from loadsensors.claims.counting import Counts
from loadsensors.errors import Error, GridEngineError, ProbeError
from loadsensors.gridengine import client, cluster, qstat
from loadsensors.gridengine.pending import PendingJobs
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.licences import accounts, explanation, shared_query
from loadsensors.licences.matching import Jobs, Tally
from loadsensors.licences.status import Checkout, Status, Supply, cut_short
from loadsensors.options import Count, Doc, Duration, OptionError
from loadsensors.probes.running import RunsProgram
from loadsensors.readings import Complex, Fault, Per, Reading, counted_complexes
from loadsensors.runtime import collector
from loadsensors.text import as_plain_text, excerpt
from loadsensors.text.units import MIB
from loadsensors.usage import tally as usage_tally
from loadsensors.usage.options import Recorded
from loadsensors.usage.recorder import Recorder
from loadsensors.usage.store import Shelf

__all__ = ["Checkout", "Licences", "Status", "Supply", "cut_short"]

#: Grid Engine has no word for "unlimited" in a consumable.
UNCOUNTED = 1_000_000
MOST_OUTPUT = 64 * MIB
MARK = "LOADSENSORS_LICENCES"
#: With a query that times out, it must fit in the minute that the prolog has.
MOST_PATIENCE = 25


@dataclass(kw_only=True)
class Feature:
    shorthand: ClassVar[str] = "feature"
    list_shorthand: ClassVar[str] = "any_of"

    feature: Annotated[str, Doc("Its name on the licence server.")] = ""
    any_of: Annotated[
        tuple[str, ...], Doc("In place of `feature`: several, of which a job needs any one.")
    ] = ()
    vendor: Annotated[str | None, Doc("Count only this vendor's. Default: sum them all.")] = None
    keep: Annotated[Count, Doc("Seats that jobs must leave free.")] = 0
    capacity: Annotated[Count | None, Doc("The most seats that jobs may hold.")] = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.any_of or (self.feature,)


class Licences(RunsProgram, Recorded, Claimer, interval="15s", timeout="30s", scope="global"):
    """A subclass only parses. Push, matching, the last check and the explanation are here."""

    features: Annotated[
        dict[str, Feature], Doc("`complex: FEATURE`, or `{feature, vendor, keep, capacity}`.")
    ] = field(default_factory=dict)
    per: Annotated[Per, Doc("What a request counts for: each slot, the job, or each host.")] = "job"
    recheck: Annotated[bool, Doc("Have the prolog ask again just before a job starts.")] = True
    recheck_for: Annotated[
        Duration, Doc("How long the prolog goes on asking before it requeues the job.")
    ] = 20.0

    def __post_init__(self) -> None:
        self._status: Status | None = None
        self._counted_at = 0.0
        #: The last that qstat told. While it fails, these still explain their seats.
        self._jobs = Jobs((), 0)
        self._capacities: dict[str, int] = {}
        #: Of the last sample, by complex.
        self._tallies: dict[str, Tally] = {}
        self._knows_jobs = False
        self._schedulers_counts: dict[str, float] = {}
        self._counts = Counts(PendingJobs(self.timeout / 5), self.push, is_checked=self.recheck)

    @abstractmethod
    def parse(self, printed: str) -> Status:
        """Raise ProbeError for output that is cut short or not understood."""

    def check(self) -> None:
        if self.recheck_for > MOST_PATIENCE:
            raise OptionError("recheck_for", f"must be {MOST_PATIENCE}s at most")
        mapped: dict[str, dict[str | None, str]] = {}
        for name, own in self.features.items():
            if bool(own.feature) == bool(own.any_of):
                raise OptionError("features", f"{name} needs either `feature` or `any_of`")
            for feature in own.names:
                others, vendor = mapped.setdefault(feature, {}), own.vendor and own.vendor.lower()
                if others and (not vendor or others.keys() & {vendor, None}):
                    first = others.get(vendor) or next(iter(others.values()))
                    raise OptionError("features", f"{first} and {name} would both book {feature}")
                others[vendor] = name

    def complexes(self) -> list[Complex]:
        return [
            complex
            for name, own in self.features.items()
            for complex in counted_complexes(name, self.per, own.capacity)
        ]

    def sample(self) -> Iterator[Reading | Fault]:
        self._tallies, self._knows_jobs = {}, True
        status, may_rise = self._ask_server(), True
        try:
            self._jobs = self._ask_qmaster() if self.push or self.features else self._jobs
        except GridEngineError as error:
            self._knows_jobs = False
            if self.push:
                may_rise = False
                yield Fault(f"no capacity rises until qstat answers: {error}")
            else:  # All use then counts as outside use, and the free count is reported.
                self._jobs = Jobs((), 0)
        if not self.push:
            self._schedulers_counts = self._ask_for_counts()
        for name, own in self.features.items():
            try:
                supply, faults = status.total_of(own.names, own.vendor)
                yield from self._readings(name, supply, may_rise)
                yield from map(Fault, faults)
            except ProbeError as error:
                self._capacities[name] = 0
                yield Fault(str(error))

    def between_samples(self) -> None:
        if not self.features or not self._knows_jobs or not self._recorder.take_over():
            return
        tallies = {
            name: each for name, each in self._tallies.items() if each.supply.issued != UNCOUNTED
        }
        holdings = [
            h
            for name, each in tallies.items()
            for h in accounts.holdings(name, self.per, each, self._jobs)
        ]
        with self._recorder.editing() as own:
            stocks = [accounts.stock(name, each, self._jobs) for name, each in tallies.items()]
            failing = self.features.keys() - self._tallies.keys()
            stocks += (
                usage_tally.all_out(old) for old in own.stocks.values() if old.resource in failing
            )
            own.count(stocks, time.time(), is_global=self.scope == "global")
            own.observe(holdings, time.time(), gap=self.reading_lifetime)
            # While a feature has no count, its jobs are neither seen nor gone.
            unknown = {name for name, job in own.running.items() if job.use.resource in failing}
            own.close_all_but({usage_tally.name_of(each.bare) for each in holdings} | unknown)

    @cached_property
    def _recorder(self) -> Recorder:
        shelf = Shelf(self.site.host_dir.name, self.name, is_global=self.scope == "global")
        return Recorder(shelf, self.site, self.usage_dir, self.keep_usage)

    def needs(self) -> Needs | None:
        advice = (
            f"Jobs that ask for a licence of {self.name} wait unless their host can run "
            "its command too. If it cannot, set `recheck: false`."
        )
        return Needs(jsv=True, mark=MARK, advice=advice) if self.recheck and self.features else None

    def submit(self, submission: Submission) -> None:
        for name in self.features.keys() & submission.requests.keys():
            # Grid Engine would book nothing for half a seat.
            if re.fullmatch(r"\d*\.\d*[1-9]\d*", text := submission.requests[name] or ""):
                raise Refused(f"{name}={excerpt(text, 40)} is not a whole number of seats")
            submission.variables[MARK] = "1"

    def claim(self, job: Job) -> Grant | None:
        """It only looks: nothing can hold a seat for a job."""
        if self.features.keys().isdisjoint(job.requests):
            return None
        # A requeue leaves states such as Rr, which workflow tools take for a lost job.
        deadline = time.monotonic() + self.recheck_for
        while True:
            try:
                why = shared_query.verdict(self.name, self.site.host_dir, job.key, self.verdicts)
                if not why:
                    return Grant()
                raise Busy(f"{self.name}: {why}")
            except Error:
                if time.monotonic() + shared_query.GAP > deadline:
                    raise

    def verdicts(self) -> dict[str, str]:
        """For each running job that asked for a feature: why it has no seat, or nothing."""
        status, jobs, verdicts = self._ask_server(), self._ask_qmaster(), dict[str, str]()
        for name, own in self.features.items():
            try:
                supply, _ = status.total_of(own.names, own.vendor)
                tally = self._tally(jobs, name, supply)
                denied = set() if supply.uncounted else set(tally.without_seats(own.keep))
                reason = f"{tally.outside} of {supply.issued} seats of {name} are used outside"
            except ProbeError as error:
                tally = self._tally(jobs, name, Supply())
                denied, reason = set(tally.booked), str(error)
            for job in tally.booked:
                verdicts[job.key] = verdicts.get(job.key) or (reason if job in denied else "")
        return verdicts

    def explain(self) -> Iterator[str]:
        if not self._status:
            yield from super().explain()
            return
        yield from self._status.troubles
        if not self.features:
            yield from explanation.as_config(self._status)
            return
        try:
            jobs = self._jobs if self.push else self._ask_qmaster()
        except GridEngineError as error:
            jobs = self._jobs
            yield f"jobs are unknown, so all use shows as outside: {error}"
        for name, own in self.features.items():
            try:
                supply, faults = self._status.total_of(own.names, own.vendor)
            except ProbeError as error:
                yield f"{name}: {error}"
                continue
            first, *rest = explanation.of_tally(self._tally(jobs, name, supply), jobs)
            features = " or ".join(own.names)
            yield f"{name} ({features}): {'uncounted' if supply.uncounted else first}"
            yield from (*rest, *(f"  {fault}" for fault in faults))

    def _ask_server(self) -> Status:
        self._status, self._counted_at = None, time.time()
        done = self.run_program(MOST_OUTPUT)
        try:
            with collector.paused():
                status = self.parse(as_plain_text(done.stdout))
        except ProbeError:
            if not done.stdout.strip():
                done.checked()
            raise
        # One server of several that is down shows in the exit status, and spoils no other's counts.
        if done.status < 0 or not status.troubles:
            done.checked()
        self._status = status
        return status

    def _ask_qmaster(self) -> Jobs:
        left = max(self._counted_at + self.timeout - time.time(), 0) * 0.8
        return Jobs(qstat.running(left), self._counted_at)

    def _ask_for_counts(self) -> dict[str, float]:
        """Seats expire, and `complex_values` then has too many. Only an admin host may see it."""
        place = GLOBAL if self.scope == "global" else self.site.host
        with suppress(GridEngineError, ValueError):
            shown = client.call("qconf", "-se", place, timeout=self.timeout / 10)
            values = cluster.parse_hosts(shown, [place])[place].complex_values
            return {name: float(values[name]) for name in self.features.keys() & values.keys()}
        return {}

    def _readings(self, name: str, supply: Supply, may_rise: bool) -> Iterator[Reading]:
        if supply.uncounted:
            supply = Supply(issued=UNCOUNTED)
        keep = self.features[name].keep
        others = self._jobs.booked(self._siblings(name, supply), self.per)
        self._tallies[name] = self._tally(self._jobs, name, supply)
        capacity = self._tallies[name].capacity(keep + sum(others.values()))
        if not may_rise:
            capacity = min(capacity, self._capacities.get(name, capacity))
        self._capacities[name] = capacity
        reading = Reading(name, max(supply.free - keep, 0), capacity=capacity, total=supply.issued)
        most = self.features[name].capacity
        counted = None if self.push else self._schedulers_counts.get(name, inf)
        yield self._counts.told(reading, counted=counted, most=inf if most is None else most)
        yield Reading(f"{name}_free", supply.free)
        yield Reading(f"{name}_total", supply.issued)

    def _tally(self, jobs: Jobs, name: str, supply: Supply) -> Tally:
        return jobs.tally([name, *self._siblings(name, supply)], self.per, supply)

    def _siblings(self, name: str, supply: Supply) -> list[str]:
        """The other complexes whose jobs draw on the same seats."""
        served = self._status.features if self._status and supply.group else {}
        return [
            other
            for other, own in (self.features.items() if served else ())
            if other != name
            and any(
                each.group == supply.group
                for feature in own.names
                for each in served.get(feature, ())
            )
        ]
