"""Cells that the config lists under another pool than the ledger does. No I/O.

A cell has moved once its pool no longer has it, and another pool has. But two pools may use the
same ids for different hardware. Ids that two pools have ever had at once never move between them.
"""

from collections.abc import Collection, Iterable, Mapping
from itertools import combinations

from msgspec.structs import replace

from loadsensors.cells.model import Lease
from loadsensors.cells.pools import Pool
from loadsensors.cellserver.leases import calendar


class Moves:
    def __init__(
        self,
        pools: Mapping[str, Pool],
        unreadable: Collection[str],
        shared: Mapping[str, list[str]],
    ) -> None:
        """The `unreadable` pools have a fault in the config. `shared` is that of the last Moves."""
        self._pools, self.unreadable = pools, unreadable
        #: By pair of pools, the ids that both have had at once.
        self.shared = {pair: set(cells) for pair, cells in shared.items()}
        for one, other in combinations(pools, 2):
            if both := pools[one].known & pools[other].known:
                self.shared.setdefault(_pair(one, other), set()).update(both)

    def homes(self, pool: str, cell: str) -> list[str]:
        """The pools that the cell has moved to, if it has left `pool`."""
        if pool in self._pools and cell in self._pools[pool].known:
            return []
        listing = (name for name, settings in self._pools.items() if cell in settings.known)
        return [name for name in listing if cell not in self.shared.get(_pair(pool, name), ())]

    def carried(self, lease: Lease) -> Lease | None:
        """The lease or booking in its new pool, if all of its cells have moved there."""
        homes = {tuple(self.homes(lease.pool, cell)) for cell in lease.cells}
        if lease.pool in self.unreadable or lease.id.startswith(calendar.RESERVATION):
            return None
        if len(homes) != 1 or len(home := homes.pop()) != 1:
            return None
        # The scheduler has booked a job's cells under the old pool's name.
        run = lease.run and replace(lease.run, count=0, cells=())
        return replace(lease, pool=home[0], booking=run)

    def leased_elsewhere(self, leases: Iterable[Lease]) -> dict[str, dict[str, Lease]]:
        """By pool and cell, the leases that could not be carried, and that keep the cell taken."""
        found: dict[str, dict[str, Lease]] = {}
        for lease in leases:
            for cell in lease.cells:
                for home in self.homes(lease.pool, cell):
                    found.setdefault(home, {})[cell] = lease
        return found


def _pair(one: str, other: str) -> str:
    return " ".join(sorted([one, other]))
