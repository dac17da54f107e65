"""A pool as the config describes it."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

from loadsensors.errors import Refused
from loadsensors.options import CommandLine, Count, Doc, Duration, Hosts, OptionError
from loadsensors.runtime import accounts
from loadsensors.text import excerpt, ranges, suggest
from loadsensors.text.units import format_duration

Ids = Hosts  # The same ranges.
#: After a restart, the history tells which running jobs have given their cells back.
LEAST_HISTORY = 86400


@dataclass(kw_only=True)
class Limits:
    cells: Annotated[
        Count | None, Doc("The most cells of one user, in jobs, leases and bookings together.")
    ] = None
    term: Annotated[
        Duration | None, Doc("The longest that a lease may last, with its renewals.")
    ] = None
    ahead: Annotated[
        Duration | None, Doc("How far ahead a booking may start. Default: a year.")
    ] = None

    def check(self) -> None:
        if self.cells == 0:
            raise OptionError("cells", "expected 1 or more; leave it out for no limit")

    def require(self, pool: str, count: int, seconds: float) -> None:
        """Raises Refused for what one user could never have. An unknown duration passes."""
        if self.cells and count > self.cells:
            raise Refused(f"{count} cells are over {self.of_cells(pool)}")
        if self.term and self.term < seconds < math.inf:
            term = format_duration(self.term)
            raise Refused(
                f"it would last over the limit of {term} in the pool {pool} (limits.term)"
            )

    def of_cells(self, pool: str) -> str:
        return f"the limit of {self.cells} for each user in the pool {pool} (limits.cells)"


@dataclass(kw_only=True)
class Pool:
    ids: Annotated[Ids, Doc("The cells, such as c[001-300].")]
    hosts: Annotated[
        Hosts | None, Doc("The exec hosts that reach the hardware. Default: not for jobs.")
    ] = None
    users: Annotated[
        tuple[str, ...] | None,
        Doc('Who may use it, besides managers. `"@emu"` is a Unix group. Default: everyone.'),
    ] = None
    attributes: Annotated[
        dict[str, dict[str, str]], Doc("`ids: {name: value}`, for `--where`. Later entries win.")
    ] = field(default_factory=dict)
    contiguous: Annotated[bool, Doc("A lease's cells must be neighbours.")] = False
    sets: Annotated[
        dict[str, Ids], Doc("`name: ids`. If there are any, only these combinations are leased.")
    ] = field(default_factory=dict)
    keep_failed: Annotated[
        Duration | None, Doc("How long a failed job's cells stay leased to its owner.")
    ] = None
    earmark_for: Annotated[
        Duration, Doc("How long a waiting job may keep cells idle, before it pauses for as long.")
    ] = 3600.0
    limits: Annotated[Limits, Doc("For each user. Managers are exempt.")] = field(
        default_factory=Limits
    )
    keep_history: Annotated[
        Duration | None, Doc("Delete uses that ended longer ago. Default: keep them for ever.")
    ] = None
    offers: Annotated[
        CommandLine | None,
        Doc("Prints the sets that the site's own server would accept, best first."),
    ] = None
    status: Annotated[
        CommandLine | None, Doc("Prints `IDS busy` and `IDS broken` lines, for cells to keep back.")
    ] = None
    acquire: Annotated[
        CommandLine | None, Doc("Gets a lease's ids first. Any status but 0 refuses that set.")
    ] = None
    release: Annotated[
        CommandLine | None, Doc("Gets the ids when they come back. A failure drains them.")
    ] = None
    timeout: Annotated[Duration, Doc("How long each of those commands may take.")] = 30.0
    interval: Annotated[Duration, Doc("How often `status` runs.")] = 2.0
    user: Annotated[str | None, Doc("Whom to run the commands as. Default: the server's user.")] = (
        None
    )

    def check(self) -> None:
        if not self.ids or any(cell.startswith("@") for cell in self.ids):
            raise OptionError("ids", "expected ids such as c[001-300]")
        if self.sets and self.contiguous:
            raise OptionError("contiguous", "a pool with `sets` leases only those")
        if self.keep_history and self.keep_history < LEAST_HISTORY:
            raise OptionError("keep_history", "expected 1d or more")
        for name, cells in self.sets.items():
            self._check_known("sets", cells)
            if not cells:
                raise OptionError("sets", f"{name} is empty")
        for written in self.attributes:
            try:
                cells = ranges.expand(written)
            except ValueError as error:
                raise OptionError("attributes", f'{error}, in "{written}"') from None
            self._check_known("attributes", cells)

    def why_closed_to(self, user: str, name: str) -> str | None:
        if self.users is None or accounts.is_listed(user, self.users):
            return None
        users = excerpt(", ".join(self.users)) or "the managers"
        return f"{user} may not use the pool {name}, which is for {users}"

    def attributes_by_cell(self) -> dict[str, dict[str, str]]:
        found: dict[str, dict[str, str]] = {}
        for written, values in self.attributes.items():
            for cell in ranges.expand(written):
                found[cell] = found.get(cell, {}) | values
        return found

    @cached_property
    def known(self) -> frozenset[str]:
        return frozenset(self.ids)

    def _check_known(self, option: str, cells: tuple[str, ...]) -> None:
        if unknown := sorted(set(cells) - self.known):
            raise OptionError(
                option, f"{unknown[0]} is not in the pool{suggest(unknown[0], self.ids)}"
            )
