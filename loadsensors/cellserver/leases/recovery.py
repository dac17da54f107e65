"""A ledger that is lost or damaged. Unknown is never free, so the next has every cell drained."""

import os
import sqlite3
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import astuple

from loadsensors.cells.model import Code, Lease
from loadsensors.cells.pools import Pool
from loadsensors.cellserver.leases.ledger import Damaged, Drained, Ledger
from loadsensors.errors import Error, Unavailable, describe
from loadsensors.runtime import files, logs

WITNESS_VERSION = 1
_FILES = ("", "-wal", "-shm")


def open_ledger(path: Path, pools: Mapping[str, Pool], fault: str | None = None) -> Ledger:
    """`fault` is why the config may have pools that are not among these."""
    old, was_used = None, _witness(path).exists()
    try:
        if was_used and not (path.exists() and path.stat().st_size):
            raise Damaged("was missing or empty")
        old = Ledger(path)
        _ = old.leases(), old.drains(), old.memos(""), old.waiters()
        if old.commits() < _witnessed(path):  # SQLite drops a damaged write-ahead log in silence.
            raise Damaged("was damaged or set back (its last changes are missing)")
    except Damaged as damage:
        if not was_used and not old:  # It may be somebody else's file.
            raise Error(f"cannot open the ledger {path}: it {damage}, or is none") from None
        if fault:
            raise Error(f"the ledger {damage}; to drain every pool, first fix: {fault}") from None
        leases: list[Lease] = []
        with suppress(Damaged):
            leases = old.leases() if old else []
        return replace(path, old, str(damage), pools, leases, [])
    return _watched(old)


def replace(
    path: Path,
    old: Ledger | None,
    damage: str,
    pools: Mapping[str, Pool],
    leases: Iterable[Lease],
    drains: Iterable[tuple[str, str, Drained]],
) -> Ledger:
    """A new ledger with all that is still known. What is left of the old one is set aside."""
    now, draft = time.time(), path.with_name(f"{path.name}.new")
    lost = Drained(f"the ledger {damage}, so who uses it is unknown", now, Code.LEDGER_LOST.value)
    try:
        files.make_folder(path.parent)
        _witness(path).touch()
        for suffix in _FILES:
            Path(f"{draft}{suffix}").unlink(missing_ok=True)
        _write_draft(Ledger(draft), old, leases, [*drains, *_each_cell(pools, lost)])
        if old:
            with suppress(sqlite3.Error):
                old.close()
        aside = path.name + time.strftime(".damaged-%Y%m%d-%H%M%S")
        for suffix in _FILES:
            with suppress(FileNotFoundError):
                Path(f"{path}{suffix}").rename(path.with_name(aside + suffix))
        draft.rename(path)
    except OSError as error:
        raise Unavailable(
            f"the ledger {damage}, and cannot be replaced: {describe(error)}"
        ) from None
    logs.error("every cell is drained", ledger=str(path), reason=lost.reason, remains=aside)
    return _watched(Ledger(path))


def _write_draft(
    draft: Ledger,
    old: Ledger | None,
    leases: Iterable[Lease],
    drains: list[tuple[str, str, Drained]],
) -> None:
    try:
        with draft.transaction():
            # Not the tokens: one that was revoked might come back.
            for table in ("drains", "retries", "history", "stock", "memos"):
                draft.add_rows(table, old.rows(table) if old else ())
            for lease in leases:
                draft.add(lease)
            draft.add_rows("drains", ((pool, cell, *astuple(why)) for pool, cell, why in drains))
    finally:
        draft.close()


def _each_cell(pools: Mapping[str, Pool], drained: Drained) -> list[tuple[str, str, Drained]]:
    return [(name, cell, drained) for name, pool in pools.items() for cell in pool.ids]


def _witness(path: Path) -> Path:
    """It tells a ledger that is gone or behind from a sound one. `rm cells.db*` leaves it."""
    return path.with_name(f".{path.name}.used")


def _witnessed(path: Path) -> int:
    with suppress(OSError, ValueError, IndexError):
        return int(_witness(path).read_bytes().split()[1])
    return 0


def _watched(ledger: Ledger) -> Ledger:
    """The count is written after its commit, so a crash can only leave the witness behind."""
    path = _witness(ledger.path)

    def witness(commits: int) -> None:
        with suppress(OSError):  # A full disk must not stop the server.
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
            with open(descriptor, "wb", buffering=0) as file:
                file.write(b"%d %20d\n" % (WITNESS_VERSION, commits))

    ledger.on_commit = witness
    witness(ledger.commits())
    return ledger
