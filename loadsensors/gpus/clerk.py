"""The GPU probe's paperwork. None of it may fail a sample, or hold one up.

One process of a host keeps the tally. What can hang, which is the store and qmaster, it leaves
to a child.
"""

import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from math import inf
from pathlib import Path
from time import monotonic

from msgspec import Struct

from loadsensors.claims.items import Holder
from loadsensors.claims.marks import Marks
from loadsensors.claims.records import Record, Records
from loadsensors.errors import Error, GridEngineError, describe
from loadsensors.gpus import orders, tally, usage
from loadsensors.gpus.tally import Holding, Tally
from loadsensors.gpus.usage import Use
from loadsensors.runtime import files, logs
from loadsensors.runtime.channel import Channel
from loadsensors.runtime.children import Child
from loadsensors.runtime.site import Site

SAVE_EVERY = 2.0
ERRAND_TIMEOUT = 30.0
#: While the store cannot be written, the oldest are dropped beyond this.
MOST_FINISHED = 10_000


class _Done(Struct):
    delivered: list[str]
    obeyed: list[str] | None
    problem: str | None


class Clerk:
    def __init__(
        self, probe: str, site: Site, marks: Marks, store: Path | None, keep: float
    ) -> None:
        self._probe, self._site, self._marks, self._store, self._keep = (
            probe,
            site,
            marks,
            store,
            keep,
        )
        self._path = site.host_state_dir / f"{probe}-tally.json"
        self._records, self._lock = Records(site.host_dir), ExitStack()
        self._is_keeper, self._saved_at = False, -inf
        self._errand: tuple[Child, Channel[_Done]] | None = None
        self._sent_at = monotonic() - orders.EVERY / 2  # A command that samples once sends none.
        self._own_problem: str | None = None
        self._stores_problem: str | None = None
        self.tally = Tally()

    @property
    def problem(self) -> str | None:
        problem = self._own_problem or self._stores_problem
        return problem and f"usage is not recorded: {problem}"

    def read(self) -> None:
        try:
            self.tally = files.read_record(self._path, Tally, tally.VERSION) or Tally()
        except (Error, OSError) as error:
            self._own_problem = describe(error)

    def note(
        self,
        holdings: Sequence[Holding],
        holders: Mapping[str, Holder],
        weigh: Callable[[Record], float],
    ) -> None:
        """`weigh` says how many GPUs a job had."""
        if not self._is_keeper and not self._take_over():
            return
        try:
            finished = len(self.tally.finished)
            self.tally.observe(self._site.host, holdings, time.time())
            ended = self._records.ended()
            for record, at in ended.values():
                if gpus := weigh(record):
                    bare = Use(
                        job=record.job,
                        owner=record.owner,
                        host=self._site.host,
                        started=record.since or at,
                        ended=at,
                        gpus=gpus,
                    )
                    self.tally.close(tally.name_of(record.job, record.since), bare)
            self.tally.close_all_but(each for each in holders.values() if not each.survivors)
            is_due = self.tally.running and monotonic() - self._saved_at > SAVE_EVERY
            has_news = len(self.tally.finished) != finished
            if self._run_errand() or has_news or is_due or self._own_problem:
                self._save()
            for path in ended:
                path.unlink()
            self._own_problem = None
        except (Error, OSError) as error:
            self._own_problem = describe(error)

    def _take_over(self) -> bool:
        with suppress(Error, OSError):  # Another process has it, or we are not root.
            lock = files.make_folder(self._path.parent) / f"{self._path.stem}.lock"
            self._lock.enter_context(files.locked(lock, busy="taken"))
            self._is_keeper = True
        self._own_problem = None
        self.read()
        if self._is_keeper and self._own_problem:
            logs.error("tally set aside", reason=self._own_problem)
            with suppress(OSError):
                self._path.replace(self._path.with_suffix(".unreadable"))
        return self._is_keeper

    def _save(self) -> None:
        del self.tally.finished[:-MOST_FINISHED]
        files.make_folder(self._path.parent)
        files.write_record(self._path, self.tally, durable=False)
        self._saved_at = monotonic()

    def _run_errand(self) -> bool:
        """Whether one has changed the tally."""
        waited = monotonic() - self._sent_at
        if not self._errand:
            has_work = self.tally.finished and not self._stores_problem
            if waited > orders.EVERY or (has_work and waited > 1):
                child = Child("clerk", self._do_errand)
                self._errand, self._sent_at = (child, Channel(child.socket, _Done)), monotonic()
            return False
        child, channel = self._errand
        if child.socket.fileno() < 0:
            self._errand = None if child.is_gone() else self._errand
            return False
        try:
            answers = channel.receive()
        except EOFError:
            answers = [_Done([], None, "its helper has died")]
        if not answers and waited > ERRAND_TIMEOUT:
            answers = [_Done([], None, "the store does not answer")]
        if not answers:
            return False
        child.kill()
        return self._take_in(answers[0])

    def _take_in(self, done: _Done) -> bool:
        self._stores_problem, own, delivered = done.problem, self.tally, set(done.delivered)
        obeyed, own.obeyed = own.obeyed, own.obeyed if done.obeyed is None else done.obeyed
        own.finished = [u for u in own.finished if tally.name_of(u.job, u.started) not in delivered]
        own.has_delivered |= bool(delivered)
        return bool(delivered) or obeyed != own.obeyed

    def _do_errand(self, connection: socket.socket) -> None:
        done, host, finished = _Done([], None, None), self._site.host, self.tally.finished
        with suppress(GridEngineError, OSError):  # Who gave the order is told that it waits.
            waiting = orders.waiting_for(self._probe, host)
            for order in (each for each in waiting if each.id not in self.tally.obeyed):
                self._obey(order)
            done.obeyed = [order.id for order in waiting]
        try:
            if finished:
                store = self._store or usage.default_folder()
                usage.add(store, self._site.host_dir.name, finished, self._keep)
                done.delivered = [tally.name_of(use.job, use.started) for use in finished]
        except (Error, OSError) as error:
            done.problem = describe(error)
        Channel(connection, _Done).send(done)

    def _obey(self, order: orders.Order) -> None:
        for uuid in order.uuids:
            if order.reason is None:
                self._marks.clear(uuid)
            else:
                self._marks.add(uuid, order.reason, drained=True)
