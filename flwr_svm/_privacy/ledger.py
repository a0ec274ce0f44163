"""A site's record of the privacy that it has spent: one SQLite database.

The table `releases` has a row for each noisy reply. The table `seal` holds the end of a
hash chain over those rows, so that a lost or changed row cannot lower the total
unnoticed. All costs are values of mu²; see `accounting`.
"""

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
from typing import Any, NamedTuple

import numpy as np

from .._protocol.message import Message, RefusalError

FORMAT_VERSION = 2
IN_MEMORY = ":memory:"

_SCHEMA = f"""
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE releases (
    request TEXT UNIQUE, cost REAL, digest TEXT, reply BLOB, alone REAL
);
CREATE TABLE seal (digest TEXT);
INSERT INTO seal VALUES ('');
"""
# What runs have set aside. This keeps one run from spoiling another, and is no part of
# the guarantee, so it is not sealed and a ledger may lack it.
_RESERVATIONS = """
CREATE TABLE IF NOT EXISTS reservations (run TEXT UNIQUE, cost REAL, until REAL)
"""
# A reservation lapses this long after set-up, or after the run's latest release.
SETUP_SECONDS = 600
RELEASE_SECONDS = 24 * 3600
_LOCK_SECONDS = 600
_NEGLIGIBLE_COST = 1e-13  # what rounding leaves of a reservation that is used up

CheckTotal = Callable[[float], None]


class _Entry(NamedTuple):
    """The sealed columns of one row of `releases`."""

    request: str  # the request's fingerprint
    cost: float
    digest: str  # of the reply
    alone: float | None  # the cost if the masks failed; None if no noise was shared


class Ledger:
    """The cost and the reply of each release that a site has made.

    Every method raises `RefusalError` if the ledger is damaged.

    Parameters
    ----------
    path : str
        The database, which is created if it is absent, or `IN_MEMORY`.
    memory : dict of str to ndarray
        With `path=IN_MEMORY`, the database is kept here, as one array of bytes.
    check_total : callable, default=accept any total
        Called with what the site would have spent in all. It raises `RefusalError` if
        that is too much.
    """

    def __init__(
        self, path: str, memory: Message, check_total: CheckTotal = lambda total: None
    ) -> None:
        self._path = path
        self._memory = memory
        self._check_total = check_total

    def spent(self, if_masks_fail: bool = False) -> float:
        """Return the total cost of all releases.

        With `if_masks_fail`, count only the site's own share of any shared noise.
        """
        with self._transaction() as database:
            entries, _ = _verified_entries(database)
            return float(_total_cost(entries, if_masks_fail))

    def reserve(self, run: str, cost: float) -> None:
        """Set a run's budget aside, so that no other run can take it half-way."""
        with self._transaction() as database:
            entries, _ = _verified_entries(database)
            self._check_affordable(database, run, _total_cost(entries) + cost)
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
        """Charge for a noisy reply, and return it once both are on disk.

        A repeated request gets the stored reply, at no cost.

        Parameters
        ----------
        run : str
            The run, whose reservation pays for the release.
        request : dict of str to ndarray
            The request. A repeat is one with the same bytes.
        cost : float
            The mu² of the reply.
        make_reply : callable
            Computes the noisy reply. It is called only for a new request that the site
            can afford.
        is_last : bool
            Whether this is the run's last release, which ends its reservation.
        n_sharing : int, default=1
            The number of sites that share the noise under masks.

        Returns
        -------
        reply : dict of str to ndarray
        """
        fingerprint = _fingerprint(request)
        with self._transaction() as database:
            entries, seal = _verified_entries(database)
            reply = _stored_reply(database, fingerprint)
            if reply is None:
                self._check_affordable(database, run, _total_cost(entries) + cost)
                reply = _to_bytes(make_reply())
                alone = float(cost * n_sharing) if n_sharing > 1 else None
                entry = _Entry(fingerprint, float(cost), _digest(reply), alone)
                _insert(database, entry, reply)
                database.execute("UPDATE seal SET digest = ?", [_chain(seal, entry)])
                until = 0 if is_last else time.time() + RELEASE_SECONDS
                database.execute(
                    "UPDATE reservations SET cost = cost - ?, until = ? WHERE run = ?",
                    [float(cost), until, run],
                )
        with np.load(io.BytesIO(reply)) as archive:
            return dict(archive)

    def _check_affordable(
        self, database: sqlite3.Connection, run: str, total: float
    ) -> None:
        """Refuse unless the site can spend `total` beside other runs' reservations."""
        self._check_total(total)
        database.execute(_RESERVATIONS)
        database.execute(
            "DELETE FROM reservations WHERE until < ? OR cost < ?",
            [time.time(), _NEGLIGIBLE_COST],
        )
        query = "SELECT total(cost), max(until) FROM reservations WHERE run != ?"
        reserved, until = database.execute(query, [run]).fetchone()
        try:
            self._check_total(total + reserved)
        except RefusalError:
            next_minute = datetime.fromtimestamp(until + 60, UTC)
            raise RefusalError(
                "another run has reserved the part of its max_epsilon that this one "
                "needs; finish or resume that run, or wait until its reservation "
                f"lapses at {next_minute:%Y-%m-%d %H:%M} UTC"
            ) from None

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
        """Open the database, and create it if there is none."""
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
    """Create a ledger atomically, so that an empty file always means damage."""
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


def _format_version(database: sqlite3.Connection) -> int:
    """Return the ledger's format, or refuse one that is too new."""
    version = int(database.execute("PRAGMA user_version").fetchone()[0])
    if version > FORMAT_VERSION:
        raise RefusalError(
            f"its privacy ledger has format {version}, but its flwr-svm reads formats "
            f"up to {FORMAT_VERSION}; upgrade it"
        )
    return version


def _verified_entries(database: sqlite3.Connection) -> tuple[list[_Entry], str]:
    """Return the entries and their seal, or raise if the stored seal is another."""
    alone = "alone" if _format_version(database) > 1 else "NULL"
    query = f"SELECT request, cost, digest, {alone} FROM releases ORDER BY rowid"
    entries = [_Entry(*row) for row in database.execute(query)]
    seal = ""
    for entry in entries:
        seal = _chain(seal, entry)
    if database.execute("SELECT digest FROM seal").fetchall() != [(seal,)]:
        raise sqlite3.DatabaseError
    return entries, seal


def _total_cost(entries: list[_Entry], if_masks_fail: bool = False) -> float:
    return sum(
        entry.alone if if_masks_fail and entry.alone is not None else entry.cost
        for entry in entries
    )


def _stored_reply(database: sqlite3.Connection, fingerprint: str) -> bytes | None:
    """Return the reply to an earlier request, or None if the request is new."""
    query = "SELECT digest, reply FROM releases WHERE request = ?"
    row = database.execute(query, [fingerprint]).fetchone()
    if row is None:
        return None
    digest, reply = row
    if not isinstance(reply, bytes) or _digest(reply) != digest:
        raise sqlite3.DatabaseError
    return reply


def _insert(database: sqlite3.Connection, entry: _Entry, reply: bytes) -> None:
    """Add a release. A ledger of format 1 first gains the column that it lacks."""
    if _format_version(database) == 1:
        database.execute("ALTER TABLE releases ADD COLUMN alone REAL")
        database.execute("PRAGMA user_version = 2")
    database.execute(
        "INSERT INTO releases (request, cost, digest, alone, reply) "
        "VALUES (?, ?, ?, ?, ?)",
        (*entry, reply),
    )


def _chain(seal: str, entry: _Entry) -> str:
    """Return the seal after one more entry.

    An empty `alone` is not hashed, so entries of format 1 keep their seal in format 2.
    """
    sealed = [seal, entry.request, entry.cost, entry.digest]
    if entry.alone is not None:
        sealed.append(entry.alone)
    return _digest(repr(tuple(sealed)).encode())


def _fingerprint(request: Message) -> str:
    """Hash the names, types, shapes and bytes of a request's arrays."""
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
