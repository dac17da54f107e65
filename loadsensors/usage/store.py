"""The store: a folder for each host, with files for each month. docs/usage.md has the layout."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from loadsensors.errors import Error
from loadsensors.gridengine import install
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.runtime import files

VERSION = 1
STOCK, RUNNING = "stock-", "running.jsonl"


class Use(Struct, kw_only=True, gc=False):
    """One try of a job or task, on one host."""

    version: int = VERSION
    job: str
    owner: str
    host: str
    started: float
    ended: float
    #: A share counts as its fraction of one GPU, and a MIG instance as one. The first release
    #: with a store had only GPUs.
    amount: float = msgspec.field(name="gpus")
    #: Of `amount` times seconds: for how much the use was measured, and how much was used.
    measured: float = 0.0
    busy: float = 0.0
    #: On all its GPUs together.
    peak_memory: int | None = None
    #: Empty in that release's records.
    resource: str = ""
    project: str | None = None
    queue: str | None = None
    #: Its `amount`, by GPU model.
    models: dict[str, float] = {}
    #: The most licence seats that it had checked out.
    peak_seats: float | None = None

    @property
    def held_seconds(self) -> float:
        return self.amount * max(self.ended - self.started, 0)

    @property
    def share_used(self) -> float | None:
        """A job's first moments alone on a shared GPU say nothing of the rest."""
        is_known = 0 < self.measured > self.amount * (self.ended - self.started) / 2
        return self.busy / self.measured if is_known else None


class Stock(Struct, kw_only=True, frozen=True):
    """How much there was, from `at` until the next such record, or `until` if that is sooner."""

    version: int = VERSION
    resource: str
    model: str = ""
    at: float = 0.0
    until: float = 0.0
    total: float
    #: Drained, sick or unknown, and in no job's hands.
    out_of_service: float = 0.0
    #: In use, but not within what jobs asked for.
    outside: float = 0.0
    #: Of that, by user: what was taken where the user had no job, and what was taken beside jobs.
    by_outsiders: dict[str, float] = {}
    beyond_requests: dict[str, float] = {}
    #: The licence server had no seat left.
    is_exhausted: bool = False


class Page(Struct):
    """What a cell server tells of a pool."""

    uses: list[Use]
    stocks: list[Stock]
    #: Asks for the next page.
    after: int | None


class _Versioned(Struct):
    version: int


Row = TypeVar("Row", Use, Stock)


def default_folder() -> Path:
    return install.required_common_dir() / "loadsensors-usage"


@dataclass(frozen=True)
class Shelf:
    """One probe's files, as one host writes them. So no lock is needed, on NFS either."""

    host: str
    probe: str
    is_global: bool = False
    #: Its uses stand in the host's own folder, where earlier releases look for them.
    is_gpu: bool = False

    def add(
        self,
        store: Path,
        uses: Sequence[Use],
        stocks: Sequence[Stock],
        running: Sequence[Use],
        keep: float,
    ) -> None:
        own = store / self.host / self.probe
        own = store / GLOBAL / f"{self.probe}@{self.host}" if self.is_global else own
        for_uses = own.parent if self.is_gpu else own
        with files.as_owner_of(store):
            files.make_folder(own)
            _append((for_uses / f"{month(use.ended)}.jsonl", use) for use in uses)
            _append((own / f"{STOCK}{month(stock.at)}.jsonl", stock) for stock in stocks)
            files.write_whole(
                own / RUNNING, msgspec.json.Encoder().encode_lines(running), durable=False
            )
            for path in (*for_uses.glob("[0-9]*.jsonl"), *own.glob(f"{STOCK}*.jsonl")):
                if path.stem.removeprefix(STOCK) < month(time.time() - keep):
                    with suppress(FileNotFoundError):
                        path.unlink()


def _append(rows: Iterable[tuple[Path, Use | Stock]]) -> None:
    by_path: dict[Path, list[Use | Stock]] = {}
    for path, row in rows:
        by_path.setdefault(path, []).append(row)
    for path, own in by_path.items():
        with path.open("ab") as file:
            os.fchmod(file.fileno(), 0o644)
            # A line break comes first, in case a crash has cut the last line off.
            file.write(b"\n" + msgspec.json.Encoder().encode_lines(own))
            file.flush()
            os.fsync(file.fileno())


def read(path: Path, kind: type[Row], on_damage: Callable[[str], None]) -> list[Row]:
    """`on_damage` gets the place of each line that is left out."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:  # Its host has just deleted an old month.
        return []
    decoder = msgspec.json.Decoder(kind)
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        rows = decoder.decode_lines(content)
        if all(row.version <= VERSION for row in rows):
            return rows
    rows = []
    for number, line in enumerate(content.splitlines(), 1):
        try:
            if line and (found := msgspec.json.decode(line, type=_Versioned).version) > VERSION:
                raise Error(
                    f"{path} has format {found}, from a newer loadsensors; upgrade this one"
                )
            rows += decoder.decode_lines(line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            on_damage(f"{path}:{number}")
    return rows


def month(moment: float) -> str:
    return time.strftime("%Y-%m", time.gmtime(max(moment, 0)))
