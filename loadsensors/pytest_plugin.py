"""Gives a test its cells. pytest loads this in every run, so the client is imported only on use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from loadsensors.cells.client import HeldLease

_SCOPES = {
    "function": pytest.Item,
    "class": pytest.Class,
    "module": pytest.Module,
    "package": pytest.Package,
    "session": pytest.Session,
}
_REQUEST = "count", "ids", "set", "where", "pool", "scope"
#: By the test, class or module that holds each, and by its request. pytest 6 has no stash.
_leases: dict[tuple[object, str], HeldLease] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("loadsensors").addoption(
        "--cells-wait",
        metavar="DURATION",
        help="How long a test stands in line for busy cells, such as 10m. Default: not at all.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "cells(count=1, ids=None, set=None, where=None, pool=None, scope='function'): "
        "the hardware cells that the fixture `cells` leases",
    )
    _patience(config)  # A typo should stop the run before its first test.


@pytest.fixture
def cells(request: pytest.FixtureRequest) -> Iterator[HeldLease]:
    """The lease of the cells that the test's `cells` marker asks for."""
    lease = _lease(request, "function")
    lease.check()
    yield lease
    if all(holder is not request.node for holder, _ in _leases):  # Else its release checks it.
        lease.check()


@pytest.fixture(scope="class")
def class_cells(request: pytest.FixtureRequest) -> HeldLease:
    """The same for a class's own fixtures, by the class's marker."""
    return _lease(request, "class")


@pytest.fixture(scope="module")
def module_cells(request: pytest.FixtureRequest) -> HeldLease:
    """The same for a module's own fixtures, by the module's `pytestmark`."""
    return _lease(request, "module")


def _lease(request: pytest.FixtureRequest, least_scope: str) -> HeldLease:
    from loadsensors.cells.client import Busy, Client, Error

    asked, scopes = _asked(request, least_scope), list(_SCOPES)
    scope = max(str(asked.pop("scope", least_scope)), least_scope, key=scopes.index)
    # As in pytest, a test outside any package has the session's, and one outside any class its own.
    node = request.node.getparent(_SCOPES[scope]) or (
        request.session if scope == "package" else request.node
    )
    key = repr(sorted(asked.items()))
    wider = {own: lease for (at, own), lease in _leases.items() if at in node.listchain()}
    if key in wider:
        return wider[key]
    node.addfinalizer((stack := ExitStack()).close)
    note, wait = f"pytest {node.nodeid}"[:500].strip(), _patience(request.config)
    try:
        _refuse_own(asked, wider.values())
        client = stack.enter_context(closing(Client(pool=asked.pop("pool", None))))
        _leases[node, key] = stack.enter_context(client.hold(**asked, note=note, wait=wait))
    except Error as error:
        hint = ". Wait with --cells-wait 10m" if isinstance(error, Busy) and not wait else ""
        raise pytest.fail.Exception(f"no cells: {error}{hint}", pytrace=False) from None
    stack.callback(_leases.pop, (node, key))
    return _leases[node, key]


def _refuse_own(asked: dict[str, Any], held: Iterable[HeldLease]) -> None:
    from loadsensors.cells.client import Refused
    from loadsensors.cells.picking import expand

    ids = asked.get("ids")
    named = set(expand([ids] if isinstance(ids, str) else ids)) if ids else set()
    for lease in (each for each in held if asked.get("pool", each.pool) == each.pool):
        if own := named.intersection(lease.cells):
            raise Refused(f"this run holds {min(own)} in a wider scope, and would wait for itself")


def _asked(request: pytest.FixtureRequest, scope: str) -> dict[str, Any]:
    marker = request.node.get_closest_marker("cells")
    if not marker and scope != "function":  # Any one cell might not be the one that its tests get.
        pytest.fail(f"{scope}_cells needs a marker `cells` on the {scope}", pytrace=False)
    marker = marker or pytest.mark.cells.mark
    asked = dict(zip(["count"], marker.args, strict=False), **marker.kwargs)
    if len(marker.args) > 1 or not asked.keys() <= set(_REQUEST):
        pytest.fail(f"the marker `cells` takes only {', '.join(_REQUEST)}", pytrace=False)
    if asked.get("scope", "function") not in _SCOPES:
        pytest.fail(f"the scope of `cells` is one of {', '.join(_SCOPES)}", pytrace=False)
    return asked if asked.keys() & {"count", "ids", "set"} else asked | {"count": 1}


def _patience(config: pytest.Config) -> float:
    if (text := config.getoption("--cells-wait")) in (None, "0"):
        return 0
    from loadsensors.text.units import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise pytest.UsageError(f'--cells-wait: {error}, not "{text}"') from None
