from pathlib import Path

import click

from loadsensors.cli.common import config_option, job_argument, json_option, print_lines
from loadsensors.config.load import load_sound
from loadsensors.why.job import explain


@click.command()
@job_argument
@config_option
@json_option
def why(job: int, config_path: Path | None, as_json: bool) -> None:
    """Say why a job waits: for GPUs, devices, licences, tags or cells, an alarm, or its turn."""
    print_lines(list(explain(load_sound(config_path), job)), as_json)
