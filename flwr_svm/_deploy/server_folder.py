"""The coordinator's folder, by which a study outlasts a restart of the server."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from .._config.study import Study
from .._report.report import Report
from .._report.results import prepare_folder
from . import certificates
from .addresses import Address
from .invitation import FILE_NAME, StudyInvitation
from .keys import write_secret
from .toml_files import read_toml

_START_ANEW = "start a new study, with another folder for `out`"


class ServerFolder:
    """Holds one study: its invitation, its TLS key, its checkpoint and its results.

    Constructing it creates the folder, and refuses one that has a model. From that it
    first deletes the working files, if the study's server was killed before it could.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.invitation_file = path / FILE_NAME
        self.tls_file = path / certificates.TLS_NAME
        self.checkpoint = path / "checkpoint.npz"
        if (path / "model.npz").exists():
            if self._has_leftovers():
                self.remove_drafts()
                self.remove_working_files()
            raise ValueError(
                f"{path} holds the model of a finished study; {_START_ANEW}."
            )
        if self.checkpoint.exists() and not self.invitation_file.exists():
            raise ValueError(
                f"{path} holds a checkpoint but no {FILE_NAME}; put that back, or "
                f"{_START_ANEW}."
            )
        prepare_folder(path)

    def invitation(
        self, address: Address, options: dict[str, Any], study: Study
    ) -> StudyInvitation:
        """Return the saved invitation if it has these terms, or else a new one.

        A new one is not yet saved, but its TLS key is.
        """
        if not self.invitation_file.exists():
            credentials = certificates.issue(address.host)
            write_secret(self.tls_file, credentials.server)
            return StudyInvitation(address, credentials.authority, options, study)
        saved = StudyInvitation.load(self.invitation_file)
        saved.check_not_expired(_START_ANEW)
        if not self.tls_file.exists():
            raise ValueError(
                f"{self.path} lacks {self.tls_file.name}, the key of its invitation; "
                f"put that back, or {_START_ANEW}."
            )
        _check_same_terms(saved, StudyInvitation(address, "", options, study))
        return saved

    def remove_drafts(self) -> None:
        """Delete what a killed server was writing, since that may hold rows."""
        for draft in self.path.glob(f".{self.checkpoint.name}.*.tmp"):
            draft.unlink()

    def remove_working_files(self) -> None:
        """Delete all that only an unfinished study needs."""
        self.checkpoint.unlink(missing_ok=True)
        self.tls_file.unlink(missing_ok=True)

    def _has_leftovers(self) -> bool:
        """Tell whether the working files belong to the study that has finished."""
        if not self.tls_file.exists():  # It goes last, so any checkpoint is foreign.
            return False
        with suppress(ValueError, OSError):
            # Unlike `load`, this takes the invitation of any release.
            invitation = StudyInvitation.from_dict(read_toml(self.invitation_file, ""))
            report = Report.load(self.path / "report.json")
            return bool(report.settings.get("invitation") == invitation.fingerprint)
        return False


def _check_same_terms(saved: StudyInvitation, asked: StudyInvitation) -> None:
    """Raise for the first term that differs from what the sites have accepted."""
    before = _terms(saved)
    now = _terms(asked)
    for name in before | now:
        if before.get(name) != now.get(name):
            raise ValueError(
                f"The study in that folder was invited with {name} = "
                f"{before.get(name)!r}, but this one has {now.get(name)!r}; resume "
                f"with the same study file and options, or {_START_ANEW}."
            )


def _terms(invitation: StudyInvitation) -> dict[str, Any]:
    terms = {"address": str(invitation.address), **invitation.options}
    for key, value in invitation.study.as_dict().items():
        if isinstance(value, dict):
            terms |= {f"[{key}] {name}": entry for name, entry in value.items()}
        else:
            terms[f"the study's {key}"] = value
    return terms
