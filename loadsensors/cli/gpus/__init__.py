"""`loadsensors gpus`."""

from pathlib import Path

import click

from loadsensors.cli.common import config_option, json_option
from loadsensors.cli.gpus import drains, listing, usage


@click.group(
    invoke_without_command=True,
    commands=[drains.drain, drains.resume, drains.detach, drains.attach, usage.usage],
)
@config_option
@click.option(
    "--cluster", is_flag=True, help="List every host's GPUs, as last reported to qmaster."
)
@click.option("--watch", is_flag=True, help="List them again every 2 s.")
@json_option
@click.pass_context
def gpus(
    context: click.Context, config_path: Path | None, cluster: bool, watch: bool, as_json: bool
) -> None:
    """List this host's GPUs, each with its state, job and use."""
    if not context.invoked_subcommand:
        listing.show(config_path, cluster, watch, as_json)
