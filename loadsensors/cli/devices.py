import getpass
from collections.abc import Sequence
from pathlib import Path

import click

from loadsensors.claims import Inventory
from loadsensors.claims.items import Verdict
from loadsensors.claims.manifest import Manifest
from loadsensors.cli.common import config_option, json_option, print_json, print_table
from loadsensors.config.load import load_sound
from loadsensors.config.model import Config
from loadsensors.errors import ConfigError
from loadsensors.probes.placement import as_here, runs_here
from loadsensors.text import excerpt

COLUMNS = ("probe", "id", "state", "job", "owner", "reason")

reason_option = click.option("--reason", help="Shown wherever it is listed.")
which_argument = click.argument("which", nargs=-1, required=True, metavar="[PROBE:]ID...")


@click.group(invoke_without_command=True)
@config_option
@json_option
@click.pass_context
def devices(context: click.Context, config_path: Path | None, as_json: bool) -> None:
    """List all that this host hands out, each with its state, job and reason."""
    if not context.invoked_subcommand:
        rows = [_row(probe.name, each) for probe in here(config_path) for each in probe.survey()]
        if as_json:
            print_json([dict(zip(COLUMNS, row, strict=True)) for row in rows])
        else:
            print_table(COLUMNS, rows)


@devices.command()
@which_argument
@reason_option
@config_option
def drain(which: tuple[str, ...], reason: str | None, config_path: Path | None) -> None:
    """Take devices out of service. A job that has one keeps it."""
    take_out(_named(config_path, which), reason)


@devices.command()
@which_argument
@config_option
def resume(which: tuple[str, ...], config_path: Path | None) -> None:
    """Put drained devices back in service."""
    put_back(_named(config_path, which))


def config_of(config_path: Path | None) -> Config:
    """`-c` may stand before the subcommand too."""
    parent = click.get_current_context().parent
    return load_sound(config_path or (parent.params.get("config_path") if parent else None))


def here(config_path: Path | None, kind: type[Inventory] = Inventory) -> list[Inventory]:
    config = config_of(config_path)
    probes = [
        p for p in config.probes.values() if isinstance(p, kind) and runs_here(p) is not False
    ]
    if not probes:
        what = "devices" if kind is Inventory else kind.kind
        none = f"{config.source} has no {what} probe for {config.site.host}"
        raise ConfigError(config.faults.within("probes") or none)
    if fault := config.faults.within("probes"):
        click.echo(f"A probe is left out: {fault}", err=True)
    return list(map(as_here, probes))


def take_out(named: list[tuple[Inventory, str]], reason: str | None) -> None:
    for probe, key in named:
        if not Manifest.read(probe.site.host_dir).probes and probe.needs():
            warning = f"Warning: no sensor has run here as {probe.site.host}. Check $HOST."
            click.echo(warning, err=True)
        probe.health.add(key, excerpt(reason or f"by {getpass.getuser()}"), drained=True)
        click.echo(f"{key} is drained")


def put_back(named: list[tuple[Inventory, str]]) -> None:
    for probe, key in named:
        probe.resume(key)
        for verdict in (each for each in probe.survey() if each.item.key == key):
            click.echo(f"{key} {excerpt(str(verdict), 400)}")


def words(which: Sequence[str]) -> list[str]:
    return " ".join(which).replace(",", " ").split()


def _named(config_path: Path | None, which: Sequence[str]) -> list[tuple[Inventory, str]]:
    listed = [(probe, each.item) for probe in here(config_path) for each in probe.survey()]
    named = []
    for word in words(which):
        found = [(p, i) for p, i in listed if word in (i.id, i.key, f"{p.name}:{i.id}")]
        if len({item.key for _, item in found}) != 1:
            known = excerpt(" ".join(f"{p.name}:{i.id}" for p, i in found or listed), 400)
            raise ConfigError(
                f'"{word}" does not name one device here; there are: {known or "none"}'
            )
        named.append((found[0][0], found[0][1].key or ""))
    return named


def _row(probe: str, verdict: Verdict) -> tuple[object, ...]:
    whose = (verdict.holder.job, verdict.holder.owner) if verdict.holder else (None, None)
    return probe, verdict.item.id, verdict.state.value, *whose, verdict.reason
