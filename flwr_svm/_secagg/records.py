"""What a masking site must remember, in files beside its identity key.

Flower's state will not do: it ends with the run, and is saved only after a reply has
left.
"""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .._protocol.message import RefusalError
from .._utils.files import OWNER_ONLY

_END = "."  # A line without it was cut short, before anything left.


@dataclass(frozen=True)
class TableRecord:
    """A table over which a site has sent sums.

    Parameters
    ----------
    group : {"training", "test", "retained", "held-out"}
        The last two are the parts of a table that is split for a holdout.
    reading : str
        A tag of the columns, and of the settings under which the table was read.
    content : str
        A tag of its rows.
    n_rows : int
    """

    group: str
    reading: str
    content: str
    n_rows: int

    def is_near(self, other: "TableRecord", min_rows: int) -> bool:
        """Tell whether two tables may differ in fewer than `min_rows` rows."""
        if self.group != other.group or self.content == other.content:
            return False
        if self.n_rows == other.n_rows:  # Other columns of the same rows are no change.
            return self.reading == other.reading
        return abs(self.n_rows - other.n_rows) < min_rows


class Records:
    """The tables that a site has summed, and the replies that it has masked.

    Parameters
    ----------
    key_file : Path
    """

    def __init__(self, key_file: Path) -> None:
        self._tables = key_file.with_name(f"{key_file.name}.tables")
        self._replies = key_file.with_name(f"{key_file.name}.replies")

    def commit_to_table(self, table: TableRecord, min_rows: int) -> None:
        """Record a table, or refuse one that is close to an earlier one."""
        path = self._tables
        earlier = [
            TableRecord(group, reading, content, int(n_rows))
            for group, reading, content, n_rows in _read(path, n_fields=4)
        ]
        if table in earlier:
            return
        for other in earlier:
            if table.is_near(other, min_rows):
                raise RefusalError(
                    f"its {table.n_rows:,} {table.group} rows are not the "
                    f"{other.n_rows:,} that it summed in an earlier run, and the sizes "
                    f"differ by less than min_class_rows={min_rows}. The two runs' "
                    "totals would give away the rows that changed. Wait until more "
                    f"have changed or, to accept that, delete {path}"
                )
        _append(path, table.group, table.reading, table.content, str(table.n_rows))

    def commit_to_reply(self, binding: str, reply: str) -> None:
        """Record the tag of a reply, or refuse a second one under the same masks."""
        path = self._replies
        # Writing comes first, so that of two processes only one can be the earlier.
        _append(path, binding, reply)
        replies = (tag for masks, tag in _read(path, n_fields=2) if masks == binding)
        if next(replies, None) != reply:
            raise RefusalError(
                "its sums differ from those that it gave for this request"
            )


def _read(path: Path, n_fields: int) -> list[list[str]]:
    try:
        text = path.read_text(encoding="ascii", errors="replace")
    except FileNotFoundError:
        return []
    except OSError as error:
        raise _unusable(path, error) from error
    lines = map(str.split, text.splitlines())
    return [words[:n_fields] for words in lines if words[n_fields:] == [_END]]


def _append(path: Path, *fields: str) -> None:
    create = partial(os.open, mode=OWNER_ONLY)
    try:
        with open(path, "a", encoding="ascii", opener=create) as file:
            file.write(f"\n{' '.join(fields)} {_END}")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise _unusable(path, error) from error


def _unusable(path: Path, error: OSError) -> RefusalError:
    return RefusalError(
        f"it cannot keep the {path.suffix} file beside its identity_key: "
        f"{error.strerror}; it must make that file and its folder writable"
    )
