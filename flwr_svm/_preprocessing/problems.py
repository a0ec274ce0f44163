"""Reporting all that is wrong at once, with the options that get past it."""

from collections.abc import Mapping, Sequence

from .._utils.text import printable
from .table import TableError, quote_names

_MAX_SHOWN = 20


def joined(
    errors: Sequence[TableError], given: Mapping[str, Sequence[str]] | None = None
) -> TableError:
    """List errors in one, with the options that get past them.

    Parameters
    ----------
    errors : sequence of TableError
    given : mapping, default=None
        By option, the columns that the user has listed already. The suggestion repeats
        them, so that it can replace the option.

    Returns
    -------
    error : TableError
    """
    parts = [part for error in errors for part in error.parts or [error]]
    if len(parts) == 1:
        return parts[0]
    given = given or {}
    suggestion: dict[str, list[str]] = {}
    for part in parts:
        for option, names in part.suggestion.items():
            listed = map(printable, given.get(option, ()))  # perhaps by another's study
            suggestion.setdefault(option, list(listed)).extend(names)
    lines = [f"There are {len(parts):,} problems."]
    lines += [f"- {part}" for part in parts[:_MAX_SHOWN]]
    if len(parts) > _MAX_SHOWN:
        lines.append(f"- and {len(parts) - _MAX_SHOWN:,} more")
    if suggestion:
        n_solved = sum(bool(part.suggestion) for part in parts)
        which = "all" if n_solved == len(parts) else f"{n_solved:,}"
        options = [
            f"`{option}` {quote_names(names)}" if names else f"`{option}`"
            for option, names in suggestion.items()
        ]
        lines.append(f"To get past {which} of them, use: {' '.join(options)}")
    safe = "; ".join(dict.fromkeys(part.safe for part in parts[:_MAX_SHOWN]))
    return TableError("\n".join(lines), safe, suggestion=suggestion, parts=parts)
