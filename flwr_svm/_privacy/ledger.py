"""A site's record of the privacy that it has spent: one SQLite database.

The table `releases` has a row for each noisy reply. The table `seal` holds the end of a
hash chain over those rows, so that a lost or changed row cannot lower the total
unnoticed. All costs are values of mu²; see `accounting`.

A release may be about one part of a table that a secret seed has split in two. Nobody
is in both parts, so the releases under one seed cost the larger of the two parts'
totals (parallel composition). The seed is sealed with each of them.
"""

import hashlib
import io
import os
import secrets
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._protocol.message import Message, RefusalError
from .._utils.files import OWNER_ONLY
from .._utils.typing import StrPath

FORMAT_VERSION = 3
IN_MEMORY = ":memory:"
RETAINED, HELD_OUT = "retained", "held out"

# The columns of `releases` that each format added. A ledger takes format 3 only with
# its first release on a part, which an older flwr-svm would not know how to count.
_ADDED_COLUMNS = {
    2: {"alone": "REAL"},
    3: {"split": "TEXT", "seed": "TEXT", "part": "TEXT"},
}
_SCHEMA = """
PRAGMA user_version = 2;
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


class TablePart(NamedTuple):
    """One side of a split. Each name of a split has a seed of its own."""

    split: str
    side: str  # RETAINED or HELD_OUT


class _Entry(NamedTuple):
    """The sealed columns of one row of `releases`."""

    request: str  # the request's fingerprint
    cost: float
    digest: str  # of the reply
    alone: float | None  # the cost if the masks failed; None if no noise was shared
    # These are None for a release on the whole table.
    split: str | None = None
    seed: str | None = None
    part: str | None = None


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

    def cancel(self, run: str) -> None:
        """Free what is left of a run's reservation."""
        with self._transaction() as database:
            _verified_entries(database)
            database.execute(_RESERVATIONS)
            database.execute("DELETE FROM reservations WHERE run = ?", [run])

    def release(
        self,
        run: str,
        request: Message,
        cost: float,
        make_reply: Callable[[bytes], Message],
        is_last: bool,
        n_sharing: int = 1,
        part: TablePart | None = None,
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
            Computes the noisy reply, given the seed of the split, which is empty
            without `part`. It is called only for a new request that the site can
            afford.
        is_last : bool
            Whether this is the run's last release, which ends its reservation.
        n_sharing : int, default=1
            The number of sites that share the noise under masks.
        part : TablePart, default=None
            The part that the sums are over; None for the whole table. A split's seed is
            drawn at its first release. Its held-out part gives one release, and a
            second is refused.

        Returns
        -------
        reply : dict of str to ndarray
        """
        fingerprint = _fingerprint(request)
        with self._transaction() as database:
            entries, seal = _verified_entries(database)
            reply = _stored_reply(database, fingerprint)
            if reply is None:
                entry = _new_entry(fingerprint, float(cost), n_sharing, part, entries)
                total = _total_cost([*entries, entry])
                self._check_affordable(database, run, total)
                reply = _to_bytes(make_reply(bytes.fromhex(entry.seed or "")))
                entry = entry._replace(digest=_digest(reply))
                _insert(database, entry, reply)
                database.execute("UPDATE seal SET digest = ?", [_chain(seal, entry)])
                until = 0 if is_last else time.time() + RELEASE_SECONDS
                database.execute(
                    "UPDATE reservations SET cost = cost - ?, until = ? WHERE run = ?",
                    [total - _total_cost(entries), until, run],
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


def recorded_cost(path: StrPath, if_masks_fail: bool = False) -> float:
    """Return `Ledger.spent` for a file; 0 if it is absent, without creating it."""
    return Ledger(str(path), {}).spent(if_masks_fail) if os.path.lexists(path) else 0.0


def _create(path: Path) -> None:
    """Create a ledger atomically, so that an empty file always means damage."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    lock_path = path.with_name(f".{path.name}.lock")
    try:
        draft.touch(OWNER_ONLY, exist_ok=False)  # It will hold the secret seeds.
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
    version = _format_version(database)
    columns = ["request", "cost", "digest"]
    for since, added in _ADDED_COLUMNS.items():
        columns += [name if version >= since else "NULL" for name in added]
    query = f"SELECT {', '.join(columns)} FROM releases ORDER BY rowid"
    entries = [_Entry(*row) for row in database.execute(query)]
    seal = ""
    for entry in entries:
        seal = _chain(seal, entry)
    if database.execute("SELECT digest FROM seal").fetchall() != [(seal,)]:
        raise sqlite3.DatabaseError
    return entries, seal


def _total_cost(entries: list[_Entry], if_masks_fail: bool = False) -> float:
    """Add up the dearer part of each split. The whole table is a split of one part."""
    by_split: dict[str | None, dict[str | None, float]] = defaultdict(dict)
    for entry in entries:
        cost = entry.alone if if_masks_fail and entry.alone is not None else entry.cost
        parts = by_split[entry.seed]
        parts[entry.part] = parts.get(entry.part, 0.0) + cost
    return sum(max(parts.values()) for parts in by_split.values())


def _new_entry(
    fingerprint: str,
    cost: float,
    n_sharing: int,
    part: TablePart | None,
    entries: list[_Entry],
) -> _Entry:
    """Return the entry of a release, as yet without the digest of its reply."""
    alone = cost * n_sharing if n_sharing > 1 else None
    if part is None:
        return _Entry(fingerprint, cost, "", alone)
    earlier = [entry for entry in entries if entry.split == part.split]
    if part.side == HELD_OUT and any(entry.part == HELD_OUT for entry in earlier):
        raise RefusalError(
            "it has already scored this run's held-out rows, for another model or "
            "among other sites, and to do so again would cost further epsilon"
        )
    seed = earlier[0].seed if earlier else secrets.token_hex(32)
    return _Entry(fingerprint, cost, "", alone, part.split, seed, part.side)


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
    """Add a release. An older ledger first gains the columns that this needs."""
    needed = 2 if entry.split is None else 3
    for version in range(_format_version(database) + 1, needed + 1):
        for name, kind in _ADDED_COLUMNS[version].items():
            database.execute(f"ALTER TABLE releases ADD COLUMN {name} {kind}")
        database.execute(f"PRAGMA user_version = {version}")
    row = {name: cell for name, cell in entry._asdict().items() if cell is not None}
    row["reply"] = reply
    places = ", ".join("?" * len(row))
    database.execute(
        f"INSERT INTO releases ({', '.join(row)}) VALUES ({places})", [*row.values()]
    )


def _chain(seal: str, entry: _Entry) -> str:
    """Return the seal after one more entry.

    Empty columns are not hashed, so entries keep their seal in a later format.
    """
    sealed = [seal, entry.request, entry.cost, entry.digest]
    if entry.alone is not None:
        sealed.append(entry.alone)
    about_part = [entry.split, entry.seed, entry.part]
    if about_part != [None] * 3:
        sealed += about_part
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
