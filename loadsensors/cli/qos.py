"""`loadsensors qos ...`."""

import math
import time
from contextlib import suppress
from pathlib import Path

import click

from loadsensors.admin.step import Scene
from loadsensors.admin.steps.scheduler import Scheduler
from loadsensors.cli.common import config_option, json_option, print_json, print_table
from loadsensors.config import membership
from loadsensors.config.load import load_sound
from loadsensors.config.model import Config
from loadsensors.errors import ConfigError, GridEngineError
from loadsensors.gridengine import accounting as accounting_files
from loadsensors.gridengine import overrides
from loadsensors.gridengine.cluster import Cluster
from loadsensors.qos import backlog, planning, promotion, server
from loadsensors.qos.orders import Orders, Setting
from loadsensors.qos.report import summarise
from loadsensors.qos.runner import Runner
from loadsensors.text import excerpt, plural
from loadsensors.text.units import format_duration, parse_duration


@click.group()
def qos() -> None:
    """Order pending jobs so that each class starts in time."""


@qos.command()
@config_option
@json_option
def plan(config_path: Path | None, as_json: bool) -> None:
    """Show the order of the pending jobs, and why. Changes nothing."""
    config = load_sound(config_path)
    setting = Setting.of(config)
    _warn_unless_set_up(config)
    jobs = backlog.Backlog(
        backlog.query(config.qos), config.qos, setting.members, now := time.time()
    )
    planned = Orders(Runner()).plan(jobs, setting)
    places = planned.places()
    if as_json:
        print_json(places)
    elif not places:
        click.echo("No job is pending.")
    else:
        lever = "tickets" if config.qos.mode == "replace" else "priority"
        columns = ("place", "job", "name", "user", "class", "waited", lever, "why")
        print_table(columns, (_row(place, now) for place in places))
        click.echo(f"The {lever} of {plural(len(planned.orders), 'job')} would change.")
    if places and not as_json and overrides.is_known_stopped():
        click.echo("`loadsensors qos serve` is not running, so this plan is not carried out.")


@qos.command()
@config_option
def serve(config_path: Path | None) -> None:
    """Keep the pending jobs in order. A clean stop takes the orders back."""
    _warn_unless_set_up(load_sound(config_path))
    server.serve(config_path)


@qos.command()
@click.option("--since", metavar="DURATION", help="Only jobs that started this recently, as in 7d.")
@click.option(
    "--accounting",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Default: the cell's accounting file.",
)
@config_option
@json_option
def report(
    since: str | None, accounting: Path | None, config_path: Path | None, as_json: bool
) -> None:
    """Show how long each class's finished jobs waited."""
    try:
        earliest = 0 if since is None else time.time() - parse_duration(since)
    except ValueError as error:
        raise ConfigError(f'--since: {error}, not "{excerpt(str(since), 60)}"') from None
    config = load_sound(config_path)
    members = membership.resolve(config, Cluster())
    paths = [accounting] if accounting else list(filter(Path.exists, accounting_files.files()))
    if not paths:
        click.echo("The cell has no accounting file: no job has ended, or it is off", err=True)
    for path in paths:
        accounting_files.check(path)
    lines = (line for path in paths for line in accounting_files.lines_of(path))
    found = summarise(lines, config.qos, members, earliest)
    if as_json:
        print_json(found)
        return
    print_table(
        ("class", "start within", "jobs", "median wait", "p95 wait", "longest", "in time"),
        (
            (
                each.name,
                _span(each.start_within),
                each.jobs,
                *map(_span, (each.median_wait, each.p95_wait, each.longest_wait)),
                # Rounded down: 100% is only for a class that was never late.
                "-" if each.in_time is None else f"{math.floor(each.in_time * 1000 + 1e-9) / 10}%",
            )
            for each in found.classes
        ),
    )
    if found.unreadable_lines:
        click.echo(f"Left out {plural(found.unreadable_lines, 'line')} that cannot be read.")
    if found.unknown_waits:
        click.echo(f"Left out {plural(found.unknown_waits, 'rescheduled job')}: wait unknown.")


def _warn_unless_set_up(config: Config) -> None:
    with suppress(GridEngineError):
        if changes := Scheduler(Scene()).plan(config):
            names = ", ".join(change.setting.target for change in changes)
            click.echo(f"warning: {names} can spoil the order; run: loadsensors setup", err=True)


def _row(place: planning.Ranking | promotion.Standing, now: float) -> tuple[object, ...]:
    if isinstance(place, planning.Ranking):
        job, old, new = place.job, place.tickets, place.new_tickets
    else:
        job, old, new = place.job, place.priority, place.new_priority
    waited, change = _span(round(now - job.submitted)), old if old == new else f"{old} -> {new}"
    who = (job.number, excerpt(job.name, 30), job.owner, job.service_class)
    return (place.place or "-", *who, waited, change, place.reason)


def _span(seconds: float | None) -> str:
    return "-" if seconds is None else format_duration(seconds) if seconds > 0 else "0s"
