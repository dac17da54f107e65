"""Gives a test its cells. pytest loads this in every run, so the client is imported only on use."""

from __future__ import annotations

from collections.abc import Iterator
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
#: Where a module, say, keeps the leases that its tests share, by request.
_LEASES = pytest.StashKey["dict[str, HeldLease]"]()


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
    if request.node.stash.get(_LEASES, None) is None:  # Its own lease is checked by its release.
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

    asked, scopes = _asked(request), list(_SCOPES)
    scope = max(str(asked.pop("scope", least_scope)), least_scope, key=scopes.index)
    # A function outside any class, for one, has the class scope to itself.
    node = request.node.getparent(_SCOPES[scope]) or request.node
    key = repr(sorted(asked.items()))
    # A fixture of a wider scope may hold these cells already, and the test would wait for itself.
    for holder in node.listchain():
        if key in holder.stash.get(_LEASES, {}):
            return holder.stash[_LEASES][key]  # type: ignore[no-any-return]
    node.addfinalizer((stack := ExitStack()).close)
    note, wait = f"pytest {node.nodeid}"[:500].strip(), _patience(request.config)
    try:
        client = stack.enter_context(closing(Client(pool=asked.pop("pool", None))))
        lease = stack.enter_context(client.hold(**asked, note=note, wait=wait))
    except Error as error:
        hint = ". Wait with --cells-wait 10m" if isinstance(error, Busy) and not wait else ""
        raise pytest.fail.Exception(f"no cells: {error}{hint}", pytrace=False) from None
    node.stash.setdefault(_LEASES, {})[key] = lease
    stack.callback(node.stash[_LEASES].pop, key)
    return lease


def _asked(request: pytest.FixtureRequest) -> dict[str, Any]:
    marker = request.node.get_closest_marker("cells") or pytest.mark.cells.mark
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
