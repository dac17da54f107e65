"""`loadsensors usage` on the records of conftest.py."""

import base64
import csv
import time

import pytest
from msgspec.structs import replace

from loadsensors.usage.store import Shelf, Stock
from loadsensors.usage.tally import LONGEST_PAUSE, Tally
from tests.support.browser import Page, chromium
from tests.usage.conftest import AWKWARD, HOUR


def picked(rows, fields):
    """With hours in place of seconds."""

    def value(row, field):
        return row[field] and round(row[field] / HOUR, 2) if "_seconds" in field else row[field]

    return [tuple(value(row, field) for field in fields.split()) for row in rows]


def test_how_much_there_was_and_what_became_of_it(records):
    rows = records.rows()
    assert picked(rows, "resource model count held_seconds held_share peak") == [
        ("gpu", None, 6, 14, 0.2333, 3),
        ("gpu", "H100", 2, 12, 0.6, 2),
        ("gpu", "T4", 4, 2, 0.05, 1),
        ("cad", None, 4, 8, 0.2, 2),
    ]
    assert picked(rows[1:], "used_share full_seconds out_of_service_seconds") == [
        (0.35, 5, 2),
        (None, 0, 0),
        (0.1, 1, 0),
    ]
    assert picked(rows, "wait_median wait_p95") == [(20, 600), (600, 600), (None, None), (7, 7)]
    assert picked(rows[3:], "unused_seconds excess_seconds outside_by_user") == [
        (4, 1, {"carol": HOUR})
    ]


def test_a_period_counts_only_its_part_of_a_job(records):
    since = time.strftime("%Y-%m-%d %H:%M", time.gmtime(records.at(4)))
    row = records.rows("--since", since, "--resource", "gpu")[1]
    assert picked([row], "held_seconds full_seconds wait_median") == [(4, 1, None)]


@pytest.mark.parametrize(
    "by, expected",
    {
        "user": [("ann", 12, 5, 50), ("bob", 2, 2, 100)],
        "project": [(AWKWARD, 12, 5, 50), (None, 2, 2, 100)],
        "queue": [("long.q", 12, 7, 58.3), (None, 2, None, None)],
        "model": [("H100", 12, 7, 58.3), ("T4", 2, None, None)],
        "host": [("n1", 12, 7, 58.3), ("n2", 2, None, None)],
    }.items(),
)
def test_who_held_and_who_used(records, by, expected):
    rows = records.rows("--by", by, "--resource", "gpu")
    assert picked(rows, f"{by} held_seconds used_seconds utilisation") == expected


def test_who_wasted_and_who_took_seats(records):
    rows = records.rows("--by", "user", "--resource", "cad")
    assert set(picked(rows, "user unused_seconds excess_seconds outside_seconds")) == {
        ("ann", 4, 0, 0),
        ("bob", 0, 1, 0),
        ("carol", 0, 0, 1),
    }


def test_a_running_job_counts_once_and_a_dead_hosts_only_as_far_as_it_was_seen(records):
    alive, ended = records.use(5, "dan", (9, 12), 1), records.use(6, "dan", (0, 1), 1)
    records.add(Shelf("n3", "gpu", is_gpu=True), [ended], running=[alive, ended])
    records.add(Shelf("n4", "gpu", is_gpu=True), running=[records.use(7, "eve", (1, 4), 1)])
    held = dict(picked(records.rows("--by", "user", "--resource", "gpu"), "user held_seconds"))
    assert (held["dan"], held["eve"]) == (2, 3)


def test_a_damaged_line_costs_only_itself_and_is_counted(records):
    before = records.run("--json").stdout
    for path in (*records.store.rglob("*-??.jsonl"), records.common / "accounting"):
        path.write_bytes(b'gpu\xff\0\n{"version":1,"job":7,"gpu":1}\n' + path.read_bytes())
    done = records.run("--json")
    damaged = 2 * len(list(records.store.rglob("*-??.jsonl")))
    assert done.stdout == before and f"{damaged} damaged lines are left out" in done.stderr
    assert "damaged lines of the accounting are left out" in done.stderr


def test_a_name_is_text_in_a_spreadsheet(records):
    rows = csv.DictReader(records.run("--by", "project", "--csv").stdout.splitlines())
    assert next(rows)["project"] == f"'{AWKWARD}"


@pytest.mark.parametrize(
    "arguments, cause",
    [(("--resource", "gpus"), 'did you mean "gpu"'), (("--since", "1s"), "before --until")],
)
def test_a_mistake_is_named(records, arguments, cause):
    done = records.run(*arguments)
    assert done.returncode and cause in done.stderr


def test_the_page_stands_alone_and_fits_a_phone_and_a_sheet(records, tmp_path):
    records.run("--by", "project", "--html", path := tmp_path / "usage.html")
    with chromium() as browser:
        browser.get(path.as_uri())
        page = Page(browser, None, "", None)
        assert page.each("figure:has(svg path) figcaption") == ["gpu", "gpu H100", "gpu T4", "cad"]
        assert AWKWARD in page.each("td") and not page.each("td b, script, [src], link")
        with page.on_a_phone():
            assert page.each("html", "node.scrollWidth") == [360]
        assert base64.b64decode(browser.print_page()).startswith(b"%PDF")


def test_a_host_that_was_down_or_fails_is_out_of_service():
    tally, stocks = Tally(), [Stock(resource="gpu", total=4)]
    back = 1010 + 2 * LONGEST_PAUSE
    for now, counted in {1000: stocks, 1010: stocks, back: stocks, back + 5: None}.items():
        tally.count(counted, now)
    changes = [(stock.at, stock.out_of_service) for stock in tally.new_stocks]
    assert changes == [(1000, 0), (1010, 4), (back, 0), (back + 5, 4)]


def test_a_host_that_is_still_down_is_out_of_service(records):
    last = replace(records.stock(0, 1, model="L4"), until=records.at(6))
    records.add(Shelf("n3", "gpu", is_gpu=True), stocks=[last])
    assert ("L4", 1, 4) in picked(records.rows(), "model count out_of_service_seconds")


def test_a_standby_host_that_fails_changes_no_figure_of_a_licence(records):
    before = records.rows("--resource", "cad")
    cut_short = records.use(4, "ann", (0, 1), 2, resource="cad", peak_seats=0)
    for host in ("a", "z"):
        failing = records.stock(1, 4, "cad", out_of_service=4)
        records.add(Shelf(host, "lic", is_global=True), [cut_short], [failing])
    assert records.rows("--resource", "cad") == before
