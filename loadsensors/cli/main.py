"""The `loadsensors` command. Expected errors become a line and an exit status here."""

import sys
from typing import Any

import click

from loadsensors import __version__
from loadsensors.cli.lazy import LazyGroup
from loadsensors.errors import Error, describe
from loadsensors.text import printable

COMMANDS = (
    "init",
    "report",
    "probe",
    "kinds",
    "check",
    "complexes",
    "setup",
    "doctor",
    "why",
    "serve",
    "top",
    "usage",
    "gpus",
    "devices",
    "cells",
    "qos",
)


class _Commands(LazyGroup):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (Error, OSError) as error:
            click.echo("\n".join(map(printable, describe(error).splitlines())), err=True)
            sys.exit(getattr(error, "exit_status", 1))


@click.group(
    "loadsensors",
    cls=_Commands,
    modules={name: f"loadsensors.cli.{name}" for name in COMMANDS},
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="loadsensors", message="%(prog)s %(version)s")
def main() -> None:
    """Tell Grid Engine about GPUs, shared hardware, licences and other resources."""
