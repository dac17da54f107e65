"""A pool's `status`, `acquire` and `release`, with the example that we ship."""

from contextlib import ExitStack, closing

import psutil
import pytest

from loadsensors.cells.client import Busy, Unavailable
from tests.cellserver.users import ask, granted, states, view, wait_for_states
from tests.support.programs import CHECKOUT, script, write
from tests.support.waiting import wait_for

# A file VERB.FIRST_ID.fail fails that call. One that ends in .before or .after holds it up there.
MANAGER = """
    flag={folder}/$1.${{2:-all}}
    pause() {{ while [ -e "$flag.$1" ]; do touch "$flag.reached"; sleep 0.05; done; }}
    if [ -e "$flag.fail" ]; then echo "it is stuck" >&2; exit 1; fi
    pause before
    HARDWARE_STATE={folder} {example} "$@" || exit
    pause after
"""


class Machine:
    def __init__(self, folder, start_cell_server, stack):
        self.folder, self._start, self._stack = folder, start_cell_server, stack
        example = CHECKOUT / "config/hardware-manager"
        self._manager = script(folder / "manager", MANAGER.format(folder=folder, example=example))

    def section(self, verbs, ids="c[1-4]", timeout="1m"):
        commands = "".join(f", {verb}: {self._manager} {verb}" for verb in verbs.split())
        return f"pools: {{cells: {{ids: '{ids}', interval: 100ms, timeout: {timeout}{commands}}}}}"

    def serve(self, verbs, **options):
        server = self._start(self.section(verbs, **options))
        return server, self._stack.enter_context(closing(server.client()))

    def set(self, name, text=""):
        self._stack.callback(self.clear, name)
        write(self.folder / name, text)

    def clear(self, name):
        (self.folder / name).unlink(missing_ok=True)

    def wait_at(self, call):
        wait_for((self.folder / f"{call}.reached").exists)

    def busy(self):
        return sorted(path.stem for path in self.folder.glob("*.busy"))


@pytest.fixture
def machine(tmp_path, start_cell_server):
    with ExitStack() as stack:
        yield Machine(tmp_path, start_cell_server, stack)


def test_the_manager_hears_of_each_lease_and_each_cell_that_comes_back(machine):
    server, client = machine.serve("status acquire release")
    lease = client.reserve(2, wait=60)
    assert machine.busy() == ["c1", "c2"]
    client.release(lease.id, "c1")
    wait_for_states(server, free="c[1,3-4]", leased="c2")
    assert machine.busy() == ["c2"]
    client.renew(lease.id, 0.1)
    wait_for_states(server, free="c[1-4]")
    assert machine.busy() == []


def test_cells_that_status_calls_busy_or_broken_are_not_given_out(machine):
    machine.set("c1.busy", "carol")
    machine.set("c2.broken", "no clock")
    server, client = machine.serve("status")
    wait_for_states(server, busy="c1", broken="c2", free="c[3-4]")
    assert client.reserve(2).cells == ("c3", "c4")
    with pytest.raises(Busy, match=r"c2 is broken \(no clock\)"):
        client.reserve(ids="c2")
    waiter = ask(server, count=1, wait=60)
    machine.clear("c1.busy")
    assert granted(waiter)["cells"] == ["c1"]


def test_no_cell_is_given_out_while_status_fails(machine):
    server, client = machine.serve("status")
    client.reserve(1, wait=60)
    machine.set("status.all.fail")
    wait_for_states(server, leased="c1", unknown="c[2-4]")
    with pytest.raises(Busy, match="it is stuck"):
        client.reserve(1)
    machine.clear("status.all.fail")
    wait_for_states(server, leased="c1", free="c[2-4]")


def test_a_refusal_tries_another_set(machine):
    machine.set("c1.busy")
    server, client = machine.serve("acquire release", ids="c[1-5]")
    assert client.reserve(2).cells == ("c3", "c4")
    with pytest.raises(Busy, match=r"the hardware manager refused .*c1 is not free"):
        client.reserve(ids="c[1-2]")
    assert states(server) == {"free": "c[1-2,5]", "leased": "c[3-4]"}


def test_a_refusal_tries_a_set_that_overlaps_if_there_is_no_other(machine):
    machine.set("c1.busy")
    _, client = machine.serve("acquire")
    assert client.reserve(3).cells == ("c2", "c3", "c4")


def test_a_waiter_gets_past_any_number_of_refused_cells(machine):
    for number in range(1, 12):
        machine.set(f"c{number}.busy")
    _, client = machine.serve("acquire", ids="c[1-12]")
    assert client.reserve(1, wait=20).cells == ("c12",)


def test_a_waiter_asks_again_for_what_was_refused(machine):
    machine.set("c1.busy")
    machine.set("acquire.c1.before")
    server, client = machine.serve("acquire")
    waiter = ask(server, ids=["c1"], wait=60)
    machine.wait_at("acquire.c1")
    version = client.pool().version
    machine.clear("acquire.c1.before")
    client.pool(after=version)
    machine.clear("c1.busy")
    granted(waiter)


def test_a_failed_release_drains_the_cells_and_keeps_an_earlier_reason(machine):
    machine.set("release.c1.fail")
    server, client = machine.serve("acquire release")
    lease = client.reserve(2)
    client.drain("c2", "bad fan")
    client.release(lease.id)
    wait_for_states(server, drained="c[1-2]", free="c[3-4]")
    first, second, *_ = view(server).cells
    assert "it is stuck" in first.reason and second.reason.startswith("bad fan")


def test_a_slow_command_blocks_nobody_else(machine):
    machine.set("acquire.c1.before")
    machine.set("release.c2.before")
    server, client = machine.serve("acquire release")
    slow = ask(server, ids=["c1"])
    machine.wait_at("acquire.c1")
    client.release(client.reserve(ids="c2").id)
    machine.wait_at("release.c2")
    assert client.reserve(2).cells == ("c3", "c4")
    assert states(server) == {"leased": "c[1,3-4]", "resetting": "c2"}
    machine.clear("acquire.c1.before")
    granted(slow)


def test_a_retry_during_acquire_gets_the_lease_of_the_first_try(machine):
    machine.set("acquire.c1.after")
    server, _ = machine.serve("acquire")
    with closing(ask(server, {"Idempotency-Key": "k"}, count=1)):
        machine.wait_at("acquire.c1")
    retry = ask(server, {"Idempotency-Key": "k"}, count=1)
    assert states(server)["leased"] == "c1"
    machine.clear("acquire.c1.after")
    assert granted(retry)["cells"] == machine.busy() == ["c1"]


def test_an_acquire_that_times_out_is_undone(machine):
    machine.set("acquire.c1.after")
    server, client = machine.serve("acquire release", timeout="3s")
    with pytest.raises(Unavailable, match="timed out after 3s"):
        client.reserve(1)
    wait_for_states(server, free="c[1-4]")
    assert machine.busy() == []


def test_a_crash_between_their_step_and_ours_loses_no_cell(machine):
    calls = {"acquire.c1": "after", "release.c2": "before", "release.c3": "after"}
    for call, moment in calls.items():
        machine.set(f"{call}.{moment}")
    server, client = machine.serve("acquire release")
    kept = client.reserve(ids="c4")
    for cell in ("c2", "c3"):
        client.release(client.reserve(ids=cell).id)
    with closing(ask(server, ids=["c1"])):
        for call in calls:
            machine.wait_at(call)
        commands = psutil.Process(server.process.pid).children()
        server.kill()
    for command in commands:
        command.kill()
    for call, moment in calls.items():
        machine.clear(f"{call}.{moment}")
    assert machine.busy() == ["c1", "c2", "c4"]
    server.configure(machine.section("acquire release", timeout="3s"))
    server.start()
    wait_for_states(server, free="c[1-3]", leased="c4")
    assert (machine.busy(), view(server).leases) == (["c4"], [kept])
