from pathlib import Path

import click

from loadsensors.cli.common import config_option
from loadsensors.service import main as service


@click.command()
@config_option
def serve(config_path: Path | None) -> None:
    """Run this host's probes as a service, with push and metrics."""
    service.serve(config_path)
