"""What people do on the page once they have signed in."""

import subprocess
import time

HELD = ["Cells", "Holder", "Note"]


def test_a_user_reserves_renews_hands_over_and_releases(open_page):
    page = open_page()
    page.press("#account", "Sign in")
    assert "token" in page.answer(token="lsct_wrong")
    page.sign_in("alice")
    page.go("find=3&where=board=b")
    page.press("#offers", "Reserve")
    assert not page.answer(term="1 hour 30 mins", note="bring-up")
    page.wait_for_rows("leases", HELD, [("c[07-09]", "alice", "bring-up")])
    assert page.client.pool().leases[0].seconds == 5400
    assert "You have c[07-09] until" in page.text("#outcome") and page.focus() == "outcome"

    page.press("#leases", "Renew")
    assert page.each(".ask [name=term]", "node.value") == ["90m"]
    assert "no length of time" in page.answer(term="4")
    page.press("#leases", "Renew")
    assert not page.answer(term="4h")
    page.wait_for_text("#leases", "in 4 h")
    page.press("#leases", "Release")
    assert not page.answer(ids="c09")
    page.wait_for_signs("......##....")
    page.press("#leases", "Hand over")
    assert 'no user "bobby"' in page.answer(user="bobby")
    page.press("#leases", "Hand over")
    assert not page.answer(user="bob")
    only = "Only bob or a manager can change it."
    page.wait_for_rows("leases", [*HELD, ""], [("c[07-08]", "bob", "bring-up", only)])
    page.wait_for_text("#outcome", "Handed c[07-08] over to bob. bob has c[07-08] until")

    page.press("#account", "Sign out")
    page.wait_for_text("#account", "Sign in")
    assert "lsct_" not in page.browser.execute_script(
        "return JSON.stringify([sessionStorage, localStorage])"
    )


def test_a_booking_is_found_made_and_cancelled(open_page):
    page, start = open_page(), (time.time() // 60 + 120) * 60
    page.client.reserve(12)
    page.sign_in("alice")
    page.go(time.strftime("find=2&for=2h&from=%Y-%m-%dT%H:%M", time.localtime(start)))
    page.press("#offers", "Book")
    assert not page.answer(note="demo")
    page.wait_for_rows("bookings", HELD, [("c[01-02]", "alice", "demo")])
    assert [(b.since, b.expires) for b in page.client.pool().bookings] == [(start, start + 7200)]
    page.press("#bookings", "Cancel")
    assert not page.answer()
    assert page.client.pool().bookings == []


def test_a_wait_can_be_left_and_rides_out_a_restart(open_page):
    page = open_page()
    lease = page.client.reserve(12)
    page.sign_in("alice")
    page.go("find=2")

    def join():
        page.press("#found", "Wait in line")
        assert not page.answer()
        page.wait_for_rows("waiting", ["User", "Wants"], [("alice", "2 cells")])

    join()
    page.press("#wait", "Leave the line")
    page.wait_for_rows("waiting", [], [])
    page.wait_for_text("#outcome", "You have left the line")
    join()
    page.server.kill()
    page.server.start()
    page.client.release(lease.id)
    page.wait_for_text("#outcome", "You have c[01-02]")
    page.wait_for_signs("##..........")


def test_managers_drain_and_resume_and_the_server_has_the_last_word(open_page):
    listed = 'managers: [alice]\npools: {cells: {ids: "c[1-4]"}}'
    page = open_page(listed)
    page.sign_in("alice")
    page.find("[title=c2]").click()
    page.press("#details", "Drain")
    assert page.focus() == "reason"
    assert not page.answer(ids="c[2-3]", reason="new fan")
    page.press("#details", "Close")
    page.wait_for_rows("out", ["Cells", "Reason"], [("c[2-3]", "new fan [alice]")])
    page.press("#out", "Resume")
    assert not page.answer(ids="c2")
    page.wait_for_signs("..x.")

    page.press("#out", "Resume")
    config = page.server.config
    config.write_text(config.read_text().replace("[alice]", "[bob]"))
    page.server.kill()
    page.server.start()
    assert "managers may resume" in page.answer()
    page.wait_for_text("#out", "A manager can resume it.")


def test_another_site_cannot_act_through_a_tunnel_to_the_socket(start_cell_server):
    server = start_cell_server("pools: {cells: {ids: c1}}")
    argv = ["curl", "-s", "--unix-socket", server.dir / "cells.sock", "-d", '{"count": 1}']
    forged = [*argv, "-H", "Origin: http://other.test", "localhost/v1/pools/cells/leases"]
    assert "needs a token" in subprocess.check_output(forged, text=True)
    assert "1 of 1 free" in server.cells("list").stdout


def test_a_search_leads_to_other_pools_and_a_wrong_address_is_explained(open_page):
    page = open_page('pools: {cells: {ids: "c[1-2]"}, rigs: {ids: "r[1-3]"}}')
    page.find("#q").send_keys("r2")
    page.wait_for_text("#matches", "1 cell in rigs")
    page.find("#matches a").click()
    page.wait_for_signs("...")
    page.go("pool=nosuch&find=1&for=9999w&neighbours=0")
    page.wait_for_text("#problem", 'no pool "nosuch"')
    page.wait_for_text("#found", "longer than a year")
    assert not page.find("#neighbours").is_selected()
