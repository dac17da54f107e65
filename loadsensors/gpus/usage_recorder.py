"""Records what jobs use of this host's GPUs. A failure here must not fail a sample.

One process of a host keeps the tally. A child writes to the store, which may hang.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any

from loadsensors.claims.items import Holder
from loadsensors.claims.records import Record, Records
from loadsensors.errors import Error, describe
from loadsensors.gpus import tally, usage
from loadsensors.gpus.tally import Holding, Tally
from loadsensors.gpus.usage import Use
from loadsensors.runtime import files, logs
from loadsensors.runtime.errand import PolledErrand
from loadsensors.runtime.site import Site

SAVE_EVERY = 2.0
RETRY_EVERY = 10.0
#: While the store cannot be written, the oldest are dropped beyond this.
MOST_FINISHED = 10_000


Delivery: Any = list[str] | str


class UsageRecorder:
    def __init__(self, probe: str, site: Site, store: Path | None, keep: float) -> None:
        self._site, self._store, self._keep = site, store, keep
        self._path = site.host_state_dir / f"{probe}-tally.json"
        self._records, self._lock = Records(site.host_dir), ExitStack()
        self.is_keeper, self._saved_at = False, -inf
        self._delivery: PolledErrand[list[str] | str] = PolledErrand("usage", Delivery)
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
        if not self.is_keeper and not self._take_over():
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
            if self._deliver() or has_news or is_due or self._own_problem:
                self._save()
            for path in ended:
                path.unlink()
            self._own_problem = None
        except (Error, OSError) as error:
            self._own_problem = describe(error)

    def note_obeyed(self, orders: list[str]) -> None:
        """The tally's file also has the ids of the remote drains that this host has carried out."""
        if orders != self.tally.obeyed:
            self.tally.obeyed = orders
            with suppress(OSError):
                self._save()

    def _take_over(self) -> bool:
        with suppress(Error, OSError):  # Another process has it, or we are not root.
            lock = files.make_folder(self._path.parent) / f"{self._path.stem}.lock"
            self._lock.enter_context(files.locked(lock, busy="taken"))
            self.is_keeper = True
        self._own_problem = None
        self.read()
        if self.is_keeper and self._own_problem:
            logs.error("tally set aside", reason=self._own_problem)
            with suppress(OSError):
                self._path.replace(self._path.with_suffix(".unreadable"))
        return self.is_keeper

    def _save(self) -> None:
        del self.tally.finished[:-MOST_FINISHED]
        files.make_folder(self._path.parent)
        files.write_record(self._path, self.tally, durable=False)
        self._saved_at = monotonic()

    def _deliver(self) -> bool:
        """Whether that has changed the tally."""
        own, outcome = self.tally, self._delivery.poll()
        if isinstance(outcome, list):
            own.finished = [
                u for u in own.finished if tally.name_of(u.job, u.started) not in outcome
            ]
            own.has_delivered, self._stores_problem = True, None
            return True
        if outcome:
            self._stores_problem = str(outcome)
        if own.finished and self._delivery.has_rested(RETRY_EVERY if self._stores_problem else 1):
            self._delivery.start(self._add_to_store)
        return False

    def _add_to_store(self) -> list[str] | str:
        """The names of the uses that it has stored, or why it could not."""
        try:
            store = self._store or usage.default_folder()
            usage.add(store, self._site.host_dir.name, self.tally.finished, self._keep)
        except (Error, OSError) as error:
            return describe(error)
        return [tally.name_of(use.job, use.started) for use in self.tally.finished]
