"""The manual's commands are run as they stand, and its generated pages are up to date."""

import re
import shutil
import subprocess

import pytest

from docs import make_reference
from tests.support.programs import CHECKOUT, parse_report

PAGES = [*sorted(CHECKOUT.glob("*.md")), *sorted((CHECKOUT / "docs").glob("*.md"))]


def shell_blocks(page):
    return re.findall(r"```sh\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("name", make_reference.PAGES)
def test_a_generated_page_is_what_the_code_makes(name):
    made = make_reference.page(make_reference.PAGES[name])
    assert made == (CHECKOUT / "docs" / name).read_text(), "run: python -m docs.make_reference"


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
def test_the_readmes_commands_print_a_report_and_run_what_ci_runs(tmp_path):
    install, test = shell_blocks("README.md")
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
