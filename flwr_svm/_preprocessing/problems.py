"""Reporting all that is wrong at once, with one way out."""

import csv
import io
import shlex
from collections.abc import Mapping, Sequence

from .table import TableError

_MAX_SHOWN = 20


def joined(
    errors: Sequence[TableError], given: Mapping[str, Sequence[str]] | None = None
) -> TableError:
    """List errors in one. Its way out repeats the columns `given` for an option."""
    parts = [part for error in errors for part in error.parts or [error]]
    if len(parts) == 1:
        return parts[0]
    suggestion: dict[str, list[str]] = {}
    for part in parts:
        for option, names in part.suggestion.items():
            suggestion.setdefault(option, [*(given or {}).get(option, ())]).extend(
                names
            )
    lines = [f"There are {len(parts):,} problems."]
    lines += [f"- {part}" for part in parts[:_MAX_SHOWN]]
    if len(parts) > _MAX_SHOWN:
        lines.append(f"- and {len(parts) - _MAX_SHOWN:,} more")
    if suggestion:
        n_cured = sum(bool(part.suggestion) for part in parts)
        which = "all" if n_cured == len(parts) else f"{n_cured:,}"
        options = " ".join(
            _spelt(option, names) for option, names in suggestion.items()
        )
        lines.append(f"To get past {which} of them, use: {options}")
    safe = "; ".join(dict.fromkeys(part.safe for part in parts[:_MAX_SHOWN]))
    return TableError("\n".join(lines), safe, suggestion=suggestion, parts=parts)


def _spelt(option: str, names: Sequence[str]) -> str:
    """Write an option and its list as `split_names` reads them, through a shell."""
    if not names:
        return f"`{option}`"
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(dict.fromkeys(names))
    return f"`{option}` {shlex.quote(line.getvalue())}"
