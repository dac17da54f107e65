"""The cell server's page in a real browser."""

import os
import shutil
import socket
from contextlib import closing, contextmanager

from selenium import webdriver
from selenium.webdriver.common.by import By

from loadsensors.cells.pools import Pool
from loadsensors.cellserver.leases.ledger import Ledger
from loadsensors.cellserver.leases.rules import LeaseRules, terms

from .programs import require
from .waiting import wait_for

FLAGS = [
    "--headless=new",
    "--window-size=1280,1000",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-extensions",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    # Whatever the flags above miss finds no host.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    require(not (program and driver) and "needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    # With both paths given, Selenium downloads nothing.
    options.binary_location = program
    for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


class Page:
    def __init__(self, browser, server, url, client):
        self.browser, self.server, self.url, self.client = browser, server, url, client

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def each(self, selector, expression="node.textContent"):
        """In one step, so that no redraw comes between two nodes."""
        script = f"return [...document.querySelectorAll(arguments[0])].map(node => {expression})"
        return self.browser.execute_script(script, selector)

    def signs(self):
        return "".join(self.each("#grid .cell"))

    def wait_for_signs(self, signs):
        wait_for(lambda: self.signs() == signs, what=f"the grid {signs[:60]}")

    def go(self, choices=""):
        self.browser.get("about:blank")
        self.browser.get(f"{self.url}#{choices}")
        wait_for(lambda: self.find("main").is_displayed())

    def text(self, selector):
        return " ".join(self.each(selector, "node.innerText"))

    def wait_for_text(self, selector, text):
        try:
            wait_for(lambda: text in self.text(selector))
        except AssertionError:
            raise AssertionError(f"{selector} has {self.text(selector)!r}, not {text!r}") from None

    def rows(self, table, *columns):
        cells = "Object.fromEntries([...node.cells].map(c => [c.dataset.label, c.textContent]))"
        rows = self.each(f"#{table} tbody tr", cells)
        return [tuple(row.get(column, "") for column in columns) for row in rows]

    def wait_for_rows(self, table, columns, rows):
        wait_for(lambda: self.rows(table, *columns) == rows, what=f"{rows} in {table}")

    def press(self, within, text):
        self.wait_for_text(f"{within} button", text)
        self.find(within).find_element(By.XPATH, f".//button[.='{text}']").click()

    def answer(self, *ticks, **fields):
        """Fills in the dialog that asks, and gives its refusal if there is one."""
        for name in ticks:
            self.find(f".ask [name={name}]").click()
        for name, text in fields.items():
            (field := self.find(f".ask [name={name}]")).clear()
            field.send_keys(text)
        self.find(".ask .main").click()
        wait_for(lambda: not self.each(".ask .main:disabled"))
        if refusal := self.text(".ask[open] .bad"):
            self.press(".ask", "Back")
        wait_for(lambda: not self.each(".ask"))
        return refusal

    def sign_in(self, user, *ticks):
        self.press("#account", "Sign in")
        self.token = self.server.token_of(user)
        assert not self.answer(*ticks, token=f" {self.token} ")

    def focus(self):
        """The id or the name of what has the focus, or else its tag."""
        script = "const node = document.activeElement; return node.id || node.name || node.tagName"
        return self.browser.execute_script(script)

    def is_in_sight(self, selector):
        test = "(({top, bottom}) => top >= 0 && top < bottom && bottom <= innerHeight)"
        return self.each(selector, f"{test}(node.getBoundingClientRect())")[:1] == [True]

    @contextmanager
    def on_a_phone(self):
        size = {"width": 360, "height": 640, "deviceScaleFactor": 1, "mobile": True}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        try:
            yield
        finally:
            self.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})

    def lease_to(self, *leases, pool="cells"):
        """Through the ledger: a test can call neither as any user nor as a job."""
        self.server.kill()
        with closing(Ledger(self.server.dir / "cells.db")) as ledger:
            rules = LeaseRules(
                ledger, {pool: Pool(ids=tuple(c for *_, ids in leases for c in ids))}
            )
            state = rules.pool(pool)
            for owner, job, ids in leases:
                rules.take(state, state.layout.mask(ids), terms(owner, 3600, job=job))
        self.server.start()
