"""Fifty clients race for too few cells, while the server is killed again and again."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import pytest

from loadsensors.cells.client import Busy
from tests.support.programs import script
from tests.support.waiting import wait_for

CLIENTS, CRASHES, LEASES_BETWEEN_CRASHES = 50, 10, 60
LIMIT = 25


class Race:
    def __init__(self, server, tokens):
        self.server, self.tokens, self.stop = server, tokens, threading.Event()
        #: What the clients believe: who has each cell, and every lease that was acknowledged.
        self.holders, self.acknowledged = {}, []

    def take_part(self, seed):
        """Returns the lease that it has at the end."""
        choices, lease = random.Random(seed), None
        token = self.tokens[seed % len(self.tokens)]
        with closing(self.server.client("cells", patience=60, token=token)) as client:
            while not self.stop.is_set():
                if not lease:
                    lease = self.reserve(client, choices)
                    continue
                assert client.renew(lease.id).cells == lease.cells
                for cell in lease.cells:
                    del self.holders[cell]
                if len(lease.cells) > 1 and choices.random() < 0.5:
                    client.release(lease.id, lease.cells[:1])
                client.release(lease.id)
                lease = None
        return lease

    def reserve(self, client, choices):
        which = choices.choice(
            [{"count": choices.randint(1, 4)}, {"ids": f"c{choices.randint(1, 60)}"}]
        )
        try:
            if self.tokens != [None] and choices.random() < 0.1:
                lease = client.reserve(**which, start=time.time() + 0.3)
                wait_for(lambda: client.lease(lease.id).state == "held", 120)
            else:
                lease = client.reserve(**which, wait=choices.choice([0, 0.2]))
        except Busy:
            return None
        for cell in lease.cells:
            assert self.holders.setdefault(cell, lease.id) == lease.id, f"{cell} was leased twice"
        self.acknowledged.append(lease)
        own = [cell for cell in client.pool().cells if cell.owner == lease.owner]
        assert self.tokens == [None] or len(own) <= LIMIT
        return lease


@pytest.mark.parametrize("is_shared", [False, True], ids=["plain", "limits, offers and bookings"])
def test_no_cell_is_leased_twice_and_no_lease_is_lost_or_leaked(
    start_cell_server, tmp_path, is_shared
):
    shuffled = "seq -f c%g 60 | shuf | paste $(yes - | head -$LOADSENSORS_COUNT)"
    offers = script(tmp_path / "offers", f"echo $LOADSENSORS_IDS; {shuffled}")
    more = f", limits: {{cells: {LIMIT}}}, offers: {offers}" * is_shared
    server = start_cell_server(f'pools: {{cells: {{ids: "c[1-60]"{more}}}}}')
    race = Race(server, list(map(server.token_of, ("alice", "bob"))) if is_shared else [None])
    with ThreadPoolExecutor(CLIENTS) as threads:
        clients = [threads.submit(race.take_part, seed) for seed in range(CLIENTS)]

        def let_them_race():
            goal = len(race.acknowledged) + LEASES_BETWEEN_CRASHES
            wait_for(lambda: len(race.acknowledged) >= goal or any(c.done() for c in clients), 60)

        try:
            for _ in range(CRASHES):
                let_them_race()
                server.kill()
                server.start()
            let_them_race()
        finally:
            race.stop.set()
        kept = {lease.id: lease.cells for client in clients if (lease := client.result())}

    with closing(server.client()) as client:
        assert {lease.id: lease.cells for lease in client.pool().leases} == kept
        uses = client.history(limit=100_000).uses
    promised = [(lease.id, cell) for lease in race.acknowledged for cell in lease.cells]
    assert sorted((use.lease, use.cell) for use in uses) == sorted(promised)
    for earlier, later in pairwise(sorted(uses, key=lambda use: (use.cell, use.since))):
        assert earlier.cell != later.cell or earlier.until <= later.since
