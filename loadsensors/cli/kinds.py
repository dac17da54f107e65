import click

from loadsensors.cli.common import json_option, print_json, print_table
from loadsensors.config import reference
from loadsensors.errors import ConfigError
from loadsensors.probes import kinds as registry
from loadsensors.probes.base import Probe


@click.command()
@click.argument("wanted", nargs=-1, metavar="[KIND]...")
@json_option
def kinds(wanted: tuple[str, ...], as_json: bool) -> None:
    """List the probe kinds and their options."""
    sections = []
    for kind in wanted or registry.installed():
        try:
            sections.append(reference.of_kind(kind))
        except ValueError as error:
            if wanted:
                raise ConfigError(str(error)) from None
            click.echo(f"{kind}: {error}", err=True)  # One broken plug-in hides no other.
    common = reference.Section("every kind", "Options that all take.", reference.rows(Probe))
    if as_json:
        print_json(
            {each.name: {"doc": each.doc, "options": each.options} for each in [*sections, common]}
        )
        return
    for section in (*sections, common):
        click.echo(f"{click.style(section.name, bold=True)}: {section.doc}")
        rows = ((f"  {row.name}", row.type, row.default, row.doc) for row in section.options)
        print_table(("  option", "type", "default", "meaning"), rows)
        click.echo()
