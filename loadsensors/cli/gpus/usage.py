import re
from itertools import chain
from math import inf
from pathlib import Path

import click
from msgspec import Struct
from msgspec.structs import asdict

from loadsensors.cli.common import (
    config_option,
    json_option,
    print_csv,
    print_json,
    print_table,
    share_bar,
    since_option,
)
from loadsensors.cli.gpus.probe import any_probe
from loadsensors.text.units import format_size
from loadsensors.usage.reader import Reader
from loadsensors.usage.store import Use, default_folder


class Total(Struct):
    gpu_seconds: float
    #: As many as would have done the same work at 100%.
    used_seconds: float | None
    utilisation: float | None
    peak_memory: int | None


class _Sums(Struct, gc=False):
    held: float = 0.0
    measured: float = 0.0
    used: float = 0.0
    peak_memory: int | None = None
    first_end: float = inf

    def add(self, use: Use) -> None:
        self.held, self.first_end = self.held + use.held_seconds, min(self.first_end, use.ended)
        if (share := use.share_used) is not None:
            self.measured += use.held_seconds
            self.used += use.held_seconds * share
        if use.peak_memory is not None:
            self.peak_memory = max(self.peak_memory or 0, use.peak_memory)

    def total(self) -> Total:
        if not self.measured:
            return Total(round(self.held, 1), None, None, self.peak_memory)
        percent = round(100 * self.used / self.measured, 1)
        return Total(round(self.held, 1), round(self.used, 1), percent, self.peak_memory)


@click.command()
@since_option
@click.option("--job", "-j", metavar="JOB[.TASK]", help="Only this job.")
@click.option("--user", "-u", help="Only this user's jobs.")
@click.option("--by-user", is_flag=True, help="One row for each user, the largest first.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
@config_option
def usage(
    since: float | None,
    job: str | None,
    user: str | None,
    by_user: bool,
    as_csv: bool,
    as_json: bool,
    config_path: Path | None,
) -> None:
    """Show the GPU time that finished jobs were given, and how much of it they used."""
    if job and not re.fullmatch(r"\d+(\.\d+)?", job):
        raise click.BadParameter("expected a number such as 41, or 41.3", param_hint="--job")
    folder = any_probe(config_path).usage_dir or default_folder()
    keys = ("owner",) if by_user else ("job", "host", "owner")
    reader, sums = Reader([folder], since or 0, only_gpus=True), dict[tuple[str, ...], _Sums]()
    for use in chain.from_iterable(reader.uses(with_running=False)):
        is_wanted = user in (None, use.owner) and job in (None, use.job, use.job.partition(".")[0])
        if is_wanted and use.ended >= (since or 0):
            sums.setdefault(tuple(getattr(use, key) for key in keys), _Sums()).add(use)
    for complaint in reader.complaints():
        click.echo(complaint, err=True)
    ranked = sorted(sums.items(), key=lambda each: -each[1].held if by_user else each[1].first_end)
    totals = [(names, own.total()) for names, own in ranked]
    rows = [dict(zip(keys, names, strict=True)) | asdict(total) for names, total in totals]
    if as_json:
        print_json(rows)
    elif as_csv:
        print_csv((*keys, *Total.__struct_fields__), ([*row.values()] for row in rows))
    else:
        columns = *keys, "gpu_hours", "used_hours", "utilisation", "peak_memory"
        print_table(columns, ([*names, *_cells(total)] for names, total in totals))
    if not rows:
        click.echo(f"{folder} has no such job that has finished", err=True)


def _cells(total: Total) -> list[str]:
    given, peak = f"{total.gpu_seconds / 3600:.3f}", total.peak_memory
    memory = "unknown" if peak is None else format_size(peak)
    if total.utilisation is None or total.used_seconds is None:
        return [given, "unknown", "unknown", memory]
    return [given, f"{total.used_seconds / 3600:.3f}", share_bar(total.utilisation / 100), memory]
