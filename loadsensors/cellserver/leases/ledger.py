"""The ledger on disk. When a method returns, its change survives a crash or a power cut."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from loadsensors.cells.model import Lease, Reserve, Token
from loadsensors.errors import Error, Unavailable

T = TypeVar("T")

#: Step N takes format N to N + 1. Add steps, and never change one.
MIGRATIONS = (
    """
    CREATE TABLE leases (id TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
    -- Whatever the code above it does, this key cannot hold a cell twice.
    CREATE TABLE held (pool TEXT, cell TEXT, lease TEXT NOT NULL, PRIMARY KEY (pool, cell))
        WITHOUT ROWID;
    CREATE TABLE drains (pool TEXT, cell TEXT, reason TEXT NOT NULL, since REAL NOT NULL,
        PRIMARY KEY (pool, cell)) WITHOUT ROWID;
    CREATE TABLE retries (owner TEXT, key TEXT, request BLOB NOT NULL, lease TEXT NOT NULL,
        at REAL NOT NULL, PRIMARY KEY (owner, key)) WITHOUT ROWID;
    CREATE TABLE history (pool TEXT NOT NULL, cell TEXT NOT NULL, owner TEXT NOT NULL, job TEXT,
        lease TEXT NOT NULL, note TEXT NOT NULL, since REAL NOT NULL, until REAL NOT NULL,
        outcome TEXT NOT NULL);
    CREATE INDEX history_by_time ON history (pool, until);
    -- What the link to Grid Engine must remember, such as the holds that are ours.
    CREATE TABLE memos (kind TEXT, key TEXT, record BLOB NOT NULL, PRIMARY KEY (kind, key))
        WITHOUT ROWID;
    """,
    """
    CREATE TABLE bookings (id TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE waiters (owner TEXT, key TEXT, record BLOB NOT NULL, PRIMARY KEY (owner, key))
        WITHOUT ROWID;
    CREATE TABLE tokens (digest BLOB PRIMARY KEY, owner TEXT NOT NULL, name TEXT NOT NULL,
        created REAL NOT NULL, expires REAL NOT NULL, UNIQUE (owner, name)) WITHOUT ROWID;
    """,
    """
    ALTER TABLE drains ADD COLUMN code TEXT NOT NULL DEFAULT 'administrator';
    UPDATE drains SET code = CASE
        WHEN reason LIKE 'release failed: %' THEN 'release_failed'
        WHEN reason LIKE 'job % vanished, and % cannot tell if it runs' THEN 'job_vanished'
        WHEN reason LIKE 'the ledger %, so who uses it is unknown' THEN 'ledger_lost'
        ELSE code END;
    """,
    """
    ALTER TABLE history ADD COLUMN project TEXT;
    ALTER TABLE history ADD COLUMN queue TEXT;
    ALTER TABLE history ADD COLUMN host TEXT;
    -- A row for each change in how many cells a pool has, and how many of them can be leased.
    CREATE TABLE stock (pool TEXT, at REAL, total INTEGER NOT NULL, out_of_service INTEGER NOT NULL,
        outside INTEGER NOT NULL, PRIMARY KEY (pool, at)) WITHOUT ROWID;
    -- Each user's part of the whole history. The triggers keep it up to date.
    CREATE TABLE totals (pool TEXT, owner TEXT, leases INTEGER NOT NULL, seconds REAL NOT NULL,
        PRIMARY KEY (pool, owner)) WITHOUT ROWID;
    INSERT INTO totals SELECT pool, owner, count(DISTINCT lease), sum(until - since) FROM history
        GROUP BY pool, owner;
    CREATE INDEX history_by_lease ON history (lease, pool, owner);
    CREATE INDEX history_by_start ON history (pool, since);
    CREATE TRIGGER history_added BEFORE INSERT ON history BEGIN
        INSERT OR IGNORE INTO totals VALUES (new.pool, new.owner, 0, 0);
        UPDATE totals SET seconds = seconds + new.until - new.since, leases = leases + NOT EXISTS (
            SELECT 1 FROM history WHERE (lease, pool, owner) = (new.lease, new.pool, new.owner)
        ) WHERE pool = new.pool AND owner = new.owner;
    END;
    CREATE TRIGGER history_forgotten AFTER DELETE ON history BEGIN
        UPDATE totals SET seconds = seconds - old.until + old.since, leases = leases - NOT EXISTS (
            SELECT 1 FROM history WHERE (lease, pool, owner) = (old.lease, old.pool, old.owner)
        ) WHERE pool = old.pool AND owner = old.owner;
    END;
    """,
)


class Damaged(Exception):
    """The file no longer has all that we wrote. The message completes "the ledger ..."."""


class Drained(Struct, frozen=True):
    reason: str
    since: float
    #: One of `Code`.
    code: str


class Retry(Struct, frozen=True):
    """An Idempotency-Key, with a digest of the request that it was first used for."""

    key: str
    request: bytes


class Waiter(Struct, frozen=True):
    """A request that stands in line, and will be sent again after a restart."""

    owner: str
    key: str
    pool: str
    asked: Reserve
    since: float


class Ledger:
    """Opening and reading it raise Damaged. Later damage stands in `damage`, and stops writes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: str | None = None
        #: Hears the number of each commit.
        self.on_commit: Callable[[int], None] = lambda _: None
        try:
            self._db = sqlite3.connect(path, isolation_level=None)
            self._migrate()
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = FULL")
            # In KiB. The default would fill with history, which this connection only writes.
            self._db.execute("PRAGMA cache_size = -256")
            self._db.execute("SELECT 1 FROM sqlite_master")  # It makes the write-ahead log.
        except sqlite3.OperationalError as error:
            raise Error(f"cannot open the ledger {path}: {error}") from None
        except sqlite3.DatabaseError as error:
            self._db.close()
            raise Damaged(f"was damaged ({error})") from None
        self._files = self._identify_files()

    def close(self) -> None:
        self._db.close()

    def check(self) -> None:
        """SQLite goes on writing to a file that has been deleted."""
        if not self.damage and self._identify_files() != self._files:
            self.damage = "was deleted, emptied or replaced under the running server"
        if self.damage:
            raise Unavailable(f"the ledger {self.damage}")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.check()
        with self.watching(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield
            self.set_memo("ledger", "commits", count := self.commits() + 1)
        self.check()
        self.on_commit(count)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Turns SQLite's errors into Unavailable."""
        try:
            yield
        except sqlite3.OperationalError as error:
            raise Unavailable(f"the ledger cannot be used: {error}") from None
        except sqlite3.DatabaseError as error:
            self.damage = f"was damaged ({error})"
            self.check()

    def commits(self) -> int:
        select = (
            "SELECT CAST(record AS INTEGER) FROM memos WHERE kind = 'ledger' AND key = 'commits'"
        )
        count: int = (self._db.execute(select).fetchone() or [0])[0]
        return count

    def made_at(self) -> float:
        """0 for a ledger of an older release. It cannot know the jobs that started before."""
        select = "SELECT CAST(record AS REAL) FROM memos WHERE kind = 'ledger' AND key = 'made'"
        with self.watching():
            made: float = (self._db.execute(select).fetchone() or [0])[0]
        return made

    def has_history(self, pool: str, job: str | None = None, since: float = 0) -> bool:
        select = (
            "SELECT 1 FROM history WHERE pool = ?1 AND until >= ?2 AND (?3 IS NULL OR job = ?3)"
        )
        with self.watching():
            return bool(self._db.execute(select, [pool, since, job]).fetchone())

    def latest_stock(self, pool: str) -> tuple[int, int, int] | None:
        select = "SELECT total, out_of_service, outside FROM stock WHERE pool = ? ORDER BY at DESC"
        with self.watching():
            found: tuple[int, int, int] | None = self._db.execute(select, [pool]).fetchone()
        return found

    def leases(self) -> list[Lease]:
        """With the bookings."""
        return self._records("leases", Lease) + self._records("bookings", Lease)

    def waiters(self) -> list[Waiter]:
        return self._records("waiters", Waiter)

    def tokens(self, digest: bytes | None = None) -> list[Token]:
        select = "SELECT owner, name, created, expires FROM tokens WHERE ?1 IS NULL OR digest = ?1"
        with self.watching():
            return [Token(*row) for row in self._db.execute(f"{select} ORDER BY 1, 2", [digest])]

    def drains(self) -> list[tuple[str, str, Drained]]:
        rows = self._read("pool, cell, reason, since, code FROM drains")
        return [(pool, cell, Drained(*rest)) for pool, cell, *rest in rows]

    def memos(self, kind: str) -> dict[str, bytes]:
        return {key: record for own, key, record in self._read("* FROM memos") if own == kind}

    def rows(self, table: str) -> Iterator[Any]:
        """As many as can still be read."""
        with suppress(sqlite3.Error):
            yield from self._db.execute(f"SELECT * FROM {table}")

    def earlier_try(self, owner: str, key: str) -> tuple[bytes, str] | None:
        """The request's digest, and its lease."""
        select = "SELECT request, lease FROM retries WHERE owner = ? AND key = ?"
        with self.watching():
            found: tuple[bytes, str] | None = self._db.execute(select, [owner, key]).fetchone()
        return found

    # These run inside a transaction.

    def remove(self, lease: Lease) -> None:
        if lease.state == "booked":
            self._db.execute("DELETE FROM bookings WHERE id = ?", [lease.id])
            return
        self._db.execute("DELETE FROM leases WHERE id = ?", [lease.id])
        cells = [(lease.pool, cell) for cell in lease.cells]
        self._db.executemany("DELETE FROM held WHERE pool = ? AND cell = ?", cells)

    def add(self, lease: Lease) -> None:
        row = lease.id, msgspec.json.encode(lease)
        if lease.state == "booked":
            self._db.execute("INSERT INTO bookings VALUES (?, ?)", row)
            return
        self._db.execute("INSERT INTO leases VALUES (?, ?)", row)
        cells = [(lease.pool, cell, lease.id) for cell in lease.cells]
        self._db.executemany("INSERT INTO held VALUES (?, ?, ?)", cells)

    def add_history(self, lease: Lease, cells: Iterable[str], until: float, outcome: str) -> None:
        since = lease.recorded or lease.since
        rest = lease.owner, lease.job, lease.id, lease.note, since, until, outcome
        run = lease.run
        place = (run.project, run.queue, run.attempt.host) if run else (None, None, None)
        self.add_rows("history", ((lease.pool, cell, *rest, *place) for cell in cells))

    def forget_stock(self, pool: str, before: float) -> None:
        latest = "SELECT max(at) FROM stock WHERE pool = ?1 AND at < ?2"
        self._db.execute(f"DELETE FROM stock WHERE pool = ?1 AND at < ({latest})", [pool, before])

    def add_try(self, retry: Retry, lease: Lease) -> None:
        row = lease.owner, retry.key, retry.request, lease.id, min(lease.since, time.time())
        self._db.execute("INSERT OR REPLACE INTO retries VALUES (?, ?, ?, ?, ?)", row)

    def forget_tries(self, before: float) -> None:
        self._db.execute("DELETE FROM retries WHERE at < ?", [before])

    def forget_history(self, pool: str, before: float, most: int) -> int:
        """Returns how many rows went. The last stays, since a ledger without any is a new one."""
        oldest = (
            "SELECT rowid FROM history WHERE pool = ?1 AND until < "
            "min(?2, (SELECT max(until) FROM history WHERE pool = ?1)) LIMIT ?3"
        )
        delete = f"DELETE FROM history WHERE rowid IN ({oldest})"
        return self._db.execute(delete, [pool, before, most]).rowcount

    def set_drained(self, pool: str, cell: str, drained: Drained | None) -> None:
        self._db.execute("DELETE FROM drains WHERE pool = ? AND cell = ?", [pool, cell])
        if drained:
            row = pool, cell, drained.reason, drained.since, drained.code
            self._db.execute("INSERT INTO drains VALUES (?, ?, ?, ?, ?)", row)

    def set_memo(self, kind: str, key: str, record: object | None) -> None:
        self._db.execute("DELETE FROM memos WHERE kind = ? AND key = ?", [kind, key])
        if record is not None:
            row = kind, key, msgspec.json.encode(record)
            self._db.execute("INSERT INTO memos VALUES (?, ?, ?)", row)

    def set_waiter(self, owner: str, key: str, waiter: Waiter | None) -> None:
        self._db.execute("DELETE FROM waiters WHERE owner = ? AND key = ?", [owner, key])
        if waiter:
            row = owner, key, msgspec.json.encode(waiter)
            self._db.execute("INSERT INTO waiters VALUES (?, ?, ?)", row)

    def add_token(self, digest: bytes, token: Token) -> None:
        row = digest, token.owner, token.name, token.created, token.expires
        self._db.execute("INSERT INTO tokens VALUES (?, ?, ?, ?, ?)", row)

    def remove_token(self, token: Token) -> None:
        self._db.execute(
            "DELETE FROM tokens WHERE owner = ? AND name = ?", [token.owner, token.name]
        )

    def add_rows(self, table: str, rows: Iterable[Any]) -> None:
        for row in rows:
            slots = ", ".join("?" * len(row))
            self._db.execute(f"INSERT OR IGNORE INTO {table} VALUES ({slots})", row)

    def _records(self, table: str, kind: type[T]) -> list[T]:
        try:
            return [
                msgspec.json.decode(row[0], type=kind) for row in self._read(f"record FROM {table}")
            ]
        except (msgspec.DecodeError, TypeError) as error:
            raise Damaged(f"was damaged ({error})") from None

    def _read(self, what: str) -> list[Any]:
        try:
            return self._db.execute(f"SELECT {what}").fetchall()
        except sqlite3.DatabaseError as error:
            raise Damaged(f"was damaged ({error})") from None

    def _identify_files(self) -> object:
        try:
            main, log = os.stat(self.path), os.stat(f"{self.path}-wal")
        except OSError:
            return None
        return main.st_ino, log.st_ino, main.st_size > 0

    def _migrate(self) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise Error(
                f"{self.path} has format {version}, from a newer loadsensors; upgrade this one"
            )
        if not version and self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise Error(f"{self.path} is some other program's database")
        for reached, script in enumerate(MIGRATIONS[version:], version + 1):
            self._db.executescript(f"BEGIN; {script}; PRAGMA user_version = {reached}; COMMIT")
        if not version:
            self.set_memo("ledger", "made", time.time())
