"""The page as it is without signing in, in a real browser and on a real server."""

import getpass
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from loadsensors.cli.cells.listing import SIGNS
from tests.support.waiting import wait_for

ME = getpass.getuser()


def lit(page):
    return page.each("#grid .cell:not(.other)", "node.title")


def test_grid_and_leases_follow_each_change(open_page):
    page = open_page()
    lease = page.client.reserve(ids="c[02-04],c09", note="calibration", seconds=5410)
    page.wait_for_signs(".###....#...")
    assert page.rows("leases", "Cells", "Holder", "Lease", "Note") == [
        ("c[02-04,09]", ME, lease.id, "calibration")
    ]
    [(since, expires)] = page.rows("leases", "Since", "Expires")
    assert re.match(time.strftime(r"%a %-d %b\w? %H:%M \w", time.localtime(lease.since)), since)
    assert "in 1 h 30 min" in expires
    assert page.find("h1").text == "cells: 8 of 12 free"
    assert [
        each
        for each in page.each("button", "node.innerText && node.offsetParent && node.innerText")
        if each
    ] == ["Sign in"] * 2

    webdriver.ActionChains(page.browser).move_to_element(page.find("[title=c03]")).perform()
    page.wait_for_text("#detail", f"c03: leased to {ME}")
    assert "board=a" in page.text("#detail")

    page.client.release(lease.id)
    page.wait_for_signs("." * 12)
    assert page.rows("leases") == []


def test_signs_are_those_of_the_command_line_and_differ(open_page):
    signs = open_page().browser.execute_script("return import('./words.js').then(m => m.SIGNS)")
    assert signs == {state: sign for state, (sign, _) in SIGNS.items()}
    assert len(set(signs.values())) == len(signs)


def test_finding_shows_the_servers_own_offers_and_follows_them(open_page):
    page = open_page()
    page.client.reserve(ids="c08")
    page.go("find=3&where=board=b")
    wait_for(lambda: page.each("#offers code")[:1] == ["c[07,09-10]"])
    assert page.client.offers(3, where={"board": "b"})[0] == ("c07", "c09", "c10")
    assert page.find("[name=board]").get_property("value") == "b"

    page.find("#neighbours").click()
    wait_for(lambda: page.each("#offers code") == ["c[09-11]", "c[10-12]"])
    assert page.each(".offered", "node.title") == ["c09", "c10", "c11"]
    assert page.browser.current_url.endswith("#find=3&where=board=b&neighbours=1")
    page.client.reserve(ids="c10")
    page.wait_for_text("#found", "No set of 3 cells is free")

    for choices, cause in {
        "find=30": "can never give 30 cells",
        "find=eight": '"eight" is no number',
        "find=1&where=bord=b": 'did you mean "board"',
        "find=1&for=soon": '"soon" is no length of time',
    }.items():
        page.go(choices)
        page.wait_for_text("#found", cause)


def test_search_filter_and_grouping_survive_a_reload(open_page):
    page = open_page()
    page.lease_to(("alice", None, ["c01", "c02"]), ("bob", "4211.1", ["c07"]))
    page.client.reserve(ids="c12", note="Burn-in")
    for typed, cells in {"ALICE": ["c01", "c02"], "4211": ["c07"], "burn": ["c12"]}.items():
        page.find("#q").clear()
        page.find("#q").send_keys(typed)
        wait_for(lambda cells=cells: lit(page) == cells and len(page.rows("leases")) == 1)
    page.go("q=c02")
    assert (lit(page), page.rows("leases", "Holder")) == (["c02"], [("alice",)])

    page.go()
    Select(page.find("[name=board]")).select_by_value("b")
    Select(page.find("#group")).select_by_value("board")
    page.find("#user").send_keys("bob")
    page.browser.refresh()
    page.wait_for_rows("leases", ["Cells", "Holder", "Job"], [("c07", "bob", "4211.1")])
    assert (lit(page), page.each("#grid h3")) == (["c07"], ["board: a", "board: b"])


def test_a_user_is_found_in_every_pool(open_page):
    page = open_page('pools: {cells: {ids: "c[1-2]"}, rigs: {ids: "r[1-3]"}}')
    page.lease_to(("bob", None, ["r2"]), pool="rigs")
    page.go("user=bob")
    page.wait_for_signs(".#.")
    page.go()
    page.find("#user").send_keys("bob")
    page.wait_for_text("#matches", "1 cell in rigs")
    assert page.signs() == ".."
    page.lease_to(("bob", None, ["c1"]))
    page.wait_for_rows("leases", ["Pool", "Cells"], [("cells", "c1"), ("rigs", "r2")])
    Select(page.find("#pool")).select_by_value("rigs")
    page.wait_for_signs(".#.")


def test_leased_cells_that_are_broken_or_draining_look_so(open_page):
    page = open_page(
        'pools: {cells: {ids: "c[1-5]", status: "sh -c \'cat DIR/s; :\'", interval: 200ms}}'
    )
    page.wait_for_signs(".....")
    page.client.reserve(ids="c1,c4")
    page.client.drain("c[1-3]", "new fan")
    (page.server.dir / "s").write_text("c4 broken too hot\nc5 broken no clock\n")
    page.wait_for_signs("dxxf!")
    assert page.rows("out", "Cells", "State", "Reason") == [
        ("c1", "draining", f"new fan [{ME}]"),
        ("c[2-3]", "drained", f"new fan [{ME}]"),
        ("c4", "faulty", "too hot"),
        ("c5", "broken", "no clock"),
    ]
    assert "broken: too hot" in page.server.cells("list").stdout


def test_kept_cells_show_and_places_count_among_those_who_want_the_same(open_page):
    page = open_page()
    lease = page.client.reserve(ids="c01,c07")

    def wait(ids):
        with closing(page.server.client()) as other:
            other.release(other.reserve(ids=ids, wait=60).id)

    with ThreadPoolExecutor() as threads:
        for count, ids in enumerate(["c[01-03]", "c07", "c01", "c[03,07]"], 1):
            threads.submit(wait, ids)
            wait_for(lambda count=count: len(page.rows("waiting")) == count)
        places, signs = page.rows("waiting", "Place"), page.signs()
        listed, top = page.server.cells("list").stdout, page.find("#waiting").location["y"]
        headline = page.text("h1")
        page.client.release(lease.id)
    assert headline == "cells: 8 of 12 free"
    assert (places, signs) == ([("1",), ("1",), ("2",), ("3",)], "#kk...#.....")
    assert re.search(rf"c\[02-03\] +kept +{ME}", listed) and top < page.find("#grid").location["y"]
    page.wait_for_rows("waiting", [], [])


def test_the_keyboard_reaches_a_cell_and_its_history(open_page):
    page = open_page()
    page.client.release(page.client.reserve(ids="c12", note="yesterday's run").id)

    def press(*keys):
        webdriver.ActionChains(page.browser).send_keys(*keys).perform()
        return page.browser.switch_to.active_element.get_property("id")

    assert "grid" in (press(Keys.TAB) for _ in range(30))
    press(Keys.DOWN, Keys.RIGHT, Keys.ENTER)
    page.wait_for_rows("past", ["Outcome", "Note"], [("released", "yesterday's run")])
    assert page.text("#details h2").startswith("Cell c12")
    press(Keys.ESCAPE)
    wait_for(lambda: "cell=" not in page.browser.current_url and page.focus() == "grid")


def test_the_timeline_has_past_leases_and_bookings_and_the_chart_each_user(open_page):
    page = open_page()
    page.lease_to(("bob", None, ["c05", "c06"]))
    page.client.release(page.client.reserve(ids="c[01-02]").id)
    page.client.reserve(ids="c[01-02]", start=time.time() + 6 * 3600, seconds=6 * 3600)
    page.go("view=timeline")
    wait_for(
        lambda: (
            page.each("#timeline .bar", "node.className") == ["bar ended", "bar booked", "bar held"]
        )
    )
    assert page.rows("timeline", "Cells") == [("c[01-02]",), ("c[05-06]",)]
    [place] = page.each(
        ".booked", "[node.style.left, node.style.width].map(parseFloat).map(n => n.toFixed(1))"
    )
    assert place == ["62.5", "12.5"]
    assert page.rows("usage", "User", "Leases") == [("bob", "1"), (ME, "1")]
    assert page.each("#usage .bar", "node.style.width")[0] == "100%"


def test_a_phone_loses_no_column_and_no_cell(open_page):
    page = open_page('pools: {cells: {ids: "c[001-300]"}}')
    page.client.reserve(ids="c001", note="n" * 200)
    page.client.drain("c002", "new fan")
    with page.on_a_phone():
        for choices, awaited in {
            "view=timeline": "#timeline .bar",
            "cell=c001": "#past td",
            "find=8": "#offers li",
        }.items():
            page.go(choices)
            wait_for(lambda awaited=awaited: page.each(awaited))
            assert max(page.each("body *", "node.getBoundingClientRect().right")) <= 360
        assert page.each("#grid", "node.scrollHeight - node.clientHeight") == [0]
        assert all(each in page.text("main") for each in ("(in 1 h)", "n" * 200, "new fan"))


def test_notes_reasons_names_and_the_address_stay_text(open_page):
    page, markup = open_page(), "<img src=x onerror=\"document.title='run'\">"
    page.lease_to((markup, None, ["c01"]))
    page.client.reserve(ids="c02", note=markup)
    page.client.drain("c03", markup)
    page.wait_for_rows("leases", ["Holder", "Note"], [(markup, ""), (ME, markup)])
    for choices, where in {
        "": "#out",
        "cell=c02": "#past",
        "view=timeline": "#usage",
        f"find={markup}": "#found",
        f"job={markup}": "#details",
    }.items():
        page.go(choices)
        page.wait_for_text(where, markup)
        assert page.each("img") == []


def test_policy_stops_an_inline_script(open_page):
    page = open_page()
    page.browser.execute_script("""
        document.addEventListener("securitypolicyviolation", () => { window.stopped = true; });
        try { document.body.setAttribute("onclick", "window.ran = true"); } catch {}
        document.body.click();
    """)
    wait_for(lambda: page.browser.execute_script("return window.stopped"))
    assert not page.browser.execute_script("return window.ran")


def test_page_says_when_the_server_hangs_or_is_away_and_recovers(open_page):
    page = open_page()
    page.server.process.send_signal(signal.SIGSTOP)
    page.wait_for_text("#status", "Offline")
    page.browser.execute_script(
        "document.querySelector('main').style.height = '300vh'; scrollTo(0, 300)"
    )
    assert "unreachable" in page.text("#offline") and page.is_in_sight("#offline")
    page.server.kill()
    page.server.start()
    page.client.reserve(ids="c12")
    page.wait_for_signs("...........#")
    assert not page.find("#offline").is_displayed()


def test_busy_pool_of_3000_cells_is_fetched_once_a_second_at_most(open_page):
    page = open_page('pools: {cells: {ids: "c[0001-3000]"}}')
    began = time.monotonic()
    page.browser.execute_script("performance.clearResourceTimings()")
    for _ in range(500):
        page.client.reserve(1)
    page.wait_for_signs("#" * 500 + "." * 2500)
    fetched = page.browser.execute_script(
        "return performance.getEntriesByName(arguments[0]).length", f"{page.url}v1/pools/cells"
    )
    assert 1 <= fetched <= time.monotonic() - began + 2

    assert len(page.rows("leases")) == 200
    page.press("#leases", "Show all")
    assert len(page.rows("leases")) == 500
