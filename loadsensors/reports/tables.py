"""A report's tables, in words, for a terminal and for the page. No I/O."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from loadsensors.reports.holders import Row
from loadsensors.reports.totals import Total
from loadsensors.text.units import format_duration

UNKNOWN = "-"
MOST_OUTSIDERS = 5
#: Shows a share.
Bar = Callable[[float], str]


class Table(NamedTuple):
    columns: list[str]
    rows: list[list[str]]


def percent(share: float) -> str:
    return f"{share:.0%}"


def of_totals(totals: list[Total], bar: Bar = percent) -> Table:
    columns = "resource model count held used peak full out_of_service wait_median wait_p95 waiting"
    rows = [
        [
            total.resource,
            total.model or "",
            _shown(total.count, _number),
            _shown(total.held_share, bar),
            _shown(total.used_share, bar),
            _number(total.peak),
            _shown(total.full_seconds, _span),
            _shown(total.out_of_service_share, percent),
            _shown(total.wait_median, _span),
            _shown(total.wait_p95, _span),
            _waiting(total),
        ]
        for total in totals
    ]
    return _filled(columns.split(), rows)


def of_licences(totals: list[Total]) -> Table:
    columns = "licence never_checked_out_hours beyond_request_hours outside_hours outside_users"
    rows = [
        [
            total.resource,
            *(_shown(s, _hours) for s in (total.unused_seconds, total.excess_seconds)),
            _hours(sum((total.outside_by_user or {}).values())),
            ", ".join(_outsiders(total.outside_by_user or {})),
        ]
        for total in totals
        if total.kind == "licences"
    ]
    return Table(columns.split(), rows)


def of_holders(by: str, holders: list[Row], bar: Bar = percent) -> Table:
    columns = f"resource {by} held_hours used_hours utilisation"
    licences = {
        "unused_seconds": "never_checked_out_hours",
        "excess_seconds": "beyond_request_hours",
        "outside_seconds": "outside_hours",
    }
    rows = [
        [
            str(row["resource"]),
            str(row[by] or "(none)"),
            *(_shown(row[field], _hours) for field in ("held_seconds", "used_seconds")),
            _shown(row["utilisation"], lambda own: bar(own / 100)),
            *("" if row[field] is None else _shown(row[field], _hours) for field in licences),
        ]
        for row in holders
    ]
    return _filled([*columns.split(), *licences.values()], rows)


def _filled(columns: list[str], rows: list[list[str]]) -> Table:
    """Without the columns that are empty."""
    used = [at for at in range(len(columns)) if not rows or any(row[at] for row in rows)]
    return Table([columns[at] for at in used], [[row[at] for at in used] for row in rows])


def _shown(value: str | float | None, show: Callable[[float], str]) -> str:
    return UNKNOWN if value is None else show(float(value))


def _number(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.{0 if seconds >= 360_000 else 1 if seconds >= 3600 else 3}f}"


def _span(seconds: float) -> str:
    return format_duration(round(seconds)) if seconds >= 0.5 else "0s"


def _waiting(total: Total) -> str:
    if not total.waiting:
        return _shown(total.waiting, _number)
    return f"{total.waiting:,} (up to {_span(total.longest_waiting or 0)})"


def _outsiders(seconds_by_user: dict[str, float]) -> Iterator[str]:
    users = list(seconds_by_user.items())
    yield from (f"{user} {_hours(seconds)}" for user, seconds in users[:MOST_OUTSIDERS])
    if len(users) > MOST_OUTSIDERS:
        yield f"and {len(users) - MOST_OUTSIDERS} more"
