import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import product
from math import inf
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec.structs import replace

from loadsensors.claims import Inventory, Item, Job, Needs, Submission, orders
from loadsensors.claims.items import Holder, Outage, State, Verdict, names
from loadsensors.claims.records import ENDED, Record
from loadsensors.errors import Error
from loadsensors.gpus import (
    counts,
    facts,
    fitness,
    holdings,
    nodes,
    picking,
    sharing,
    status,
    visibility,
    xids,
)
from loadsensors.gpus.attachment import Attachment, Detached
from loadsensors.gpus.devices import Device
from loadsensors.gpus.items import GpuItem, device_of, is_share
from loadsensors.gpus.known_gpus import KnownGpus
from loadsensors.gpus.status import Status
from loadsensors.gridengine import packed
from loadsensors.options import Count, Doc, Duration, OptionError, Size
from loadsensors.readings import (
    DOUBLE,
    MEMORY,
    Complex,
    Fault,
    Reading,
    ValueType,
    counted_complexes,
)
from loadsensors.runtime import logs
from loadsensors.runtime.device_nodes import Node
from loadsensors.text.units import GIB, format_size

if TYPE_CHECKING:
    from loadsensors.gpus.idle_jobs import IdleJobs
    from loadsensors.usage.tally import Holding

FACTS = {"model": ValueType.RESTRING, "mem": MEMORY, "cc": DOUBLE}
#: A login screen puts these on a GPU with nobody logged in. The last two are MPS's own.
DAEMONS = (
    *("Xorg", "X", "Xwayland", "gnome-shell", "mutter-x11-frames", "kwin_wayland", "kwin_x11"),
    *("sddm-greeter", "sddm-greeter-qt6", "nvidia-cuda-mps-server", "nvidia-cuda-mps-control"),
)
MOST_SHARES = 64
#: How often to read the utilisation while jobs have GPUs, and while none has.
BUSY_EVERY, QUIET_EVERY = 0.5, 5.0


class Gpu(Inventory, kind="gpu", interval="250ms"):
    """Free NVIDIA GPUs: NAME, NAME_free, NAME_total, NAME_model, NAME_mem and NAME_cc."""

    health_file, noun, signs = "gpu-health.json", "GPU", ("/dev/nvidia0",)
    warm_up_time = 45
    service_imports = ("loadsensors.gpus.nvml",)
    is_optional = has_own_keys = True
    cure = "see `loadsensors gpus` there; end the process, or repair the GPU and `gpus resume` it"

    assign: Annotated[bool, Doc("Have `setup` install hooks that give each job its own GPUs.")] = (
        True
    )
    mig: Annotated[
        tuple[str, ...], Doc("MIG profiles to offer, such as 1g.10gb, each as NAME_profile.")
    ] = ()
    models: Annotated[
        dict[str, str], Doc("`key: pattern`. The GPUs whose model matches are counted as NAME_key.")
    ] = dataclasses.field(default_factory=dict)
    shares: Annotated[Count, Doc("Also offer each GPU in so many shares, as NAME_share.")] = 0
    idle_after: Annotated[
        Duration | None, Doc("Report a job's GPU that has been at 0% for so long. Default: never.")
    ] = None
    idle_action: Annotated[
        Literal["report", "mail", "delete"],
        Doc("`mail` also mails the owner. `delete` mails, and deletes a job that stays idle."),
    ] = "report"
    summary: Annotated[bool, Doc("End a job's error file with a line about its GPUs.")] = False
    visible_as: Annotated[
        Literal["index", "uuid"] | None,
        Doc("How CUDA_VISIBLE_DEVICES names them. Default: index with a fence, else uuid."),
    ] = None
    export: Annotated[
        str | None, Doc("One more variable with the same value, such as SGE_GPU, for old scripts.")
    ] = None
    busy_memory: Annotated[
        Size, Doc("A GPU with more than this in use is busy, even if it shows no process.")
    ] = GIB
    ignore_processes: Annotated[
        tuple[str, ...], Doc("Names of processes that do not make a GPU busy.")
    ] = DAEMONS
    ignore_xids: Annotated[
        tuple[Count, ...], Doc("XID errors after which a GPU stays in service.")
    ] = xids.HARMLESS

    #: XID errors that are not on disk yet. None while we do not listen, as in a prolog.
    _xids: list[tuple[str, int]] | None = None
    _devices: Sequence[Device] = ()
    _utilisations_at = -inf
    _utilisations: dict[str, int] | None = None
    _by_process: dict[str, dict[int, float] | None] | None = None
    _status: tuple[Status, list[Reading]] | None = None

    @cached_property
    def attachment(self) -> Attachment:
        return Attachment(self.site.host_dir)

    @cached_property
    def known(self) -> KnownGpus:
        return KnownGpus(self.site.host_state_dir / "known-gpus.json")

    @cached_property
    def _idle_jobs(self) -> "IdleJobs | None":
        if self.idle_action == "report" or not self.idle_after:
            return None
        from loadsensors.gpus.idle_jobs import IdleJobs

        return IdleJobs(self.site.host, self.idle_after, self.idle_action == "delete")

    @property
    def ended_folder(self) -> str:
        return ENDED  # Where an earlier release's epilog looks for it.

    @property
    def consumables(self) -> tuple[str, ...]:
        return self.name, *map(
            self._named, [*self.mig, *self.models, *["share"] * bool(self.shares)]
        )

    @property
    def totals(self) -> tuple[str, ...]:
        return (self._named("parts"),) if self.assign and (self.shares or self.models) else ()

    def needs(self) -> Needs | None:
        needs = Needs(
            gives=self.consumables,
            hosts=self.hosts,
            signs=self.signs,
            jsv=bool(self.totals),
            complexes=(orders.complex_of(self.name), *packed.complexes(self.name)),
        )
        return needs if self.assign else None

    def check(self) -> None:
        super().check()
        if self.push and not self.assign:
            raise OptionError("push", "needs `assign`, to tell jobs' GPUs from outside use")
        for option in ("fence", "visible_as", "export", "shares", "idle_after", "summary"):
            if getattr(self, option) and not self.assign:
                raise OptionError(option, "needs `assign`")
        if self.export and not re.fullmatch(r"[A-Za-z_]\w*", self.export, re.ASCII):
            raise OptionError("export", "expected the name of a variable, without a $")
        if self.idle_action != "report" and not self.idle_after:
            raise OptionError("idle_action", "needs `idle_after`")
        if self.shares == 1 or self.shares > MOST_SHARES:
            raise OptionError("shares", f"expected 2 to {MOST_SHARES}")
        for key, pattern in self.models.items():
            if not re.fullmatch(r"[\w.-]+", key, re.ASCII) or not pattern.strip():
                raise OptionError("models", 'expected entries such as a100: "*A100*"')
        for profile in self.mig:
            if not re.fullmatch(r"(\d+c\.)?\d+g\.\d+gb[a-z.+-]*", profile):
                raise OptionError("mig", f'expected profiles such as 1g.10gb, not "{profile}"')

    def complexes(self) -> list[Complex]:
        whole, *others = super().complexes()
        described = (Complex(f"{self.name}_{fact}", kind) for fact, kind in FACTS.items())
        totals = (each for name in self.totals for each in counted_complexes(name, self.per))
        return [dataclasses.replace(whole, is_numbered=True), *others, *described, *totals]

    def submit(self, submission: Submission) -> None:
        if submission.requests.keys().isdisjoint(map(self._named, FACTS)):
            super().submit(submission)  # Grid Engine's check does not know load values.
        whole = [self.name, *map(self._named, self.models)]
        for name, requests in product(self.totals, submission.lists):
            self._count_model(requests)
            if parts := counts.parts_for(requests, whole, self._named("share"), self.shares):
                requests[name] = str(parts)

    def _count_model(self, requests: dict[str, str | None]) -> None:
        """The scheduler cannot count GPUs by NAME_model, but it can by a key of `models`."""
        asked, keys = requests.get(self._named("model")), self.models.items()
        if asked and self.name in requests and requests.keys().isdisjoint(self.consumables[1:]):
            # A pattern that matches another as a text matches every model that the other does.
            plain = [(k, own) for k, own in keys if re.fullmatch(r"[\w *.-]+", own + asked)]
            if key := next((key for key, own in plain if fitness.is_like(own, asked)), None):
                requests[self._named(key)] = requests[self.name] or "1"

    def sample(self) -> Sequence[Reading | Fault]:
        self._xids, self._utilisations = self._xids or [], self._utilisations or {}
        try:
            readings = super().sample()
        except Detached as detached:
            return [Fault(str(detached)), *self.housekeeping.receiver.readings()]
        if not (verdicts := self._verdicts):
            return readings
        kept = self.housekeeping.recorder.tally
        now = Status(
            list(status.rows(verdicts, self._holders, self.shares)), kept.obeyed, kept.has_delivered
        )
        if not self._status or self._status[0] != now:
            values = packed.load_values(self.name, now).items()
            self._status = now, [Reading(name, text) for name, text in values]
        return [*readings, *self._facts(verdicts), *self._status[1]]

    def overview(self) -> list[status.GpuRow]:
        """For a command. It measures once, and leaves the tally to the agent."""
        self._utilisations = {}
        self.housekeeping.recorder.read()
        return list(status.rows(self._with_idle(self.survey()), self._holders, self.shares))

    def observed(self, verdicts: list[Verdict]) -> list[Verdict]:
        return self._with_idle(verdicts)

    def between_samples(self) -> None:
        super().between_samples()
        if self._idle_jobs and self._verdicts and self.housekeeping.recorder.is_keeper:
            folders = {holder.job: holder.folder for holder in self._holders.values()}
            with self.housekeeping.recorder.editing() as tally:
                self._idle_jobs.attend(tally, folders)

    def model_of(self, item: Item) -> str | None:
        device = device_of(item)
        return None if is_share(item) or device.split else holdings.model_of(device)

    def holdings(
        self, verdicts: list[Verdict], holders: Mapping[str, Holder]
    ) -> Iterator["Holding"]:
        from loadsensors.claims.housekeeping import bare_use

        return holdings.of(verdicts, holders, self.shares, partial(bare_use, self))

    def obey(self, order: orders.Order) -> str:
        if not order.deed:
            return super().obey(order)
        # The answer goes out with a later sample, for which we have let go of the driver.
        self.attachment.ask_to_detach() if order.deed == "detach" else self.attachment.attach()
        return f"{order.deed}ed"

    def _give(
        self, job: Job, record: Record, booked: dict[str, list[Item]], present: list[Item]
    ) -> None:
        super()._give(job, record, booked, present)
        if self.summary and (given := [item for own in booked.values() for item in own]):
            from loadsensors.usage.recorder import tally_path

            gpus = _devices_of(given)
            what = "a share of GPU" if is_share(given[0]) else "GPU" + "s" * (len(gpus) > 1)
            models = ", ".join(sorted(set(map(holdings.model_of, gpus))))
            words = f"{what} {','.join(gpu.index for gpu in gpus)} ({models}) on {self.site.host}"
            record.summary = str(tally_path(self.site, self.name)), words

    def survey(self) -> list[Verdict]:
        verdicts, gpus = super().survey(), dict[str | None, Verdict]()
        for at, each in enumerate(verdicts):
            if is_share(each.item):
                verdicts[at] = sharing.judge_share(each.item, each.holder, gpus[each.item.parent])
                continue
            if sharers := sharing.sharers(each.item, self._holders):
                verdicts[at] = sharing.judge_shared(each, sharers)
                greedy = holdings.over_share(device_of(each.item), sharers, self.shares)
                if greedy and verdicts[at].state is State.SHARED:
                    verdicts[at] = replace(
                        verdicts[at], reason="; ".join(greedy.values()), trouble=True
                    )
            gpus[each.item.key] = verdicts[at]
        return verdicts

    def warm_up(self) -> None:
        super().warm_up()
        self.attachment.warm_up()

    def items(self) -> list[Item]:
        devices = self._devices = self.attachment.devices()
        if devices and self._xids is not None:
            self._xids += self._serious_xids(devices)
            self._save_xids(self._xids, devices)
        self._add_utilisations(devices)
        gpus, share = list(map(self._item, devices)), self._named("share")
        whole = (gpu for gpu in gpus if not gpu.consumable)
        return [
            *gpus,
            *(each for gpu in whole for each in sharing.shares_of(gpu, self.shares, share)),
        ]

    def objection(self, item: Item, job: Job) -> str | None:
        requests = job.details().requests_on(job.spool)
        wishes = {f: requests[name] for f in FACTS if (name := self._named(f)) in requests}
        return fitness.objection(device_of(item), wishes, self._devices)

    def dislikes(self, item: Item, job: Job) -> int:
        soft = job.details().soft_requests
        wishes = ({fact: soft[name]} for fact in FACTS if (name := self._named(fact)) in soft)
        return sum(bool(fitness.objection(device_of(item), wish, self._devices)) for wish in wishes)

    def named_in(self, environment: Mapping[str, str], items: Sequence[Item]) -> list[Item]:
        named = visibility.named_in(environment, list(map(device_of, items)))
        own = super().named_in(environment, items)
        return [item for item in items if item in own or device_of(item) in named]

    def users_of(self, item: Item) -> list[int]:
        return [user.pid for user in item.users] if isinstance(item, GpuItem) else []

    def pick(self, free: list[Item], count: int) -> list[Item]:
        if is_share(free[0]):
            return sharing.pick(free, count)
        chosen = picking.choose(list(map(device_of, free)), count, self.attachment.driver.distance)
        return [each for each in free if each.id in chosen]

    def approve(self, chosen: Sequence[Item], job: Job) -> None:
        fitness.check_instances(_devices_of(chosen), job.slots, self.attachment.driver.branch())

    def all_nodes(self) -> list[Node]:
        return nodes.everything()

    def variables(self, given: Sequence[Item]) -> dict[str, str]:
        by_index = self.visible_as == "index" if self.visible_as else self.fence
        devices = _devices_of(given)
        own = visibility.variables(devices, self._devices, by_index=by_index, fenced=self.fence)
        return own | ({self.export: own["CUDA_VISIBLE_DEVICES"]} if self.export else {})

    def judge(self, item: Item, holder: Holder | None, mark: Outage | None) -> Verdict:
        verdict = super().judge(item, holder, mark)
        if not isinstance(item, GpuItem) or verdict.state in (State.DRAINED, State.SICK):
            return verdict
        if item.device.split:
            return Verdict(item, holder, State.SPLIT, "split into MIG instances")
        if not holder:  # Where jobs are given their GPUs, one on any other is trespassing.
            trespassed = self.assign and any(each.job for each in item.users)
            # No process is there to be ended, so the GPU may stay busy for ever.
            is_stuck = bool(item.used_by) and not item.users
            return replace(verdict, trouble=verdict.trouble or trespassed or is_stuck)
        others = [each for each in item.users if not holder.has(each)]
        if others and not holder.survivors:
            return replace(verdict, reason=f"also used by {names(others)}", trouble=True)
        return verdict

    def host_troubles(self) -> Iterator[str]:
        yield from super().host_troubles()
        if unlisted := {device.profile for device in self._devices if device.profile} - {*self.mig}:
            yield f"not listed under `mig`: {' '.join(sorted(unlisted))}"
        if not self.models and sum(note.is_choosy for note in self._notes) > 1:
            yield "jobs are requeued for a busy kind of GPU; name the kinds under `models`"
        if self._idle_jobs and self._idle_jobs.problem:
            yield self._idle_jobs.problem
        try:
            self._missing = len(missing := self.known.missing(self._devices))
            for uuid in missing:
                yield f"{uuid} is missing; if it was removed for good, `gpus resume` that UUID"
            with suppress(OSError):  # A user who only looks cannot write.
                self.known.remember(self._devices)
        except Error as error:
            yield str(error)

    def resume(self, key: str) -> None:
        super().resume(key)
        self.known.forget(key)

    def readings(self, verdicts: list[Verdict]) -> Iterator[Reading | Fault]:
        share = self._named("share")
        for each in super().readings(verdicts):
            is_shares = self.shares and isinstance(each, Reading) and each.name == share
            yield counts.of_shares(share, verdicts) if is_shares else each
        for name in self.totals:
            yield from counts.of_parts(name, self.name, self.shares, verdicts)

    def _facts(self, verdicts: list[Verdict]) -> Iterator[Reading]:
        found = facts.of_least(self._devices)
        if self.assign:
            found = facts.on_offer(self._devices, verdicts, self._notes, self._is_modest())
        return (Reading(self._named(fact), value) for fact, value in found.items())

    def _is_modest(self) -> bool:
        """For three minutes after a misfit, and then while no other job asks for a kind."""
        if not (misfits := {note.job for note in self._notes if note.can_never_fit}):
            return False
        names, jobs = set(map(self._named, FACTS)), self._counts.pending.get() or ()
        asking = {job.details.number for job in jobs if names & job.details.requests.keys()}
        return self.has_had_misfit() or asking <= misfits

    def explain(self) -> Iterator[str]:
        if self._verdicts == []:
            yield "this host has no NVIDIA GPU"
        for each in (each for each in self._verdicts or () if not is_share(each.item)):
            yield f"GPU {each.item.id} ({device_of(each.item).uuid or 'no UUID'}) {each}"

    def _named(self, part: str) -> str:
        return f"{self.name}_{part.replace('+', '_')}"

    def _serious_xids(self, devices: Sequence[Device]) -> Iterator[tuple[str, int]]:
        judged_by_driver = {device.uuid for device in devices if device.has_recovery_action}
        for uuid, xid in self.attachment.driver.xids():
            is_drivers = xid in xids.LEFT_TO_DRIVER and uuid in judged_by_driver
            if xid not in self.ignore_xids and not is_drivers:
                logs.error("GPU taken out of service", gpu=uuid, xid=xid)
                yield uuid, xid

    def _save_xids(self, unsaved: list[tuple[str, int]], devices: Sequence[Device]) -> None:
        """With every disk full the sample must not fail, since the next worker would not know."""
        with suppress(OSError):
            while unsaved:
                self.health.add(unsaved[0][0], f"XID {unsaved[0][1]}", drained=False)
                del unsaved[0]
        for device, (uuid, xid) in product(devices, unsaved):
            if uuid in (device.uuid, device.parent):
                device.fault = f"XID {xid}, which cannot be saved in {self.site.host_state_dir}"

    def _add_utilisations(self, devices: Sequence[Device]) -> None:
        if self._utilisations is None:  # A prolog does not ask.
            return
        if monotonic() - self._utilisations_at > (BUSY_EVERY if self._holders else QUIET_EVERY):
            self._utilisations = self.attachment.driver.utilisations()
            self._utilisations_at, self._by_process = monotonic(), self._ask_by_process(devices)
        for device in devices:
            device.by_process = (self._by_process or {}).get(device.index)
            device.utilisation = self._utilisations.get(device.index)

    def _ask_by_process(self, devices: Sequence[Device]) -> dict[str, dict[int, float] | None]:
        shared = {key.partition("/")[0] for key in self._holders if "/" in key}
        ask, whole = self.attachment.driver.utilisations_by_process, self._utilisations or {}
        return {d.index: ask(d.index, whole.get(d.index)) for d in devices if d.uuid in shared}

    def _with_idle(self, verdicts: list[Verdict]) -> list[Verdict]:
        if not self.idle_after or not (
            idle := self.housekeeping.recorder.tally.idle_for(self.idle_after)
        ):
            return verdicts
        return [
            status.as_idle(v, self.idle_after, self._holders) if v.item.key in idle else v
            for v in verdicts
        ]

    def _item(self, device: Device) -> GpuItem:
        users = [each for each in device.processes if each.name not in self.ignore_processes]
        used_by = names(users)
        if not users and not device.is_numa_node and (device.used or 0) > self.busy_memory:
            by = names(device.processes) or "a process that cannot be seen from here"
            used_by = f"{format_size(device.used or 0)} in use by {by}"
        # A GPU that is split, like a profile that is not listed, counts for none of ours.
        part = device.profile or "split" * device.split
        consumable = self._named(part) if part else None
        about = device.fault, used_by, device.doubt, device.uuid, consumable, device.parent
        model = fitness.model_of(device)
        keys = (key for key, own in self.models.items() if not part and fitness.is_like(own, model))
        also = tuple(map(self._named, keys))
        return GpuItem(device.index, *about, nodes.of(device), also, device=device, users=users)


def _devices_of(items: Sequence[Item]) -> list[Device]:
    """Several shares are one GPU."""
    return sorted({device.index: device for device in map(device_of, items)}.values(), key=_order)


def _order(device: Device) -> list[int]:
    return list(map(int, device.index.split(":")))
