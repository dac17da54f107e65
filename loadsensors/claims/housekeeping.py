"""An inventory's work between its samples: the accounts, orders from the master, and leftovers."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING

from loadsensors.claims import orders
from loadsensors.claims.items import Holder, State, Verdict
from loadsensors.claims.leftovers import Leftovers
from loadsensors.claims.records import SPOOL_LINK, Record, Records
from loadsensors.errors import Error
from loadsensors.usage import tally
from loadsensors.usage.recorder import Recorder
from loadsensors.usage.store import Shelf, Stock, Use
from loadsensors.usage.tally import Holding, Tally

if TYPE_CHECKING:
    from loadsensors.claims.inventory import Inventory

#: A state that lasts less, as between a job's end and its last process's, is seldom counted.
COUNT_EVERY = 5.0
_OUT_OF_SERVICE = State.SICK, State.DRAINED, State.UNKNOWN


class Housekeeping:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory, site = inventory, inventory.site
        shelf = Shelf(site.host_dir.name, inventory.name, is_gpu=inventory.kind == "gpu")
        self.recorder = Recorder(shelf, site, inventory.usage_dir, inventory.keep_usage)
        self.receiver = orders.Receiver(inventory.name, site, inventory.obey)
        self._records, self._counted_at = Records(site.host_dir), -inf
        patience = inventory.end_leftovers_after
        self._leftovers = Leftovers(patience) if patience else None

    def attend(self, verdicts: list[Verdict] | None, holders: Mapping[str, Holder]) -> None:
        """There are no verdicts while the probe fails."""
        if not self.recorder.take_over():
            return
        ended = {}
        with self.recorder.editing() as own:
            own.obeyed = self.receiver.poll(own.obeyed)
            # A service may also run where no job can, as on the master for its licences.
            is_exec_host = (self._inventory.site.host_dir / SPOOL_LINK).is_symlink()
            if is_exec_host and time.monotonic() - self._counted_at > COUNT_EVERY:
                self._counted_at = time.monotonic()
                own.count(None if verdicts is None else self._stocks(verdicts), time.time())
            if verdicts is not None:
                ended = self._records.ended(self._inventory.ended_folder)
                self._follow_jobs(own, verdicts, holders, list(ended.values()))
        with suppress(Error, OSError):
            for path in ended if self.recorder.is_saved else ():
                path.unlink()
            if self._leftovers:
                self._leftovers.attend(*self._gone_and_running(holders))

    def _follow_jobs(
        self,
        own: Tally,
        verdicts: list[Verdict],
        holders: Mapping[str, Holder],
        ended: Sequence[tuple[Record, float]],
    ) -> None:
        inventory = self._inventory
        own.observe(inventory.holdings(verdicts, holders), time.time())
        for record, at in ended:
            # Too short a job for any sample counts all the same.
            had = {key: record.holder(key, ()) for key in record.keys_of(inventory.consumables)}
            if holdings := list(inventory.holdings(verdicts, had)):
                own.close(tally.begun(holdings, at), at)
        live = (holder for holder in holders.values() if not holder.survivors)
        own.close_all_but({tally.name_of(bare_use(inventory, holder)) for holder in live})

    def _stocks(self, verdicts: list[Verdict]) -> list[Stock]:
        by_model: dict[str, list[State | None]] = {}
        for each in verdicts:
            if (model := self._inventory.model_of(each.item)) is not None:
                is_jobs = each.holder and not each.holder.survivors
                by_model.setdefault(model, []).append(None if is_jobs else each.state)
        return [
            Stock(
                resource=self._inventory.name,
                model=model,
                total=len(states),
                out_of_service=sum(map(states.count, _OUT_OF_SERVICE)),
                outside=states.count(State.OUTSIDE),
            )
            for model, states in by_model.items()
        ]

    def _gone_and_running(self, holders: Mapping[str, Holder]) -> tuple[list[Record], list[Record]]:
        if not any(holder.survivors for holder in holders.values()):
            return [], []
        records = self._records.all().values()
        running = [record for record in records if record.is_running()]
        own = (record for record in records if record.keys_of(self._inventory.consumables))
        return [record for record in own if record not in running], running


def bare_use(inventory: Inventory, holder: Holder) -> Use:
    return Use(
        job=holder.job,
        owner=holder.owner,
        host=inventory.site.host,
        started=holder.since,
        ended=holder.since,
        amount=0,
        resource=inventory.name,
        project=holder.project,
        queue=holder.queue,
    )


def holdings(
    inventory: Inventory, verdicts: list[Verdict], holders: Mapping[str, Holder]
) -> Iterator[Holding]:
    """Of things whose use cannot be measured."""
    for key in (verdict.item.key or "" for verdict in verdicts):
        if (holder := holders.get(key)) and not holder.survivors:
            yield Holding(bare_use(inventory, holder), key, 1)
