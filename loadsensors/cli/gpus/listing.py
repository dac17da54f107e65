import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from msgspec.structs import asdict

from loadsensors.cli.common import print_json, print_table
from loadsensors.cli.gpus.probe import any_probe, local_probe
from loadsensors.errors import Error
from loadsensors.gpus import overview
from loadsensors.gpus.status import GpuRow
from loadsensors.gridengine.cluster import Cluster
from loadsensors.text.units import format_size

WATCH_EVERY = 2.0


def show(config_path: Path | None, cluster: bool, watch: bool, as_json: bool) -> None:
    probe = (any_probe if cluster else local_probe)(config_path)
    while True:
        try:
            rows = list(_of_cluster(probe.name) if cluster else map(asdict, probe.overview()))
        except Error as error:
            if not watch:
                raise
            click.echo(str(error), err=True)
        else:
            if as_json:
                print_json(rows, one_line=watch)
            else:
                if watch:
                    click.clear()
                _print(rows, ("host", "gpu") if cluster else ("gpu", "uuid"))
        if not watch:
            return
        time.sleep(WATCH_EVERY)


def _of_cluster(probe: str) -> Iterator[dict[str, Any]]:
    for host, found in overview.of_cluster(probe, Cluster()).items():
        for row in (
            found.status.rows if found.status else [GpuRow(gpu="", uuid=None, model=None, state="")]
        ):
            if found.silence:  # What it last said of use is old.
                row = GpuRow(
                    gpu=row.gpu,
                    uuid=row.uuid,
                    model=row.model,
                    state="silent",
                    reason=found.silence,
                )
            yield {"host": host, **asdict(row)}


def _print(rows: list[dict[str, Any]], first: tuple[str, ...]) -> None:
    def cells(row: dict[str, Any]) -> list[object]:
        use = "-" if row["utilisation"] is None else f"{row['utilisation']}%"
        sizes = row["memory_used"], row["memory_total"]
        memory = "-" if None in sizes else "/".join(map(format_size, sizes))
        return [*(row[name] for name in named), use, memory, row["reason"]]

    named = (*first, "model", "state", "job", "owner")
    print_table((*named, "use", "memory", "reason"), map(cells, rows))
