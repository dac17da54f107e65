"""The manual's commands are run as they stand, and its generated page is up to date."""

import re
import shutil
import subprocess

import pytest

from tests.support.programs import BIN, CHECKOUT, parse_report

PAGES = [*sorted(CHECKOUT.glob("*.md")), *sorted((CHECKOUT / "docs").glob("*.md"))]


def shell_blocks(page):
    return re.findall(r"```sh\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


def test_the_reference_is_what_the_code_makes():
    made = subprocess.check_output(
        [BIN / "python", "docs/make_reference.py"], cwd=CHECKOUT, text=True
    )
    assert made == (CHECKOUT / "docs/reference.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_has_its_target(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ]


@pytest.mark.packaging
def test_the_readmes_commands_start_the_demo_print_a_report_and_run_what_ci_runs(tmp_path):
    demo, install, test = shell_blocks("README.md")
    assert demo == "tests/run demo\n"
    shutil.copytree(
        CHECKOUT,
        tmp_path / "checkout",
        ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info"),
    )
    printed = subprocess.check_output(
        f"export HOST=node1; {install}", shell=True, cwd=tmp_path / "checkout", text=True
    )
    assert int(parse_report(printed[printed.rindex("begin\n") :])["scratch"]) > 0
    assert test.strip() in (CHECKOUT / ".ci/run").read_text()
