"""LIBSVM files may count their columns from 0 or from 1."""

from collections.abc import Collection

from .table import Note, TableError


def compare_bases(*tables: tuple[str, Collection[str]]) -> Note | None:
    """Compare the named tables' column numbers. Raise if they are plainly shifted.

    A file without column 0 may count from 1, or have only zeros there. If its columns
    also end one later than the others', it is the former; else there is a warning.
    """
    last: dict[bool, tuple[int, str]] = {}
    for source, names in tables:
        if numbers := [int(name) for name in names if name.isdecimal()]:
            own, has_zero = (max(numbers), source), 0 in numbers
            last[has_zero] = max(last.get(has_zero, own), own)
    if len(last) < 2:
        return None
    (end, zero), (other_end, one) = last[True], last[False]
    text = (
        f"The columns of {zero} run from 0 to {end}, but those of {one} from 1 to "
        f"{other_end}. All LIBSVM files must count from the same number"
    )
    way_out = "rewrite one, as with zero_based in sklearn's dump_svmlight_file."
    if other_end == end + 1:
        safe = "its LIBSVM file counts columns from another number than the others"
        raise TableError(f"{text}, so {way_out}", safe)
    safe = "its LIBSVM file may count columns from another number than the others"
    return Note(
        f"{text}. Unless the latter has only zeros in column 0, {way_out}", safe
    )
