"""A site's record of the privacy that it has spent: one SQLite database."""

import hashlib
import io
import os
import secrets
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from .._protocol.message import Message, RefusalError

FORMAT_VERSION = 1
IN_MEMORY = ":memory:"

_SCHEMA = f"""
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE releases (request TEXT UNIQUE, cost REAL, digest TEXT, reply BLOB);
CREATE TABLE seal (digest TEXT);
INSERT INTO seal VALUES ('');
"""
_LOCK_SECONDS = 600


class Ledger:
    """Each release's cost and reply, sealed so that damage cannot pass for thrift.

    With `path=IN_MEMORY` the database lives in `memory`, as one array of bytes.
    """

    def __init__(self, path: str, memory: Message) -> None:
        self._path, self._memory = path, memory

    def spent(self) -> float:
        with self._transaction() as database:
            return _audit(database)[0]

    def release(
        self,
        request: Message,
        cost: float,
        check_total: Callable[[float], None],
        make_reply: Callable[[], Message],
    ) -> Message:
        """Return the reply once it is paid for and on disk; the same one to a repeat.

        `check_total` is given what the site would then have spent, and may raise.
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
                check_total(spent + cost)
                reply = _to_bytes(make_reply())
                entry = (key, float(cost), _digest(reply))
                database.execute(
                    "INSERT INTO releases VALUES (?, ?, ?, ?)", (*entry, reply)
                )
                database.execute("UPDATE seal SET digest = ?", [_chain(seal, entry)])
        with np.load(io.BytesIO(reply)) as archive:
            return dict(archive)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Lock the ledger against other runs, and commit unless there is an error."""
        try:
            with closing(self._connect()) as database:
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
        path = Path(self._path)
        if not os.path.lexists(path):
            _create(path)
        uri = f"{path.resolve().as_uri()}?mode=rw"
        return sqlite3.connect(uri, _LOCK_SECONDS, isolation_level=None, uri=True)


def _create(path: Path) -> None:
    """Make the file appear whole, so that an empty one always means damage."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with closing(sqlite3.connect(draft)) as database:
            database.executescript(_SCHEMA)
        with suppress(FileExistsError):  # Another run was first.
            path.hardlink_to(draft)
    finally:
        draft.unlink(missing_ok=True)


def _audit(database: sqlite3.Connection) -> tuple[float, str]:
    """Return the total cost and the seal, which the entries must add up to."""
    if (
        version := database.execute("PRAGMA user_version").fetchone()[0]
    ) > FORMAT_VERSION:
        raise RefusalError(
            f"its privacy ledger has format {version}, but its flwr-svm reads formats "
            f"up to {FORMAT_VERSION}; upgrade it"
        )
    query = "SELECT request, cost, digest FROM releases ORDER BY rowid"
    entries, seal = database.execute(query).fetchall(), ""
    for entry in entries:
        seal = _chain(seal, entry)
    if database.execute("SELECT digest FROM seal").fetchall() != [(seal,)]:
        raise sqlite3.DatabaseError
    return sum(cost for _, cost, _ in entries), seal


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
