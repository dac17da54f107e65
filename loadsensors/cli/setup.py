from pathlib import Path

import click

from loadsensors.admin import installation
from loadsensors.admin import setup as admin
from loadsensors.admin.step import Scene
from loadsensors.cli.common import config_option, json_option, print_json, show_progress
from loadsensors.config.load import load
from loadsensors.text import plural, printable


@click.command()
@click.option("--apply", is_flag=True, help="Make the changes.")
@click.option("--remove", is_flag=True, help="Put back what was there before setup.")
@config_option
@json_option
def setup(apply: bool, remove: bool, config_path: Path | None, as_json: bool) -> None:
    """Show, or make, the cluster changes that a config needs."""
    config = None if remove else load(config_path)
    if config:
        if folder := installation.private_folder():
            cure = "Install elsewhere, with a Python that every user can run."
            click.echo(f"Warning: users cannot enter {folder}, which we need. {cure}", err=True)
        admin.refuse_unsafe(config)
    parts = []
    for part in admin.apply(config, show_progress) if apply else admin.plan(config, Scene()):
        parts.append(part)
        if not as_json:
            _print(part)
    count = plural(sum(len(part.changes) for part in parts), "change")
    if as_json:
        print_json(parts)
    elif not any(part.changes for part in parts):
        click.echo("Nothing to change.")
    else:
        click.echo(f"Made {count}." if apply else f"{count} planned. Add --apply to make them.")


def _print(part: admin.Part) -> None:
    show_progress("")
    click.secho(part.title, bold=True)
    for line in admin.diff(part.changes):
        click.secho(printable(line), fg="green" if line[0] == "+" else "red")
    for note in part.notes:
        click.echo(f"  {note}")
    click.echo()
