"""LIBSVM files may count their columns from 0 or from 1."""

from collections.abc import Collection

from .table import Note, TableError


def compare_bases(*tables: tuple[str, Collection[str]]) -> Note | None:
    """Compare tables' column numbers. Raise if they are plainly shifted.

    A file without column 0 may count from 1, or have only zeros there. If its columns
    also end one later than the others', it is the former.

    Parameters
    ----------
    *tables : tuple
        What to call each table, and the names of its columns.

    Returns
    -------
    note : Note or None
        A note if they may be shifted.
    """
    from_zero = []
    from_one = []
    for source, names in tables:
        numbers = [int(name) for name in names if name.isdecimal()]
        if 0 in numbers:
            from_zero.append((max(numbers), source))
        elif numbers:
            from_one.append((max(numbers), source))
    if not from_zero or not from_one:
        return None
    end, source = max(from_zero)
    other_end, other_source = max(from_one)
    text = (
        f"The columns of {source} run from 0 to {end}, but those of {other_source} "
        f"from 1 to {other_end}. All LIBSVM files must count from the same number"
    )
    advice = "rewrite one, as with zero_based in sklearn's dump_svmlight_file."
    if other_end == end + 1:
        safe = "its LIBSVM file counts columns from another number than the others"
        raise TableError(f"{text}, so {advice}", safe)
    safe = "its LIBSVM file may count columns from another number than the others"
    return Note(f"{text}. Unless the latter has only zeros in column 0, {advice}", safe)
