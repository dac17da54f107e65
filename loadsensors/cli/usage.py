import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from msgspec.structs import asdict

from loadsensors.cli.common import (
    config_option,
    json_option,
    parse_past,
    parsed,
    print_csv,
    print_json,
    print_table,
    share_bar,
    since_option,
)
from loadsensors.config.load import load_sound
from loadsensors.config.model import Config
from loadsensors.errors import ConfigError, Error
from loadsensors.reports import holders, report, resources, tables
from loadsensors.reports.report import Report
from loadsensors.reports.resources import Resource
from loadsensors.reports.totals import Total
from loadsensors.text import excerpt, printable, suggest


@click.command()
@click.option(
    "--resource", "names", metavar="NAME", multiple=True, help="Only this resource, such as gpu."
)
@click.option("--by", type=click.Choice(list(holders.KEYS)), help="Show who held and used each.")
@since_option
@click.option(
    "--until", callback=parsed(parse_past), help="A date and time, or an age. Default: now."
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
@click.option(
    "--html", type=click.Path(dir_okay=False, path_type=Path), help="Write a page with charts."
)
@config_option
def usage(
    names: tuple[str, ...],
    by: str | None,
    since: float | None,
    until: float | None,
    as_csv: bool,
    as_json: bool,
    html: Path | None,
    config_path: Path | None,
) -> None:
    """Show how full GPUs, devices, cells and licences were, who had them, and who waited."""
    until = min(until or time.time(), time.time())
    if since and since >= until:
        raise click.UsageError("--since must be in the past, and before --until")
    config, render = load_sound(config_path), _renderer() if html else None
    made = report.make(
        config,
        _chosen(config, names),
        since,
        until,
        by=by or ("user" if html else None),
        with_totals=bool(html) or not by,
        progress=_progress,
    )
    for gap in (*made.gaps, *config.faults.values()):
        click.echo(printable(gap), err=True)
    if html and render:
        html.write_text(render(made), encoding="utf-8")
    if as_json or as_csv:
        _export(made, by, as_json)
    elif not html:
        _show(made, by)


def _chosen(config: Config, names: tuple[str, ...]) -> dict[str, Resource]:
    if not (known := resources.of(config)):
        raise ConfigError(f"{config.source} has no GPUs, devices, cells or licences")
    for name in (each for each in names if each not in known):
        hint = suggest(name, known) or f"; there are: {excerpt(', '.join(known))}"
        raise ConfigError(f'there is no resource "{excerpt(name, 60)}"{hint}')
    return {name: resource for name, resource in known.items() if name in names or not names}


def _renderer() -> Callable[[Report], str]:
    try:
        from loadsensors.reports import page
    except ModuleNotFoundError as error:
        raise Error(
            f"--html needs {error.name}: install loadsensors with the extra [charts]"
        ) from None
    return page.of


@contextmanager
def _progress(size: int) -> Iterator[Callable[[int], None]]:
    is_hidden = not sys.stderr.isatty() or size < 10**7
    with click.progressbar(length=size, label="Reading", file=sys.stderr, hidden=is_hidden) as bar:
        yield bar.update


def _export(made: Report, by: str | None, as_json: bool) -> None:
    rows = made.holders if by else [asdict(total) for total, _ in made.totals]
    if as_json:
        print_json(rows)
        return
    columns = (
        holders.columns(by)
        if by
        else [f for f in Total.__struct_fields__ if f != "outside_by_user"]
    )
    print_csv(columns, ([row[column] for column in columns] for row in rows))


def _show(made: Report, by: str | None) -> None:
    since, until = (
        time.strftime("%Y-%m-%d %H:%M", time.localtime(at)) for at in (made.since, made.until)
    )
    click.echo(f"From {since} until {until}")
    bar, totals = share_bar if sys.stdout.isatty() else tables.percent, [t for t, _ in made.totals]
    print_table(
        *(tables.of_holders(by, made.holders, bar) if by else tables.of_totals(totals, bar))
    )
    if (licences := tables.of_licences(totals)).rows:
        click.echo()
        print_table(*licences)
