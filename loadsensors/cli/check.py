from pathlib import Path

import click

from loadsensors.cli.common import config_option
from loadsensors.config.load import load
from loadsensors.config.model import SET_STATE_DIR
from loadsensors.text import plural


@click.command()
@config_option
def check(config_path: Path | None) -> None:
    """Validate a config, without running any probe."""
    config = load(config_path)
    if warning := config.state_warning():
        click.echo(f"Warning: {warning}. To prevent that, {SET_STATE_DIR}.", err=True)
    probes = plural(len(config.probes), "probe")
    click.echo(f"{config.source} is valid: {probes}, {len(config.complexes())} complexes")
