"""The page on a real cell."""

import subprocess

import pytest

from tests.support.browser import Page, free_address
from tests.support.waiting import wait_for


@pytest.fixture
def site(start_cluster):
    site = start_cluster(nodes=1)
    site.add_pool('ids: "c[1-4]", hosts: node1')
    return site


@pytest.fixture
def page(site, browser):
    # The server's port is in the cluster's own network.
    address, tunnel = (
        free_address(),
        ["/lib/systemd/systemd-socket-proxyd", site.dir / "cells.sock"],
    )
    with subprocess.Popen(["systemd-socket-activate", "-l", address, *tunnel]) as proxy:
        try:
            page = Page(browser, None, f"http://{address}/", site.cells)
            wait_for(lambda: subprocess.call(["curl", "-so", "/dev/null", page.url]) == 0)
            page.go()
            yield page
        finally:
            browser.get("about:blank")
            proxy.kill()


def test_jobs_leases_their_reasons_and_an_advance_reservation(site, page):
    holder = site.submit("sleep 600", "-l", "cells_ids=c1")
    page.wait_for_rows(
        "leases", ["Cells", "Job", "Expires"], [("c1", f"{holder}.1", "with its job")]
    )
    page.find("#leases a").click()
    page.wait_for_text("#details", f"Job {holder}.1 has c1")
    waiter = site.submit("true", "-l", "cells_ids=c1", user="bob")
    page.go(f"job={waiter}")
    page.wait_for_text("#details", f"c1 is leased to job {holder}.1 (alice)")
    page.press("#details", "Close")
    page.wait_for_text("#waiting", f"c1 is leased to job {holder}.1 (alice)")

    site.qconf("-au", "alice", "arusers")
    site.run("qrsub", "-l", "cells_ids=c4", "-d", "900", user="alice")
    page.wait_for_rows("bookings", ["Cells", ""], [("c4", "alice can end it with qrdel 1.")])
    page.wait_for_signs("#..o")
    site.run("qrdel", "1")
    page.wait_for_signs("#...")


def test_a_kept_lease_shows_its_jobs_and_its_release_warns_of_them(site, page):
    token = site.loadsensors("cells", "token", "create", "page", user="alice").stdout.split()[0]
    page.press("#account", "Sign in")
    page.answer(token=token)
    page.go("find=1")
    page.press("#offers", "Reserve")
    assert not page.answer("keep")
    request = page.text("#outcome code").split()[1:]
    first, second = (site.submit("sleep 600", *request) for _ in range(2))
    page.wait_for_rows("leases", ["Job", "Waiting jobs"], [(f"{first}.1", f"{second} ")])
    page.wait_for_text("#waiting", f"job {first}.1 is running on the lease")
    page.press("#leases", "Release")
    assert "keeps the cells until it ends" in page.text(".ask") and "1 waiting job" in page.text(
        ".ask"
    )
    assert not page.answer()
    page.wait_for_text("#outcome", f"Released c1. Job {first}.1 has c1 until it ends.")
