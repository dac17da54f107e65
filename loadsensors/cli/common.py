"""The options and the output that commands share."""

import csv
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from loadsensors.text import printable
from loadsensors.text.units import parse_duration

if TYPE_CHECKING:
    from rich.table import Table

#: Folding takes rich half a millisecond a row.
MOST_FOLDED_ROWS = 500
BAR = 10

config_option = click.option(
    "-c",
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The config. Default: $LOADSENSORS_CONFIG, or common/loadsensors.yaml, or the system's.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def parsed(function: Callable[[str], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    def callback(_: click.Context, __: click.Parameter, text: str | None) -> Any:
        try:
            return None if text is None else function(text)
        except ValueError as error:
            raise click.BadParameter(f'{error}, not "{text}"') from None

    return callback


def parse_past(text: str) -> float:
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        pass
    try:
        return time.time() - parse_duration(text)
    except ValueError:
        raise ValueError(
            'expected a time such as "2026-03-01 14:00", or an age such as 7d'
        ) from None


since_option = click.option(
    "--since", callback=parsed(parse_past), help="A date and time, or an age such as 7d."
)


def _job_number(text: str) -> int:
    number = text.strip().partition(".")[0]
    if not (number.isascii() and number.isdigit() and len(number) <= 10):
        raise ValueError("expected a job's number")
    return int(number)


job_argument = click.argument("job", callback=parsed(_job_number))


def print_lines(lines: list[str], as_json: bool) -> None:
    if as_json:
        print_json(lines)
    else:
        click.echo("\n".join(map(printable, lines)))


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
    """One row a line, for grep. Only a short table is folded to fit a terminal."""
    texts = [["" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(columns, *texts, fillvalue="")]
    room = shutil.get_terminal_size((sys.maxsize, 0)).columns
    if sum(widths) + 2 * (len(widths) - 1) > room and len(texts) <= MOST_FOLDED_ROWS:
        from rich.console import Console

        with (console := Console()).capture() as capture:
            console.print(table(columns, texts))
        lines = capture.get().splitlines()
    else:
        lines = ["  ".join(map(str.ljust, row, widths)) for row in (columns, *texts)]
        lines[0] = click.style(lines[0].rstrip(), bold=True)
    click.echo("\n".join(map(str.rstrip, lines)))


def share_bar(share: float) -> str:
    return f"{('#' * round(min(share, 1) * BAR)).ljust(BAR, '.')} {share:.0%}"


def print_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    csv.writer(sys.stdout).writerows([columns, *(map(_inert, row) for row in rows)])


def _inert(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, and a terminal acts on escapes."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def show_progress(message: str) -> None:
    """In a terminal each message replaces the last, and an empty one clears the line."""
    if sys.stderr.isatty():
        click.echo(f"\033[K{message}\r", nl=False, err=True)
    elif message:
        click.echo(message, err=True)
