"""A report as one HTML file, which loads nothing and runs no script."""

import re
import time
from collections.abc import Iterator
from html import escape
from importlib import resources

import pygal
from pygal.style import Style

from loadsensors.reports import tables
from loadsensors.reports.report import Report
from loadsensors.reports.tables import Table
from loadsensors.reports.totals import Course, Total

MOST_HOLDERS = 10
LABELS = 4
#: From the bottom of a chart to its top.
COLOURS = {
    "used": "#1d4f9f",
    "held": "#8fb4ee",
    "used outside": "#e8b93c",
    "out of service": "#c8463d",
    "free": "#e3e7ec",
}
MEANINGS = (
    "<b>Held</b> is the share that jobs and leases had. <b>Used</b> is the share that did work, "
    "where that is measured: GPUs by their utilisation, and licences by the seats checked out. "
    "<b>Full</b> is the time with nothing free. Half of the jobs waited no longer than the "
    "<b>median</b>, and 95% no longer than <b>p95</b>. A dash is unknown."
)


def of(report: Report) -> str:
    period = " to ".join(_day(at, "%-d %B %Y, %H:%M") for at in (report.since, report.until))
    style = (resources.files(__package__) / "page.css").read_text()
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Cluster usage, {period}</title>
<style>{style}</style>
</head>
<body>
<h1>Cluster usage</h1>
<p>{period} {escape(time.strftime("%Z"))}</p>
{"".join(_parts(report))}
</body>
</html>
"""


def _parts(report: Report) -> Iterator[str]:
    totals = [total for total, _ in report.totals]
    yield from (f'<p class="gap">Note: {escape(gap)}.</p>' for gap in report.gaps)
    yield f"{_table(tables.of_totals(totals))}<p>{MEANINGS}</p>"
    keys = (
        f'<li><i style="background: {colour}"></i>{name}</li>' for name, colour in COLOURS.items()
    )
    yield f'<h2>Over time</h2><ul>{"".join(keys)}</ul><div class="charts">'
    yield from (_figure(report, total, course) for total, course in report.totals)
    yield "</div>"
    if (licences := tables.of_licences(totals)).rows:
        yield f"<h2>Licence seats that were wasted or taken</h2>{_table(licences)}"
    yield f"<h2>By {report.by}</h2>"
    for name in dict.fromkeys(total.resource for total in totals):
        own = [row for row in report.holders if row["resource"] == name]
        yield _table(tables.of_holders(report.by or "", own[:MOST_HOLDERS])) if own else ""
        yield f"<p>And {len(own) - MOST_HOLDERS:,} more.</p>" * (len(own) > MOST_HOLDERS)


def _table(table: Table) -> str:
    titles = [escape(column.replace("_", " ")) for column in table.columns]
    head = "".join(f"<th>{title}</th>" for title in titles)
    rows = (
        "".join(
            f'<td data-label="{t}">{escape(text)}</td>' for t, text in zip(titles, row, strict=True)
        )
        for row in table.rows
    )
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _figure(report: Report, total: Total, course: Course) -> str:
    if not max(*course.total, *course.held):
        return ""
    name = escape(" ".join(filter(None, [total.resource, total.model])))
    return f"<figure><figcaption>{name}</figcaption>{_chart(report, course)}</figure>"


def _chart(report: Report, course: Course) -> str:
    """It has only our own words and numbers in it."""
    sizes = {"label_font_size": 15, "major_label_font_size": 15, "font_family": "sans-serif"}
    looks = Style(
        background="white",
        plot_background="white",
        opacity=1,
        colors=tuple(COLOURS.values()),
        **sizes,
    )
    chart = pygal.StackedLine(
        style=looks,
        js=[],
        width=520,
        height=240,
        margin_right=36,
        fill=True,
        show_dots=False,
        show_legend=False,
        include_x_axis=True,
        max_scale=5,
        min_scale=2,
        truncate_label=-1,
    )
    points, length = len(course.total), report.until - report.since
    layout = "%-d %b" if length > 4 * 86400 else "%a %H:%M"
    at_labels = {round(n * (points - 1) / LABELS) for n in range(LABELS + 1)}
    chart.x_labels = [
        _day(report.since + length * at / max(points - 1, 1), layout) * (at in at_labels)
        for at in range(points)
    ]
    taken = zip(course.total, course.held, course.outside, course.out_of_service, strict=True)
    idle = [held - used for held, used in zip(course.held, course.used, strict=True)]
    free = [total - sum(parts) for total, *parts in taken]
    layers = course.used, idle, course.outside, course.out_of_service, free
    for name, layer in zip(COLOURS, layers, strict=True):
        chart.add(name, [round(max(value, 0), 2) for value in layer])
    svg = chart.render(is_unicode=True, disable_xml_declaration=True)
    return re.sub(r"<script.*?</script>", "", svg, flags=re.DOTALL)


def _day(moment: float, layout: str) -> str:
    return time.strftime(layout, time.localtime(moment))
