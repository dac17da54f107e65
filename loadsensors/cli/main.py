"""The `loadsensors` command. Expected errors become a line and an exit status here."""

import sys
from importlib import import_module
from typing import Any

import click

from loadsensors import __version__
from loadsensors.errors import Error, describe
from loadsensors.text import printable

COMMANDS = (
    "report",
    "probe",
    "kinds",
    "check",
    "complexes",
    "setup",
    "doctor",
    "serve",
    "top",
    "gpus",
)


class _Commands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"loadsensors.cli.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (Error, OSError) as error:
            click.echo("\n".join(map(printable, describe(error).splitlines())), err=True)
            sys.exit(getattr(error, "exit_status", 1))


@click.group("loadsensors", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="loadsensors", message="%(prog)s %(version)s")
def main() -> None:
    """Tell Grid Engine about GPUs, shared hardware, licences and other resources."""
