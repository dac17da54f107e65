from pathlib import Path

import click

from loadsensors.cli.common import config_option, json_option, print_json
from loadsensors.config.load import load
from loadsensors.gridengine.complexes import format_table, row


@click.command()
@config_option
@json_option
def complexes(config_path: Path | None, as_json: bool) -> None:
    """Print the complexes that a config needs, as lines to paste into `qconf -mc`."""
    rows = [row(complex) for complex in load(config_path).complexes()]
    if as_json:
        print_json(rows)
    else:
        click.echo(format_table(rows), nl=False)
