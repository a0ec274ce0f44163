"""A site's record of the privacy that it has spent: one SQLite database."""

import hashlib
import io
import os
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from .._protocol.message import Message, RefusalError

FORMAT_VERSION = 2
IN_MEMORY = ":memory:"

_SCHEMA = """
PRAGMA user_version = 1;
CREATE TABLE releases (request TEXT UNIQUE, cost REAL, digest TEXT, reply BLOB);
CREATE TABLE seal (digest TEXT);
INSERT INTO seal VALUES ('');
"""
# Format 2 adds what a masked reply would cost if the masks failed. A ledger takes that
# format with its first such reply, and until then earlier releases can read it.
_TO_FORMAT_2 = ("ALTER TABLE releases ADD COLUMN alone REAL", "PRAGMA user_version = 2")
# What runs have set aside. This keeps one run from spoiling another, and is no part of
# the guarantee, so it is not sealed and older ledgers may lack it.
_RESERVATIONS = """
CREATE TABLE IF NOT EXISTS reservations (run TEXT UNIQUE, cost REAL, until REAL)
"""
# A reservation lapses this long after set-up, or after the run's latest release.
SETUP_SECONDS, RELEASE_SECONDS = 600, 24 * 3600
_LOCK_SECONDS = 600
_SEALED = ("request", "cost", "digest", "alone")

# Given what a site would then have spent, it raises if that is too much.
CheckTotal = Callable[[float], None]


class Ledger:
    """Each release's cost and reply, sealed so that damage cannot pass for thrift.

    With `path=IN_MEMORY` the database lives in `memory`, as one array of bytes.
    """

    def __init__(
        self, path: str, memory: Message, check_total: CheckTotal = lambda total: None
    ) -> None:
        self._path, self._memory, self._check_total = path, memory, check_total

    def spent(self, if_masks_fail: bool = False) -> float:
        with self._transaction() as database:
            _audit(database)
            return float(
                sum(
                    it[3 if if_masks_fail and it[3:] else 1]
                    for it in _entries(database)
                )
            )

    def reserve(self, run: str, cost: float) -> None:
        """Set a run's budget aside, so that no other run can take it half-way."""
        with self._transaction() as database:
            _afford(database, run, _audit(database)[0] + cost, self._check_total)
            database.execute(
                "INSERT INTO reservations VALUES (?, ?, ?) ON CONFLICT (run) DO UPDATE "
                "SET cost = max(cost, excluded.cost), "
                "until = max(until, excluded.until)",
                [run, cost, time.time() + SETUP_SECONDS],
            )

    def release(
        self,
        run: str,
        request: Message,
        cost: float,
        make_reply: Callable[[], Message],
        is_last: bool,
        n_sharing: int = 1,
    ) -> Message:
        """Return the reply once it is paid for and on disk; the same one to a repeat.

        `make_reply` is called only for a new request that the site can afford.
        """
        key = _fingerprint(request)
        with self._transaction() as database:
            spent, seal = _audit(database)
            query = "SELECT digest, reply FROM releases WHERE request = ?"
            if earlier := database.execute(query, [key]).fetchone():
                digest, reply = earlier
                if not isinstance(reply, bytes) or _digest(reply) != digest:
                    raise sqlite3.DatabaseError
            else:
                _afford(database, run, spent + cost, self._check_total)
                reply = _to_bytes(make_reply())
                alone = [float(cost * n_sharing)] * (n_sharing > 1)
                entry = (key, float(cost), _digest(reply), *alone)
                _insert(database, entry, reply)
                database.execute("UPDATE seal SET digest = ?", [_chain(seal, entry)])
                database.execute(
                    "UPDATE reservations SET cost = cost - ?, until = ? WHERE run = ?",
                    [float(cost), 0 if is_last else time.time() + RELEASE_SECONDS, run],
                )
        with np.load(io.BytesIO(reply)) as archive:
            return dict(archive)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Lock the ledger against other runs, and commit unless there is an error."""
        try:
            with closing(self._connect()) as database:
                # Only EXTRA also syncs the folder once the journal is gone. Without
                # that, a power cut could undo a release that has left.
                database.execute("PRAGMA synchronous = EXTRA")
                database.execute("BEGIN IMMEDIATE")
                yield database
                database.execute("COMMIT")
                if self._path == IN_MEMORY:
                    self._memory["ledger"] = np.frombuffer(
                        database.serialize(), np.uint8
                    )
        except (sqlite3.Error, OSError, UnicodeError) as error:
            raise RefusalError(
                "its privacy ledger is damaged or cannot be written, so it cannot know "
                "what it has spent; the site must repair or restore the file that its "
                "policy names as ledger"
            ) from error

    def _connect(self) -> sqlite3.Connection:
        if self._path == IN_MEMORY:
            database = sqlite3.connect(IN_MEMORY, isolation_level=None)
            if "ledger" in self._memory:
                database.deserialize(self._memory["ledger"].tobytes())
            else:
                database.executescript(_SCHEMA)
            return database
        path = Path(self._path).absolute()
        if not os.path.lexists(path):
            _create(path)
        path.stat()  # SQLite would make an empty file at the end of a broken link.
        return sqlite3.connect(path, _LOCK_SECONDS, isolation_level=None)


def _create(path: Path) -> None:
    """Make the file appear whole, so that an empty one always means damage."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    lock_path = path.with_name(f".{path.name}.lock")
    try:
        with closing(sqlite3.connect(draft)) as database:
            database.executescript(_SCHEMA)
        # Renaming would overwrite the ledger of a run that was first, so take turns.
        with closing(sqlite3.connect(lock_path, _LOCK_SECONDS)) as lock:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
            if not os.path.lexists(path):
                draft.rename(path)
        with suppress(OSError):  # Whoever holds or takes it now will find the ledger.
            lock_path.unlink()
    finally:
        draft.unlink(missing_ok=True)


def _afford(
    database: sqlite3.Connection, run: str, total: float, check_total: CheckTotal
) -> None:
    """Raise unless the site can bear `total` beside what other runs have reserved."""
    check_total(total)
    database.execute(_RESERVATIONS)
    database.execute(
        "DELETE FROM reservations WHERE until < ? OR cost < 1e-13", [time.time()]
    )
    query = "SELECT total(cost), max(until) FROM reservations WHERE run != ?"
    reserved, until = database.execute(query, [run]).fetchone()
    try:
        check_total(total + reserved)
    except RefusalError:
        raise RefusalError(
            "another run has reserved the part of its max_epsilon that this one needs; "
            "finish or resume that run, or wait until its reservation lapses at "
            f"{datetime.fromtimestamp(until + 60, UTC):%Y-%m-%d %H:%M} UTC"
        ) from None


def _insert(database: sqlite3.Connection, entry: tuple[Any, ...], reply: bytes) -> None:
    if len(entry) > 3 and _version(database) == 1:
        for statement in _TO_FORMAT_2:
            database.execute(statement)
    columns = ", ".join(["reply", *_SEALED[: len(entry)]])
    places = ", ".join("?" * (len(entry) + 1))
    database.execute(
        f"INSERT INTO releases ({columns}) VALUES ({places})", (reply, *entry)
    )


def _version(database: sqlite3.Connection) -> int:
    version = int(database.execute("PRAGMA user_version").fetchone()[0])
    if version > FORMAT_VERSION:
        raise RefusalError(
            f"its privacy ledger has format {version}, but its flwr-svm reads formats "
            f"up to {FORMAT_VERSION}; upgrade it"
        )
    return version


def _entries(database: sqlite3.Connection) -> list[tuple[Any, ...]]:
    """Return what is sealed of each release. One without masks has no `alone`."""
    columns = ", ".join(_SEALED[: 3 + (_version(database) > 1)])
    rows = database.execute(f"SELECT {columns} FROM releases ORDER BY rowid")
    return [row[:3] if row[3:] == (None,) else row for row in rows]


def _audit(database: sqlite3.Connection) -> tuple[float, str]:
    """Return the total cost and the seal, which the entries must add up to."""
    entries, seal = _entries(database), ""
    for entry in entries:
        seal = _chain(seal, entry)
    if database.execute("SELECT digest FROM seal").fetchall() != [(seal,)]:
        raise sqlite3.DatabaseError
    return sum(entry[1] for entry in entries), seal


def _chain(seal: str, entry: tuple[Any, ...]) -> str:
    return _digest(repr((seal, *entry)).encode())


def _fingerprint(request: Message) -> str:
    parts = [
        [name, array.dtype.str, array.shape, _digest(array.tobytes())]
        for name, array in sorted(request.items())
    ]
    return _digest(repr(parts).encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _to_bytes(message: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **message)
    return buffer.getvalue()
