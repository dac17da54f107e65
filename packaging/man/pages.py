"""Prints a man page, `commands` or `config`, made from the code that it describes."""

import inspect
import re
import sys
from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any, get_args, get_origin

import click

from loadsensors import __version__
from loadsensors.cli.main import main as root
from loadsensors.config import reference
from loadsensors.config.model import Config
from loadsensors.config.source import SYSTEM_CONFIG
from loadsensors.options import options_of
from loadsensors.probes import kinds

MANUAL = "the manual in /usr/share/doc/loadsensors"


def commands_page() -> Iterator[str]:
    yield from _title("loadsensors", 1, "tell Grid Engine about GPUs, hardware and licences")
    yield ".SH COMMANDS"
    yield from _command(root.context_class(root, info_name=root.name, **root.context_settings))
    yield ".SH EXIT STATUS"
    yield "0 done, 1 failed, 2 wrong usage or config, 3 the cells are busy."
    yield ".SH SEE ALSO"
    yield _text(f"loadsensors.yaml(5), loadsensors-agent(8), and {MANUAL}.")


def config_page() -> Iterator[str]:
    yield from _title("loadsensors.yaml", 5, "the config of loadsensors")
    yield ".SH DESCRIPTION"
    yield _text(
        "One YAML file serves the whole cluster: the first of `-c FILE`, $LOADSENSORS_CONFIG, "
        f"$SGE_ROOT/$SGE_CELL/common/loadsensors.yaml and {SYSTEM_CONFIG}. "
        "`loadsensors check` validates it. The agent runs its commands as root."
    )
    yield ".SH OPTIONS"
    yield from _section(Config, "")
    yield ".SH PROBE KINDS"
    for kind in map(reference.of_kind, kinds.BUILT_IN):
        yield f".SS kind: {kind.name}\n{_text(kind.doc)}"
        yield from (_option(row, "") for row in kind.options)
    yield ".SH SEE ALSO"
    yield _text(f"loadsensors(1), and {MANUAL}.")


def _command(context: click.Context) -> Iterator[str]:
    command = context.command
    yield f".SS {_text(' '.join([context.command_path, *command.collect_usage_pieces(context)]))}"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        # click starts a paragraph that must not be wrapped with a backspace.
        _, verbatim, lines = paragraph.rpartition("\b\n")
        yield f".PP\n.nf\n{_text(lines)}\n.fi" if verbatim else f".PP\n{_text(lines)}"
    for parameter in command.params:
        if record := parameter.get_help_record(context):
            yield f".TP\n\\fB{_text(record[0])}\\fR\n{_text(record[1])}"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            if (child := command.get_command(context, name)) and not child.hidden:
                yield from _command(click.Context(child, context, name))


def _section(cls: type, prefix: str) -> Iterator[str]:
    types = {name: option.type for name, option in options_of(cls).items()}
    for row in reference.rows(cls):
        yield _option(row, prefix)
        for inner, path in _sections_in(types.get(row.name), f"{prefix}{row.name}."):
            yield from _section(inner, path)


def _sections_in(kind: Any, path: str) -> Iterator[tuple[type, str]]:
    if isinstance(kind, type) and is_dataclass(kind):
        yield kind, path
    for part in get_args(kind):
        yield from _sections_in(part, f"{path}NAME." if get_origin(kind) is dict else path)


def _option(row: reference.OptionRow, prefix: str) -> str:
    default = row.default if row.default in ("", "required") else f"default {row.default}"
    details = _text(", ".join(filter(None, [row.type, default])))
    return f".TP\n\\fB{prefix}{row.name}\\fR ({details})\n{_text(row.doc)}"


def _title(name: str, section: int, summary: str) -> Iterator[str]:
    yield f'.TH {name.upper()} {section} "" "loadsensors {__version__}"\n.nh\n.ad l'
    yield f".SH NAME\n{name} \\- {summary}"


def _text(text: str) -> str:
    escaped = re.sub(r"(?m)^(?=[.'])", r"\\&", text.replace("\\", r"\e").replace("-", r"\-"))
    return re.sub(r"`([^`]*)`", r"\\fB\1\\fR", escaped)


if __name__ == "__main__":
    print(*{"commands": commands_page, "config": config_page}[sys.argv[1]](), sep="\n")
