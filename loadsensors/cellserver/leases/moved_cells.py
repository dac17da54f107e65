"""Cells that the config lists under another pool than the ledger does. No I/O.

Two pools may have cells of the same name, so a cell has moved only once its pool no longer has it.
"""

from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from loadsensors.cells.model import Lease
from loadsensors.cells.pools import Pool
from loadsensors.cellserver.leases import calendar


class Moves:
    def __init__(self, pools: Mapping[str, Pool], unreadable: Collection[str] = ()) -> None:
        """The `unreadable` pools have a fault in the config, and have not left it."""
        self._pools, self._unreadable = pools, unreadable

    def homes(self, pool: str, cell: str) -> list[str]:
        """The pools that list the cell now, if it has left `pool`."""
        if pool in self._pools and cell in self._pools[pool].known:
            return []
        return [name for name, settings in self._pools.items() if cell in settings.known]

    def carried(self, lease: Lease) -> Lease | None:
        """The lease or booking in its new pool, if all of its cells have moved there."""
        homes = {tuple(self.homes(lease.pool, cell)) for cell in lease.cells}
        if lease.pool in self._unreadable or lease.id.startswith(calendar.RESERVATION):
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
