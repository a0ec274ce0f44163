"""How much of a site's privacy budget one study may spend.

The ledger knows only a total and its cap. Once the cap is above one study's epsilon,
that would let a server spend more than its invitation says. So a file beside the key
records the cap, and which study has spent what. It also names the ledger, since another
one would begin with the whole budget.
"""

import json
import math
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter

from .._privacy.accounting import (
    MIN_EPSILON,
    affordable_cost,
    check_budget,
    epsilon_of,
)
from .._privacy.ledger import Ledger, recorded_cost
from .._utils.files import replacing
from .invitation import StudyInvitation

FORMAT_VERSION = 1

_ROUNDING = 1e-9


@dataclass(frozen=True)
class _Record:
    """The file's content. All costs are values of mu²."""

    format: int
    max_epsilon: float
    delta: float
    ledger: str  # from the key's folder, if it is in there; it existed at the time
    spent: dict[str, float] = field(default_factory=dict)  # by fingerprint
    # The study that was joined last, and the ledger's total at that time. What the
    # ledger has gained since is not yet in `spent`.
    latest: str = ""
    total_before: float = 0.0

    def joining(self, fingerprint: str, total: float) -> "_Record":
        spent = {fingerprint: 0.0} | self.spent
        if self.latest in spent:
            spent[self.latest] += max(0.0, total - self.total_before)
        return replace(self, spent=spent, latest=fingerprint, total_before=total)


class Allowance:
    """One study's part of a site's budget. Constructing it writes nothing.

    Parameters
    ----------
    invitation : StudyInvitation
        One with a budget.
    key_file : Path
    ledger : Path
        An absolute path. Once a study is recorded, it must be that study's ledger.
    max_epsilon, delta : float or None
        The operator's cap on all studies together. None keeps the recorded one, which
        is at first the budget of the first study.

    Attributes
    ----------
    ledger : Path
    max_epsilon, delta : float
        The cap in force.
    """

    def __init__(
        self,
        invitation: StudyInvitation,
        key_file: Path,
        ledger: Path,
        max_epsilon: float | None,
        delta: float | None,
    ) -> None:
        privacy = invitation.study.privacy()
        self.ledger = ledger
        self._path = key_file.with_name(f"{key_file.name}.budget")
        record = _read(self._path)
        if record is None:
            place = _place_of(ledger, self._path.parent)
            record = _Record(FORMAT_VERSION, privacy.epsilon, privacy.delta, place)
        else:
            self._check_ledger(record)
        self.max_epsilon = record.max_epsilon if max_epsilon is None else max_epsilon
        self.delta = record.delta if delta is None else delta
        check_budget(self.max_epsilon, self.delta, "max-epsilon")
        record = replace(record, max_epsilon=self.max_epsilon, delta=self.delta)
        self._record = record.joining(
            invitation.fingerprint, recorded_cost(self.ledger)
        )
        self._study_delta = privacy.delta
        cost = affordable_cost(privacy.epsilon, privacy.delta)
        self._cost_left = max(0.0, cost - self._record.spent[invitation.fingerprint])
        self._check_affordable()

    @property
    def ceiling(self) -> float:
        """The ledger's epsilon once this study has spent all that it may."""
        total = (self._record.total_before + self._cost_left) * (1 + _ROUNDING)
        return min(self.max_epsilon, max(MIN_EPSILON, epsilon_of(total, self.delta)))

    @property
    def spent_by_others(self) -> float:
        """The epsilon of all else in the ledger."""
        record = self._record
        cost = record.total_before - record.spent[record.latest]
        return epsilon_of(max(0.0, cost), self.delta)

    @property
    def spent_by_study(self) -> float:
        """The epsilon that this study has spent so far, at its own delta."""
        record = self._record.joining(self._record.latest, recorded_cost(self.ledger))
        return epsilon_of(record.spent[record.latest], self._study_delta)

    def commit(self) -> None:
        """Record the cap and the study, and free what other studies have set aside."""
        Ledger(str(self.ledger), {}).spent()  # This creates it, so a loss will show.
        content = TypeAdapter(_Record).dump_json(self._record, indent=2)
        with replacing(self._path) as file:
            file.write(content)
        for fingerprint in self._record.spent.keys() - {self._record.latest}:
            Ledger(str(self.ledger), {}).cancel(fingerprint)

    def _check_ledger(self, record: _Record) -> None:
        """Raise unless the ledger is the one that earlier studies were charged to."""
        recorded = self._path.parent / record.ledger
        if self.ledger.resolve() != recorded.resolve():
            raise ValueError(
                f"This key's ledger is {recorded}, but this command has {self.ledger}, "
                "which would be a second budget; set ledger to the first in the file "
                f"of `config` or, if it has moved, correct its path in {self._path}."
            )
        if not self.ledger.exists():
            fault = "is missing"
        elif recorded_cost(self.ledger) < record.total_before * (1 - _ROUNDING):
            fault = "holds less than it once did"
        else:
            return
        raise ValueError(
            f"This key's ledger {self.ledger} {fault}, so the site cannot know what it "
            "has spent; restore it or, if the data's controller accepts that what is "
            f"lost goes uncounted, delete {self._path}."
        )

    def _check_affordable(self) -> None:
        total = self._record.total_before + self._cost_left
        if total <= affordable_cost(self.max_epsilon, self.delta) * (1 + _ROUNDING):
            return
        needed = math.ceil(epsilon_of(total, self.delta) * 1000) / 1000
        raise ValueError(
            "This study would bring the site's epsilon over all studies to "
            f"{needed:g}, beyond its cap of {self.max_epsilon:g}; if the data's "
            f"controller agrees, add `max-epsilon` {needed:g}."
        )


def _place_of(ledger: Path, folder: Path) -> str:
    """Spell a ledger's path so that it can move together with the key's folder."""
    if ledger.is_relative_to(folder):
        return str(ledger.relative_to(folder))
    return str(ledger)


def _read(path: Path) -> _Record | None:
    if not path.exists():
        return None
    try:
        content = json.loads(path.read_bytes())
        version = int(content["format"])
        if version <= FORMAT_VERSION:
            return TypeAdapter(_Record).validate_python(content)
    except (ValueError, TypeError, KeyError):
        raise ValueError(
            f"{path}, which records the site's cap on epsilon, is damaged; restore it, "
            "or delete it and give the cap with `max-epsilon`, and the same ledger."
        ) from None
    raise ValueError(
        f"{path} has format {version}, but this flwr-svm reads formats up to "
        f"{FORMAT_VERSION}; upgrade it."
    )
