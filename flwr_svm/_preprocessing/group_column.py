"""The column of people's ids, which the user names or its heading suggests."""

from collections.abc import Collection

from .ids import is_person_id, names_a_person
from .people import as_ids
from .table import MISSING, Note, People, Table, TableError

# Under a heading such as "subject", fewer values are categories or a flag.
_MIN_PEOPLE = 6


def find_people(
    table: Table, group: str, features: Collection[str] = ()
) -> People | None:
    """Read the ids of a table's people. Only the headings decide where they are.

    Parameters
    ----------
    table : Table
        Before any marks or spellings apply, since those could merge or split ids.
    group : str
        The column that the user named. If it is empty, the first column whose heading
        names a person is taken.
    features : collection of str, default=()
        Columns that the user wants to learn from. These are taken only if their
        heading can be nothing but a person's id.

    Returns
    -------
    people : People or None
    """
    if group and table.is_sparse:
        text = f"is in LIBSVM format, which has no column {group!r} of people's ids"
        advice = "Leave the option `group` out"
        raise TableError(f"{table.source} {text}. {advice}.", f"its table {text}")
    if group:
        name = table.find(group, "for the option `group`")
        return People(as_ids(table.columns[name]), name, is_assumed=False)
    wanted = set(map(table.spelling, features))
    names = [name for name in table.columns if is_person_id(name)]
    names += [
        name for name in table.columns if names_a_person(name) and name not in wanted
    ]
    if not names:
        return None
    return People(as_ids(table.columns[names[0]]), names[0], is_assumed=True)


def if_plausible(people: People | None) -> People | None:
    """Reject a guessed column with too few ids to be people.

    This depends on the rows, so the private method must not use it.
    """
    if people is None or not people.is_assumed or is_person_id(people.column):
        return people
    n_people = len(set(people.ids.tolist()) - {MISSING})
    return people if n_people >= _MIN_PEOPLE else None


def guess_notes(table: Table, people: People | None) -> list[Note]:
    """Say which column was taken for people's ids by its heading alone."""
    if people is None or not people.is_assumed:
        return []
    fact = "is taken to say whose each row is"
    advice = "If another column does, name it with the option `group`"
    return [table.advice(people.column, fact, advice)]


def notes_on_repeats(table: Table, people: People | None) -> list[Note]:
    """Do as `guess_notes`, but only if the guess matters, since some id recurs."""
    ids = [] if people is None else list(filter(None, people.ids.tolist()))
    return guess_notes(table, people) if len(set(ids)) < len(ids) else []
