import sys
from pathlib import Path

import click

from loadsensors.cli.common import config_option
from loadsensors.config.load import load
from loadsensors.gridengine import wire
from loadsensors.sampler.once import sample_all
from loadsensors.sampler.report import FAILING, compose


@click.command()
@config_option
def report(config_path: Path | None) -> None:
    """Print one report, as execd would get it.

    Waits until every probe has answered or timed out, and exits 1 if any failed.
    """
    config = load(config_path)
    values = compose(config.site.host, sample_all(config.probes.values()))
    click.echo(wire.report(values), nl=False)
    sys.exit(any(value.name == FAILING and value.text != "0" for value in values))
