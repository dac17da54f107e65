"""The options and the output that commands share."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from loadsensors.text import printable

if TYPE_CHECKING:
    from rich.table import Table

config_option = click.option(
    "-c",
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The config. Default: $LOADSENSORS_CONFIG, the cell's, /etc's, or the built-in one.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(document: object, *, one_line: bool = False) -> None:
    encoded = msgspec.json.encode(document, enc_hook=str)
    click.echo(encoded if one_line else msgspec.json.format(encoded))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    from rich.table import Table
    from rich.text import Text

    made = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        made.add_column(column, overflow="fold")
    for row in rows:
        # Text, or rich would read users' brackets as markup.
        made.add_row(*(Text("" if cell is None else printable(str(cell))) for cell in row))
    return made


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console

    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # One row a line, for grep.
    with console.capture() as capture:
        console.print(table(columns, rows))
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))
