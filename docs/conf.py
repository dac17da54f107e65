"""Sphinx's settings. `sphinx-build -W docs build/manual` makes the site."""

import re

project = "loadsensors"
extensions = ["myst_parser"]
myst_heading_anchors = 3
# `--` starts an option here, and is no dash.
smartquotes = False
highlight_language = "text"
html_theme = "furo"
html_title = "loadsensors"
html_show_copyright = False
# For `-b man`, which the packages use.
man_pages = [
    ("commands", "loadsensors", "GPUs, shared hardware and licences for Grid Engine", [], 1),
    ("options", "loadsensors.yaml", "the config of loadsensors", [], 5),
    ("programs", "loadsensors-agent", "the programs that Grid Engine starts", [], 8),
]


def add_sidebar(app, page, source):
    """From the plain lists of index.md, which stay readable in the repository."""
    if page == "index":
        for title, links in re.findall(r"^## (.*)\n\n((?:- .*\n)+)", source[0], re.MULTILINE):
            pages = "\n".join(re.findall(r"\]\((.*)\.md\)", links))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {title}\n\n{pages}\n```\n"


def setup(app):
    app.connect("source-read", add_sidebar)
