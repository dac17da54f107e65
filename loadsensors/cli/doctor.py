import sys
from pathlib import Path

import click

from loadsensors.admin.checks.checkup import Checkup
from loadsensors.admin.doctor import await_first_reports, examine, introduce
from loadsensors.cli.common import config_option, json_option, print_json, show_progress
from loadsensors.config.load import load
from loadsensors.text import plural, printable


@click.command()
@config_option
@json_option
def doctor(config_path: Path | None, as_json: bool) -> None:
    """Check a live cluster, and give each problem its cure. Exits 1 if it finds any."""
    checkup = Checkup(load(config_path))
    click.echo(printable(introduce(checkup)), err=as_json)
    await_first_reports(checkup, show_progress)
    show_progress("")
    findings = examine(checkup)
    if as_json:
        print_json(findings)
    else:
        for finding in findings:
            click.secho(printable(str(finding)), bold=True)
            click.echo(f"  cure: {printable(finding.cure)}")
        click.echo(f"{plural(len(findings), 'problem')} found.")
    sys.exit(bool(findings))
