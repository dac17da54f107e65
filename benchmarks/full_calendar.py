"""The cell server with a long line and many bookings, beside the same server with neither."""

import time
from contextlib import ExitStack, closing

import psutil

from benchmarks.figures import median, p99, show
from tests.cellserver.users import ask
from tests.support.cell_server import CellServer
from tests.support.waiting import wait_for

POOL = 'pools: {cells: {ids: "c[001-300]", limits: {cells: 120}}}'
#: Accounts that every Debian host has.
USERS = "daemon", "bin", "sys", "games", "man", "lp", "mail", "news", "proxy", "backup"
WAITERS, BOOKINGS, IDLE_SECONDS, RESERVES = 190, 200, 10, 300


def crowd(stack, server, users):
    """Half of the waiters want leased cells. The others want free cells that bookings keep."""
    root = stack.enter_context(closing(server.client()))
    root.reserve(ids="c[001-050]", seconds=86400)
    start = time.time() + 1800
    for user in range(users):
        token = server.token_of(USERS[user])
        client = stack.enter_context(closing(server.client(token=token)))
        for n in range(user * BOOKINGS, (user + 1) * BOOKINGS):
            client.reserve(ids=f"c{101 + n % 100}", start=start + n // 100 * 900, seconds=600)
        for n in range(WAITERS):
            cell, headers = (
                f"c{1 + n // 2 % 50 + n % 2 * 100:03}",
                {"Authorization": f"Bearer {token}"},
            )
            stack.enter_context(closing(ask(server, headers, ids=[cell], seconds=7200, wait=3000)))
    wait_for(lambda: len(root.pool().waiting) == users * WAITERS, 120)
    return root


def measure(users):
    with CellServer(POOL) as server, ExitStack() as stack:
        root, process = crowd(stack, server, users), psutil.Process(server.process.pid)
        process.cpu_percent()
        time.sleep(IDLE_SECONDS)
        idle, times = process.cpu_percent(), []
        for _ in range(RESERVES):
            began = time.perf_counter()
            lease = root.reserve(2)
            times.append((time.perf_counter() - began) * 1e3)
            root.release(lease.id)
        return idle, median(times), p99(times)


def main():
    for users in (0, 1, 10):
        idle, usual, slow = measure(users)
        what = f"{users * WAITERS} waiters, {users * BOOKINGS} bookings"
        show(f"{what}: idle CPU", f"{idle:.1f}% of a core", "< 10%", idle < 10)
        show("  reserve, median; p99", f"{usual:.1f} ms; {slow:.1f} ms", "p99 < 10 ms", slow < 10)


if __name__ == "__main__":
    main()
