"""Takes the manual's pictures: `python -m docs.make_pictures`, as root."""

import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks import usage
from tests.cellserver.users import stand_in_line
from tests.support.browser import Page, chromium, free_address
from tests.support.cell_server import CellServer
from tests.support.waiting import wait_for

HOUR = 3600
POOL = 'ids: "c[001-300]", attributes: {"c[001-150]": {board: a}, "c[151-300]": {board: b}}'


def furnish(server: CellServer, stack: ExitStack) -> None:
    tokens = {user: server.token_of(user) for user in ("alice", "bob")}
    alice, bob, root = (
        stack.enter_context(closing(server.client(token=token)))
        for token in (*tokens.values(), None)
    )
    alice.reserve(ids="c[001-040]", seconds=6 * HOUR, note="nightly regression", keep=True)
    bob.reserve(ids="c[151-182]", seconds=3 * HOUR, note="bring-up")
    bob.reserve(ids="c[241-260]", start=time.time() + 5 * HOUR, seconds=8 * HOUR, note="demo")
    alice.reserve(ids="c[101-108]", start=time.time() + 30 * HOUR, seconds=4 * HOUR)
    root.drain("c[071-072]", "bent pin")
    as_bob = {"Authorization": f"Bearer {tokens['bob']}"}
    stack.enter_context(closing(stand_in_line(server, headers=as_bob, ids=["c[037-044]"])))


def take(page: Page, choices: str, awaited: str, name: str) -> None:
    page.go(choices)
    wait_for(lambda: page.each(awaited))
    save(page, name)


def take_usage(page: Page) -> None:
    """Of an invented cluster."""
    with tempfile.TemporaryDirectory() as folder:
        env, path = usage.invent(Path(folder), 12, 2000), Path(folder, "usage.html")
        usage.measure(env, "--by", "project", "--html", path)
        page.browser.get(path.as_uri())
        save(page, "usage.png")


def save(page: Page, name: str) -> None:
    height = round(page.each("html", "node.offsetHeight")[0])
    size = {"width": 1100, "height": height, "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    page.browser.save_screenshot(Path(__file__).with_name(name))


def main() -> None:
    address = free_address()
    section = f'listen: ["unix:DIR/cells.sock", "{address}"]\npools: {{cells: {{{POOL}}}}}'
    with CellServer(section) as server, chromium() as browser, ExitStack() as stack:
        furnish(server, stack)
        browser.set_window_size(1100, 900)
        page = Page(browser, server, f"http://{address}/", None)
        take(page, "find=8&where=board=b&neighbours=1", "#offers li", "cells.png")
        take(page, "view=timeline", "#usage .bar", "cell-timeline.png")
        take_usage(page)


if __name__ == "__main__":
    main()
