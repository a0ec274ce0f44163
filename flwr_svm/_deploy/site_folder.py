"""The folder in which a site keeps its records of one study."""

import csv
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import tomli_w

from .._metrics.base import Scores
from .._utils.files import check_writable, replacing
from .certificates import TLS_NAME
from .invitation import StudyInvitation
from .toml_files import read_toml

_SCORE_COLUMNS = ("source", "score", "value", "low", "high", "n_rows")
_ENTRY_START = '{"time": "'  # of each entry in the send log


@dataclass
class Sent:
    """The totals of a send log.

    Attributes
    ----------
    n_replies, n_bytes : int
    rows : set of int
        The rows that have left, by their place in the file.
    """

    n_replies: int = 0
    n_bytes: int = 0
    rows: set[int] = field(default_factory=set)


class SiteFolder:
    """Holds the statement, the consent, the send log and the results of one study.

    Constructing it creates the folder, and refuses one that another study has used.
    """

    def __init__(self, path: Path, invitation: StudyInvitation) -> None:
        self.path = path
        self.statement_file = path / "statement.txt"
        self.consent_file = path / "consent.txt"
        self.study_file = path / "agreed-study.toml"
        self.terms_file = path / "agreed-terms.toml"
        self.send_log = path / "sent.jsonl"
        self.model_file = path / "model.npz"
        self.scores_file = path / "own-scores.csv"
        self._fingerprint = invitation.fingerprint
        self._check_not_another_studys()
        path.mkdir(parents=True, exist_ok=True)
        check_writable(path, [self.send_log.name, self.model_file.name])
        _write(self.study_file, tomli_w.dumps(invitation.study.as_dict()))

    def save_statement(self, statement: str) -> None:
        """Write the statement, with the byte order mark that some editors need."""
        _write(self.statement_file, statement, "utf-8-sig")

    def check_same_terms(self, terms: Mapping[str, str]) -> None:
        """Raise if consent is on record, and was given to other terms than these."""
        if not self.consent_file.exists() or not self.terms_file.exists():
            return
        way_out = "Restore it, or delete it and have the statement approved again."
        agreed = read_toml(self.terms_file, way_out)
        differences = [
            f"{name} was {agreed.get(name, 'none')}, and is {terms.get(name, 'none')}"
            for name in agreed | dict(terms)
            if agreed.get(name) != terms.get(name)
        ]
        if differences:
            raise ValueError(
                "Nothing has been sent, since this command differs from the statement "
                f"that was accepted: {'; '.join(differences)}. Run it as before or, to "
                f"change the terms, keep a copy of {self.statement_file}, delete "
                f"{self.terms_file}, and have the new statement approved."
            )

    def record_consent(self, how: str, terms: Mapping[str, str]) -> None:
        """Save the site's own terms, and add a line on when and how it accepted."""
        _write(self.terms_file, tomli_w.dumps(terms))
        now = datetime.now(UTC)
        with self.consent_file.open("a", encoding="utf-8") as file:
            file.write(f"{now:%Y-%m-%d %H:%M:%S} UTC: {self._fingerprint} {how}\n")

    def save_scores(self, by_source: Mapping[str, Scores]) -> None:
        """Write the site's own scores as CSV."""
        table = io.StringIO()
        writer = csv.writer(table)
        writer.writerow(_SCORE_COLUMNS)
        for source, scores in by_source.items():
            for name, value in scores.defined.items():
                low, high = scores.intervals.get(name, ("", ""))
                writer.writerow([source, name, value, low, high, scores.n_rows])
        _write(self.scores_file, table.getvalue())

    def sent(self) -> Sent:
        """Add up the send log, over all the times that the site has joined."""
        sent = Sent()
        if not self.send_log.exists():
            return sent
        with self.send_log.open(encoding="utf-8") as file:
            for line in file:
                # A kill can cut an entry short, before its reply could leave. The next
                # entry then follows on the same line.
                _, start, rest = line.rpartition(_ENTRY_START)
                try:
                    entry = json.loads(start + rest)
                except ValueError:
                    continue
                sent.n_replies += 1
                sent.n_bytes += entry["bytes"]
                sent.rows.update(entry["rows"])
        return sent

    def _check_not_another_studys(self) -> None:
        if self.consent_file.exists():
            consents = self.consent_file.read_text(encoding="utf-8", errors="replace")
            is_foreign = self._fingerprint not in consents
        else:
            results = (self.send_log, self.model_file, self.path / TLS_NAME)
            is_foreign = any(path.exists() for path in results)
        if is_foreign:
            raise ValueError(
                f"{self.path} holds the files of another study, or of a server; choose "
                "another folder for `out`."
            )


def _write(path: Path, text: str, encoding: str = "utf-8") -> None:
    with replacing(path) as file:
        file.write(text.encode(encoding))
