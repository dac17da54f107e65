"""What the page says follows the server, and a refusal says why."""

import socket
import threading
import time
from contextlib import closing, contextmanager, suppress

from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from tests.support.browser import free_address
from tests.support.programs import script
from tests.support.waiting import wait_for

LIMITED = 'pools: {cells: {ids: "c[1-6]", limits: {cells: 3, term: 2h, ahead: 7d}}}'
HOUR, DAY = 3600, 86400


def stamp(at):
    return time.strftime("%Y-%m-%dT%H:%M", time.localtime(at))


def reserve(page, choices, **fields):
    page.browser.get(f"{page.url}#{choices}")
    page.press("#offers", "Book" if "from=" in choices else "Reserve")
    return page.answer(**fields)


def test_the_message_follows_its_lease_to_the_end(open_page):
    page = open_page()
    page.sign_in("alice")
    reserve(page, "find=4")
    first = page.text("#outcome")
    page.press("#leases", "Renew")
    page.answer(term="5h")
    until = page.rows("leases", "Expires")[0][0].partition(" (")[0]
    assert f"Renewed c[01-04]. You have c[01-04] until {until}" in page.text("#outcome")
    assert until not in first
    page.press("#leases", "Release")
    page.answer()
    assert page.text("#outcome").split() == ["Released", "c[01-04].", "Dismiss"]

    reserve(page, "find=1")
    page.client.renew(lease := page.client.pool().leases[0].id, 0.1)
    page.wait_for_text("#outcome", f"The lease {lease} has ended.")
    reserve(page, f"find=1&from={stamp(time.time() + 2 * HOUR)}")
    assert "You have booked c01 from" in page.text("#outcome")
    page.press("#bookings", "Cancel")
    page.answer()
    assert page.text("#outcome").startswith("Cancelled the booking of c01.")
    assert "You have" not in page.text("#outcome")
    page.press("#outcome", "Dismiss")
    assert page.focus() != "BODY"


@contextmanager
def stalling_proxy(target, stall):
    """Once `stall` is set, it passes on only the headers of each answer."""

    def pipe(source, sink, is_answer):
        with suppress(OSError), source:
            while data := source.recv(65536):
                if is_answer and stall.is_set():
                    sink.sendall(data.partition(b"\r\n\r\n")[0] + b"\r\n\r\n")
                    source.recv(1)
                    return
                sink.sendall(data)

    def serve():
        with suppress(OSError):
            while near := listener.accept()[0]:
                far = socket.create_connection(target)
                for ends in ((near, far, False), (far, near, True)):
                    threading.Thread(target=pipe, args=ends, daemon=True).start()

    host, port = free_address().split(":")
    with socket.create_server((host, int(port))) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://{host}:{port}/"


def test_an_answer_that_stalls_after_its_headers_is_an_outage(open_page):
    page, stall = open_page(), threading.Event()
    host, port = page.url.split("/")[2].split(":")
    with stalling_proxy((host, int(port)), stall) as page.url:
        page.go("cell=c01")
        stall.set()
        page.wait_for_text("#status", "Offline")
        assert "unreachable" in page.text("#details")
        stall.clear()
        page.client.reserve(1)
        page.wait_for_signs("#" + "." * 11)
        page.wait_for_text("#status", "Live")


def test_the_finders_attributes_do_not_filter_the_tables(open_page):
    page = open_page()
    page.lease_to(("alice", None, ["c01"]), ("alice", None, ["c07"]))
    page.go("where=board=b&user=alice")
    page.wait_for_text("#leases", "2 leases for alice")
    page.go("q=board=b&user=alice")
    page.wait_for_text("#leases", '1 lease for alice with "board=b"')


def test_the_finder_offers_only_what_can_be_had(open_page):
    page = open_page(LIMITED)
    for choices, cause in {
        "find=4": "over the limit of 3",
        "find=1&for=3h": "limits.term",
        f"find=1&from={stamp(time.time() + 8 * DAY)}": "limits.ahead",
        f"find=1&from={stamp(time.time() - HOUR)}": "is in the past",
        f"find=1&from={stamp(time.time() + DAY)[:10]}": "both a date and a time of day",
    }.items():
        page.go(choices)
        page.wait_for_text("#found", cause)
        assert page.each("#offers li") == []
    page.go("find=1")
    page.find("#from").send_keys("01012031")
    page.wait_for_text("#found", "both a date and a time of day")


def test_a_wait_says_why_keeps_its_form_on_a_refusal_and_keeps_its_button(open_page):
    page = open_page(LIMITED)
    page.sign_in("alice")
    reserve(page, "find=2")
    page.wait_for_text("#found", "alice would be over the limit of 3")
    with page.on_a_phone():
        page.press("#found", "Wait in line")
        page.find(".ask [name=note]").send_keys("soak")
        page.find(".ask [name=term]").send_keys(" 9h", Keys.ENTER)
        page.wait_for_text(".ask[open] .bad", "limits.term")
        assert page.is_in_sight(".ask .bad") and page.each("[name=note]", "node.value") == ["soak"]
    assert not page.answer(term="1h")
    page.wait_for_text("#waiting", "alice would be over the limit of 3")
    unload = "return !window.dispatchEvent(new Event('beforeunload', {cancelable: true}))"
    assert page.browser.execute_script(unload)
    assert not reserve(page, "find=1")
    assert "You are number 1 in line for 2 cells" in page.text("#wait")
    page.press("#waiting", "Leave the line")
    wait_for(lambda: not page.text("#wait") and not page.client.pool().waiting)
    assert not page.browser.execute_script(unload) and page.focus() != "BODY"


def test_renew_shows_what_is_allowed_and_cuts_no_lease_unasked(open_page):
    page = open_page(LIMITED)
    page.sign_in("alice")
    reserve(page, "find=1&for=2h")
    page.press("#leases", "Renew")
    assert "cannot last longer, because of the pool's limit of 2h" in page.text(".ask")
    assert "would end the lease sooner" in page.answer(term="90m")
    page.press("#leases", "Renew")
    assert not page.answer("sooner", term="90m")
    (lease,) = page.client.pool().leases
    booking = page.client.reserve(ids="c1", start=lease.expires + 600)
    page.wait_for_rows("bookings", ["Cells"], [("c1",)])
    page.press("#leases", "Renew")
    assert "because of a booking of" in page.text(".ask")
    assert not page.answer()
    assert lease.expires < page.client.lease(lease.id).expires < booking.since


def test_a_booking_shows_in_the_grid_and_its_refusal_is_in_the_readers_zone(open_page):
    page, start = open_page(), (time.time() // 60 + 30) * 60
    page.client.reserve(ids="c01", start=start)
    page.browser.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Kathmandu"})
    try:
        page.go("cell=c01")
        page.wait_for_signs("o" + "." * 11)
        assert "1 of them booked within a day" in page.text("h1")
        assert "Only root or a manager can change it" in page.text("#details")
        page.press("#details", "Sign in")
        page.answer(token=page.server.token_of("alice"))
        page.press("#details", "Reserve")
        there = time.strftime("%H:%M", time.gmtime(start + 5.75 * HOUR))
        assert f"{there} GMT+5:45 until" in page.answer()
    finally:
        page.browser.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": ""})


def test_an_edited_request_is_a_new_one(open_page):
    page = open_page()
    page.sign_in("alice")
    twice = """return import('./taking.js').then(async ({taker}) => {
        const take = taker({name: 'cells'}), cells = [];
        for (const note of ['a', 'a', 'b']) cells.push(...(await take({count: 1, note})).lease.cells);
        return cells;
    })"""
    assert page.browser.execute_script(twice) == ["c01", "c01", "c02"]


def test_a_sign_out_reaches_every_tab_and_a_revoked_token_signs_out(open_page):
    page = open_page()
    page.sign_in("alice")
    first, browser = page.browser.current_window_handle, page.browser
    browser.switch_to.new_window("tab")
    page.go()
    page.press("#account", "Sign in")
    page.answer(token=page.token)
    page.press("#account", "Sign out")
    browser.close()
    browser.switch_to.window(first)
    page.wait_for_text("#account", "Sign in")

    page.sign_in("bob", "stay")
    page.client.revoke_token("tests", "bob")
    page.wait_for_text("#outcome", "You were signed out")
    assert page.text("#account") == "Sign in"


def test_a_later_booking_is_hinted_at_and_its_bar_leads_to_cancel_and_back(open_page):
    page = open_page()
    page.sign_in("alice")
    reserve(page, f"find=1&from={stamp(time.time() + 30 * HOUR)}")
    page.go("view=timeline")
    page.wait_for_text("#later", "1 booking after this period")
    page.find("#later a").click()
    wait_for(lambda: page.each(".bar.booked"))
    page.browser.execute_script("document.querySelector('.bar.booked').click()")
    page.press("#details", "Cancel")
    assert not page.answer() and "Cancelled the booking" in page.text("#details")

    page.go()
    page.find("[title=c03]").click()
    page.wait_for_text("#details", "Cell c03")
    page.browser.back()
    wait_for(lambda: not page.each("#details[open]"))
    assert page.browser.current_url.startswith(page.url)


def test_the_search_finds_what_the_page_prints_and_a_phone_shows_the_answer(open_page):
    page = open_page(
        'pools: {cells: {ids: "c[0001-3000]", attributes: {c2995: {board: b}, c0007: {board: big}}}}'
    )
    page.client.reserve(ids="c[2991-2998]")
    page.client.reserve(ids="c0100", start=time.time() + 9 * DAY, note="Tape-out")
    page.client.drain("c0005", "fan"), page.client.drain("c2000", "bent pin")
    for typed, cells, drains in [
        ("c[2991-2992,2000]", ["c2000", "c2991", "c2992"], [("c2000",)]),
        ("board=b", ["c2995"], []),
        ("drained", ["c0005", "c2000"], [("c0005",), ("c2000",)]),
        ("tape-out", ["c0100"], []),
    ]:
        page.go(f"q={typed}")
        assert page.each("#grid .cell:not(.other)", "node.title") == cells
        assert page.rows("out", "Cells") == drains
    with page.on_a_phone():
        page.go("q=c2993")
        page.browser.execute_script("document.querySelector('#q').scrollIntoView()")
        assert page.is_in_sight("#leases td")


def test_a_link_to_a_user_or_a_cell_covers_every_pool(open_page):
    page = open_page('pools: {cells: {ids: "c[1-2]"}, rigs: {ids: "r[1-3]"}}')
    page.lease_to(("bob", None, ["r2"]), pool="rigs")
    page.lease_to(("bob", None, ["c1"]))
    with closing(page.server.client()) as client:
        client.drain("r3", "fan")
    page.go("user=bob&view=timeline")
    page.wait_for_rows("timeline", ["Cells"], [("c1 in cells",), ("r2 in rigs",)])
    assert page.rows("out", "Cells", "Pool") == [("r3", "rigs")]
    page.go("cell=r2")
    page.wait_for_text("#details", "leased to bob")


def test_the_finder_compares_and_takes_a_value_with_a_comma(open_page):
    page = open_page(
        'pools: {cells: {ids: "c[1-3]", attributes: {c1: {rev: 1}, c2: {rev: 2, use: "a,b=c"}, c3: {rev: 3}}}}'
    )
    page.find("#with").send_keys("rev>=2")
    wait_for(lambda: page.each("#offers code") == ["c2", "c3"])
    Select(page.find("[name=use]")).select_by_visible_text("a,b=c")
    wait_for(lambda: page.each("#offers code") == ["c2"])
    page.client.reserve(ids="c2")
    page.sign_in("alice")
    page.press("#found", "Wait in line")
    assert not page.answer()
    page.wait_for_text("#wait", "c2 is leased to")


def test_a_pool_for_some_users_says_so(open_page):
    page = open_page('pools: {cells: {ids: "c[1-2]", users: [bob]}}')
    page.go("find=1")
    page.wait_for_text("#found", "The pool cells is only for bob.")
    page.sign_in("alice")
    page.wait_for_text("#found", "alice may not use the pool cells")
    page.find("[title=c1]").click()
    page.wait_for_text("#details", "only for bob")
    assert page.each("#facts button") == []


def test_a_link_to_a_job_runs_no_qstat_where_no_pool_has_hosts(open_page, tmp_path):
    page = open_page()
    script(tmp_path / "qstat", f"touch {tmp_path}/ran")
    page.server.kill()
    page.server.env = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    page.server.start()
    page.go("job=7")
    page.wait_for_text("#details", "it knows of no jobs")
    assert not (tmp_path / "ran").exists()
