"""A probe that hands out things of one host. A kind only lists them."""

import re
import time
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from functools import cached_property, partial
from glob import glob
from math import inf
from typing import TYPE_CHECKING, Annotated, ClassVar, TypeVar

from msgspec.structs import replace

from loadsensors.claims import adoption, choosing, failed_starts, items, orders
from loadsensors.claims.contract import LONGEST_WAIT, Claimer, Job, Needs, Stage
from loadsensors.claims.counting import Counts
from loadsensors.claims.health import Health
from loadsensors.claims.items import Holder, Item, Outage, State, Verdict
from loadsensors.claims.manifest import Manifest, ProbeEntry
from loadsensors.claims.records import ENDED, Record, Records
from loadsensors.claims.turned_away import Note, Shortage, TurnedAway
from loadsensors.errors import Error, ProbeError
from loadsensors.gridengine import packed, patterns, resource_maps
from loadsensors.gridengine.hosts import short_name
from loadsensors.gridengine.largest import LargestHosts
from loadsensors.gridengine.pending import Pending, PendingJobs
from loadsensors.gridengine.submission import Submission
from loadsensors.gridengine.wire import granted_variable, spell_reason
from loadsensors.options import Doc, Duration, OptionError
from loadsensors.probes.base import Probe
from loadsensors.readings import STRING, Complex, Fault, Per, Reading, counted_complexes
from loadsensors.runtime import files
from loadsensors.runtime.device_nodes import Node, Span, spans
from loadsensors.usage.options import Recorded

if TYPE_CHECKING:
    from loadsensors.claims.housekeeping import Housekeeping
    from loadsensors.usage.tally import Holding

T = TypeVar("T")

LOOK_EVERY = 0.2
#: What comes free within this time, as after `qmod -rj`, was not counted wrongly.
MOMENT = 5.0
#: How often to look for the items of a job that started before our prolog.
PLACE_EVERY = 5.0
_AWAY = State.OUTSIDE, State.SICK, State.DRAINED, State.UNKNOWN


class Inventory(Probe, Recorded, Claimer):
    health_file: ClassVar[str] = "device-health.json"
    cure: ClassVar[str] = (
        "see `loadsensors devices` there; end the process, or repair and resume it"
    )
    #: A cluster may well have none.
    is_optional: ClassVar[bool] = False
    same_on_all_hosts = (*Probe.same_on_all_hosts, "fence", "assign", "shares", "usage_dir")

    per: Annotated[Per, Doc("What a request counts for: each slot, the job, or each host.")] = (
        "slot"
    )
    fence: Annotated[bool, Doc("Let each job open only the devices that it was given.")] = False

    prolog_waits: Annotated[
        Duration, Doc("How long a job that finds too few free waits, before it is requeued.")
    ] = 45.0
    end_leftovers_after: Annotated[
        Duration | None, Doc("End what a finished job has left in its fence. Default: never.")
    ] = None

    _verdicts: list[Verdict] | None = None
    #: Of the jobs that this host has turned away, and that still wait.
    _notes: Sequence[Note] = ()
    #: How many items the host is known to have lost.
    _missing = 0
    _placed_at = -inf
    _holders: Mapping[str, Holder] = field(default_factory=dict, compare=False, init=False)
    _readings: Sequence[Reading | Fault] = ()
    _host_troubles: Sequence[str] = ()

    @abstractmethod
    def items(self) -> Iterable[Item]:
        """All that the host has now, the best first."""

    def pick(self, free: list[Item], count: int) -> list[Item]:
        return free[:count]

    def variables(self, given: Sequence[Item]) -> dict[str, str]:
        """More for the job's environment. A job that asked for none gets those for none."""
        return {}

    def objection(self, item: Item, job: Job) -> str | None:
        """Why the item is not what the job asked for, as in `has 16G`."""
        return None

    def dislikes(self, item: Item, job: Job) -> int:
        """How many of the job's soft requests the item does not meet."""
        return 0

    def approve(self, chosen: Sequence[Item], job: Job) -> None:
        """Raises Busy or Refused if the job could not use these together."""

    def named_in(self, environment: Mapping[str, str], items: Sequence[Item]) -> list[Item]:
        """Those that the variables of a job give it, which started before our prolog."""
        given = (environment.get(granted_variable(name), "") for name in self.consumables)
        ids, known = " ".join(given).split(), {id: i for i in items for id in (i.id, i.key or "")}
        return [known[own] for id in ids if (own := resource_maps.meaning(id, known))]

    def users_of(self, item: Item) -> list[int]:
        """The processes that use it, if the item shows them."""
        return []

    def model_of(self, item: Item) -> str | None:
        """What `usage` counts the item as. None leaves it out."""
        return ""

    def holdings(
        self, verdicts: list[Verdict], holders: Mapping[str, Holder]
    ) -> Iterator["Holding"]:
        from loadsensors.claims import housekeeping

        return housekeeping.holdings(self, verdicts, holders)

    def obey(self, order: orders.Order) -> str:
        """Runs in a child of the probe's process. Returns what was done."""
        listed = (verdict.item for verdict in self._verdicts or ())
        own = (item for item in listed if not item.parent or self.model_of(item) is not None)
        return orders.drain_or_resume(order, {i.id: i.key for i in own if i.key}, self.health)

    def all_nodes(self) -> Iterable[Node]:
        return (node for item in self.items() for node in item.nodes)

    def denied(self, given: Iterable[Item]) -> list[Span]:
        return spans(set(self.all_nodes()) - {node for item in given for node in item.nodes})

    def own(self, items: Iterable[Item]) -> list[Item]:
        return [item for item in items if item.consumable in self.consumables]

    def is_present(self) -> bool:
        """Whether the host has such things, even if they cannot be listed now."""
        return self.name in Manifest.read(self.site.host_dir).probes or any(map(glob, self.signs))

    @property
    def signs(self) -> tuple[str, ...]:
        return ()

    @property
    def _all_signs(self) -> tuple[str, ...]:
        variants = (each for _, each in self.host_variants if isinstance(each, Inventory))
        return tuple(dict.fromkeys(sign for each in (self, *variants) for sign in each.signs))

    @property
    def consumables(self) -> tuple[str, ...]:
        """The widest first."""
        return (self.name,)

    @property
    def totals(self) -> tuple[str, ...]:
        """Consumables that its JSV adds to a request, and that give nothing themselves."""
        return ()

    @property
    def has_own_keys(self) -> bool:
        """False if its items' keys contain the probe's name, and so change when it is renamed."""
        return False

    @property
    def noun(self) -> str:
        return self.name

    @cached_property
    def health(self) -> Health:
        return Health(self.site.host_state_dir / self.health_file, self.site.host_dir)

    def resume(self, key: str) -> None:
        self.health.clear(key)

    @cached_property
    def _records(self) -> Records:
        return Records(self.site.host_dir)

    @cached_property
    def housekeeping(self) -> "Housekeeping":
        from loadsensors.claims.housekeeping import Housekeeping  # A prolog has no use for it.

        return Housekeeping(self)

    @property
    def ended_folder(self) -> str:
        return f"{ENDED}-{self.name}"

    @cached_property
    def turned_away(self) -> TurnedAway:
        return TurnedAway(self.site.host_dir, self.name)

    @cached_property
    def _counts(self) -> Counts:
        return Counts(
            PendingJobs(0.6 * self.timeout, self.site.host), self.push, may_use=self._may_run_here
        )

    def _may_run_here(self, job: Pending) -> bool:
        named, host = job.details.request_texts.get("hostname", "*").lower(), self.site.host.lower()
        return "@" in named or any(patterns.matches(named, own) for own in (host, short_name(host)))

    @property
    def stage(self) -> Stage:
        return Stage.HOST

    def is_needed_for(self, job: Job) -> bool:
        """For a job that asks for none, the host's manifest is enough if it is up to date."""
        if super().is_needed_for(job):
            return True
        entry = Manifest.read(self.site.host_dir).probes.get(self.name)
        is_listed = entry is not None and (entry.denied is not None) == self.fence
        return self.is_present() and (not is_listed or any(map(job.amount, self.consumables)))

    def claim(self, job: Job) -> None:
        """What it gives goes into the job's record, where the job's other tasks find it."""
        if any(map(job.amount, self.consumables)):
            self.warm_up()  # Before the lock, or jobs that start together would take turns at it.
            self._claim_when_free(job)
        self._declare()

    def _claim_when_free(self, job: Job) -> None:
        """A requeue costs a job its place, so it waits here for items that may come free."""
        patience, is_noted = self.prolog_waits if job.may_wait else 0, False
        while True:
            try:
                self._claim_now(job)
            except Shortage as shortage:
                waited = time.monotonic() - job.came_at
                is_last = waited >= patience
                if patience and shortage.note and (is_last or (waited > MOMENT and not is_noted)):
                    self.turned_away.add(shortage.note)
                    is_noted = True
                if is_last:
                    raise
                time.sleep(LOOK_EVERY)
            else:
                self.turned_away.remove(job.spool.number)
                return

    def _claim_now(self, job: Job) -> None:
        spool, names = job.spool.job_folder.parent, self.consumables
        # This reads every job's folder, and seldom finds any. So the first look needs no lock.
        has_older = adoption.unknown_jobs(spool, names, self._records)
        with self._records.choosing(job.spool):
            if has_older and (older := adoption.unknown_jobs(spool, names, self._records)):
                adoption.adopt(older, names, self._records)
            adoption.disown(job.spool, self._records)
            record = self._records.of(job.spool)
            if not record or {*record.booked, *record.adopted}.isdisjoint(names):
                verdicts = self._after_placing(self.survey())
                booked = choosing.choose(self, verdicts, job)
                with self._records.editing(job.spool) as record:
                    self._give(job, record, booked, [verdict.item for verdict in verdicts])

    def _after_placing(self, verdicts: list[Verdict]) -> list[Verdict]:
        for record in self._unplaced():
            adoption.place(self, record, verdicts, self._records)
            verdicts = self.survey()
        return verdicts

    def _unplaced(self) -> list[Record]:
        return [record for record in self._records.adopted if record.unplaced(self.consumables)]

    def between_samples(self) -> None:
        if self._verdicts and self._unplaced() and time.monotonic() > self._placed_at + PLACE_EVERY:
            self._placed_at = time.monotonic()
            with suppress(Error, OSError):  # The items then stay in doubt, and say why.
                self._after_placing(self._verdicts)
        if self.needs() and (self._verdicts or self.is_present()):
            self.housekeeping.attend(self._verdicts, self._holders)

    def submit(self, submission: Submission) -> None:
        for name in submission.requests.keys() & set(self.consumables):
            needed = submission.amount(name) * (submission.slots if self.per == "slot" else 1)
            if needed > 1 and needed > self._largest.of(name):
                submission.warn_if_unsuitable()

    @cached_property
    def _largest(self) -> LargestHosts:
        return LargestHosts()

    def _give(
        self, job: Job, record: Record, booked: dict[str, list[Item]], present: list[Item]
    ) -> None:
        given = [item for item in present if any(item in own for own in booked.values())]
        record.add(booked, present)
        record.project = record.project or job.details().project or None
        if self.has_release:
            record.owed[self.name] = [item.id for item in given]
        for name, value in self.variables(given).items():  # Two probes may set one variable.
            values = dict.fromkeys([record.variables.get(name), value])
            record.variables[name] = ",".join(filter(None, values))
        for name in self.consumables:
            ids = [i.id for i in given if i.consumable == name or i in booked.get(name, ())]
            site_ids = name in booked and job.details().share(name, job.spool).ids
            record.variables[granted_variable(name)] = " ".join(site_ids or ids)

    def needs(self) -> Needs | None:
        return Needs(
            gives=self.consumables,
            hosts=self.hosts,
            signs=self._all_signs,
            complexes=(orders.complex_of(self.name),),
        )

    def check(self) -> None:
        if self.scope != "host":
            raise OptionError("scope", "what it hands out belongs to a host")
        if self.end_leftovers_after and not self.fence:
            raise OptionError("end_leftovers_after", "needs `fence`, to know a job's processes")
        if self.prolog_waits > LONGEST_WAIT:
            raise OptionError("prolog_waits", f"must be {LONGEST_WAIT:.0f}s at most")

    def complexes(self) -> list[Complex]:
        counted = (counted_complexes(name, self.per, has_ids=True) for name in self.consumables)
        return [
            *(complex for three in counted for complex in three),
            Complex(f"{self.name}_trouble", STRING, requestable="NO"),
            Complex(f"{self.name}_troubles", requestable="NO"),
        ]

    def undeclared(self, name: str) -> Complex | None:
        return Complex(name, STRING) if name.startswith(packed.PREFIX) else None

    def sample(self) -> Sequence[Reading | Fault]:
        host_dir, earlier, self._verdicts = self.site.host_dir, self._verdicts, None
        verdicts: list[Verdict] = []
        try:
            verdicts = self.survey()
        finally:  # A broken driver must let no job in without a fence.
            if self.needs() and (verdicts or self.is_present()):
                self._declare()
        # Offer nothing, or the scheduler would keep sending jobs to a host that cannot start them.
        failure = files.why_unwritable(host_dir) if self.needs() else None
        if self.fence:
            failure = failure or Manifest.read(host_dir).recent_fence_failure()
        if failure:
            verdicts = [items.in_doubt(each, failure) for each in verdicts]
        verdicts = self.observed(verdicts)
        self.health.save_spare()
        before, self._host_troubles = self._host_troubles, list(self.host_troubles())
        if verdicts != earlier or self._host_troubles != before:
            self._readings = list(self.readings(verdicts))
        self._verdicts = verdicts
        if not self.needs():  # Without the hooks, a job's own use looks like outside use.
            return self._readings
        self._notes = self.turned_away.current(self._counts.pending)
        is_disturbed = bool(self._missing) or any(each.state in _AWAY for each in verdicts)
        told = partial(
            self._counts.told,
            missing=self._missing,
            is_trusted=all(note.can_never_fit for note in self._notes),
            is_disturbed=is_disturbed or not self.totals,
        )
        return [
            told(each) if isinstance(each, Reading) and each.capacity is not None else each
            for each in (*self._readings, *self.housekeeping.receiver.readings())
        ]

    def warm_up(self) -> None:
        with suppress(Error, OSError):  # A slow start must let no task in without a fence.
            if self.fence and self.is_present():
                self._declare()

    def note_misfit(self) -> None:
        """A job was sent here for which too few items fit, free or not."""
        (files.make_folder(self.site.host_dir) / f"{self.name}.misfit").touch()

    def has_had_misfit(self) -> bool:
        """Within the last three minutes."""
        with suppress(OSError):
            at = (self.site.host_dir / f"{self.name}.misfit").stat().st_mtime
            return time.time() - at < failed_starts.LIFETIME
        return False

    def observed(self, verdicts: list[Verdict]) -> list[Verdict]:
        """The verdicts, with what only a series of samples shows, such as an idle GPU."""
        return verdicts

    def explain(self) -> Iterator[str]:
        return (f"{self.noun} {each.item.id} {each}" for each in self._verdicts or ())

    def survey(self) -> list[Verdict]:
        listed = list(map(self._filled_in, self.items()))
        keys, ids = {item.key for item in listed}, {(item.consumable, item.id) for item in listed}
        if len(listed) > min(len(keys), len(ids)):
            twice = Counter(item.id for item in listed).most_common(1)[0][0]
            raise ProbeError(f"two of its items have one id or key, such as {twice}")
        # After the items, so that a job that starts in between is no outside use.
        holders, outages = self._records.holders(), self.health.read()
        self._holders = holders
        gone = [
            Item(given[1], fault="it is gone", key=key, consumable=given[0], also=holder.booked_as)
            for key, holder in holders.items()
            if key not in keys and (given := holder.given_as) and given not in ids
            if given[0] in self.consumables
        ]
        for lost in gone:
            listed = [self._doubted(item, lost, holders[lost.key or ""]) for item in listed]
        for record in self._unplaced():
            listed = [self._perhaps_of(record, item) for item in listed]
        return [
            self.judge(item, _first(holders, *item.keys), _first(outages, item.key, item.parent))
            for item in (*listed, *gone)
        ]

    def _perhaps_of(self, record: Record, item: Item) -> Item:
        if not any(map(item.counts_for, record.unplaced(self.consumables))):
            return item
        whose = f"job {record.job} ({record.owner}) started before setup, and may have it"
        return replace(item, used_by=f"{whose}; it comes back when that job ends")

    def _doubted(self, item: Item, lost: Item, holder: Holder) -> Item:
        """A USB device gets a new number when it resets, and is then still its job's."""
        if item.key in holder.beside or item.consumable != lost.consumable:
            return item
        return replace(item, doubt=item.doubt or f"it may be job {holder.job}'s {lost.id}")

    def take_out_of_service(self, job: Job, reason: str) -> None:
        record = self._records.of(job.spool)
        for key in record.keys_of(self.consumables) if record else ():
            self.health.add(key, reason, drained=False)

    def judge(self, item: Item, holder: Holder | None, mark: Outage | None) -> Verdict:
        return items.judge(item, holder, mark)

    def troubles(self, verdicts: list[Verdict]) -> list[str]:
        of_items = (f"{self.noun} {v.item.id} {v}" for v in verdicts if v.trouble)
        return [*of_items, *self._host_troubles]

    def host_troubles(self) -> Iterator[str]:
        """What an administrator should look at, beside single items."""
        return filter(None, [self.health.problem, self.housekeeping.recorder.problem])

    def readings(self, verdicts: list[Verdict]) -> Iterator[Reading | Fault]:
        for name in self.consumables:
            alike = [each for each in verdicts if each.item.counts_for(name)]
            free = sum(each.state is State.FREE for each in alike)
            offered = [each.item for each in alike if each.is_offered_as(name)]
            ids = tuple(id for item in offered for id in (item.id, item.key or ""))
            yield Reading(name, free, capacity=len(offered), total=len(alike), ids=ids)
            yield from (Reading(f"{name}_free", free), Reading(f"{name}_total", len(alike)))
        # Always there, since qmaster may keep a text that first came during an outage.
        yield Reading(f"{self.name}_troubles", len(troubles := self.troubles(verdicts)))
        if troubles:
            yield Reading(f"{self.name}_trouble", spell_reason(" | ".join(troubles)))
        if verdicts and all(each.state in (State.SICK, State.UNKNOWN) for each in verdicts):
            yield Fault(f"no {self.noun} is usable: {verdicts[0].reason}")

    def _declare(self) -> None:
        """Brings the host's manifest up to date."""
        blanks = dict.fromkeys(map(granted_variable, self.consumables), "") | self.variables(())
        denied = self.denied(()) if self.fence else None
        entry = ProbeEntry(self.consumables, blanks, denied, str(self.health.path))
        if Manifest.read(self.site.host_dir).probes.get(self.name) != entry:
            # A user who only looks cannot write.
            with suppress(PermissionError), Manifest.editing(self.site.host_dir) as manifest:
                manifest.probes[self.name] = entry

    def _filled_in(self, item: Item) -> Item:
        if not re.fullmatch(r"[^\s,]{1,255}", item.id) or not item.id.isprintable():
            raise ProbeError(f"a job cannot be given the id {item.id[:60]!r}")
        key = item.key or f"{self.name}:{item.id}"
        if self.fence and not item.nodes and not item.doubt:
            item = replace(item, doubt="it has no device node that a fence could deny")
        return replace(item, key=key, consumable=item.consumable or self.name)


def _first(found: Mapping[str, T], *keys: str | None) -> T | None:
    return next((found[key] for key in keys if key and key in found), None)
