"""The invitation: all that a site agrees to, in one file."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from textwrap import wrap
from typing import Any

import tomli_w

from .._algorithms import METHODS
from .._config.options import (
    COLUMN_FLAGS,
    ESTIMATOR_FLAGS,
    HOLDOUT,
    RUN_FLAGS,
    TUNING_FLAGS,
    Flag,
    config_key,
)
from .._config.settings import estimator_name
from .._config.study import Study
from .._federation.query import Sends
from .._svm.params import TASK_OF
from .._utils.files import replacing
from .._utils.text import printable
from .._version import __version__
from . import certificates
from .addresses import Address
from .keys import node_keys
from .toml_files import read_toml

FORMAT_VERSION = 1
FILE_NAME = "invitation.toml"

# The other options for reading a table are the study's, or each site's own.
READING_OPTIONS = {
    name: COLUMN_FLAGS[name]
    for name in ("weight", "categorical", "numeric", "skip_unlabelled")
}
OPTIONS = RUN_FLAGS | ESTIMATOR_FLAGS | TUNING_FLAGS | READING_OPTIONS
OPTIONS |= {"preprocess": Flag(bool)}

_FIELD_TYPES = {
    "format": int,
    "version": str,
    "address": str,
    "certificate": str,
    "options": dict,
    "study": dict,
}
_FINGERPRINT_DIGITS = 40  # Two invitations with one fingerprint take 2**80 tries.
_GROUP_DIGITS = 5
_ASK_AGAIN = "Ask the coordinator to send the invitation again, as an attachment."
_HEADING = (
    "# An invitation to a study. Open it with flwr-svm join, and do not edit it.\n"
)


@dataclass(frozen=True)
class StudyInvitation:
    """A study, how it is trained, and where its server is.

    Attributes
    ----------
    address : Address
        Where the sites reach the server.
    certificate : str
        The authority that vouches for the server, in PEM format.
    options : dict
        The options that are set, by their keys in run config. "method" and
        "secure-aggregation" always are.
    study : Study
        With the roster.
    version : str
        The release of flwr-svm that the server and all sites must have.
    """

    address: Address
    certificate: str
    options: dict[str, Any]
    study: Study
    version: str = __version__

    @classmethod
    def load(cls, path: Path) -> "StudyInvitation":
        """Read and check a file, which must be of the installed release."""
        content = read_toml(path, _ASK_AGAIN)
        _check_release(path, content)
        try:
            return cls.from_dict(content)
        except ValueError as error:
            cause = printable(str(error)).rstrip(".")
            raise ValueError(f"{path} is damaged: {cause}. {_ASK_AGAIN}") from None

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "StudyInvitation":
        """Build an invitation from parsed TOML, and check it."""
        for key in sorted(content.keys() | _FIELD_TYPES.keys()):
            if type(content.get(key)) is not _FIELD_TYPES.get(key):
                raise ValueError(f"{key!r} is missing, unknown or of the wrong type")
        try:
            certificate = certificates.canonical(content["certificate"])
        except ValueError:
            raise ValueError("its certificate cannot be read") from None
        invitation = cls(
            Address.parse(content["address"], "its address"),
            certificate,
            content["options"],
            Study.from_dict(content["study"]),
            content["version"],
        )
        invitation._check()
        return invitation

    def to_dict(self) -> dict[str, Any]:
        """Return the file's content."""
        return {
            "format": FORMAT_VERSION,
            "version": self.version,
            "address": str(self.address),
            "certificate": self.certificate,
            "options": self.options,
            "study": self.study.as_dict(),
        }

    def save(self, path: Path) -> None:
        """Write the file."""
        text = _HEADING + tomli_w.dumps(self.to_dict(), multiline_strings=True)
        with replacing(path) as file:
            file.write(text.encode())

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the whole content, whatever the file's layout and encoding."""
        content = json.dumps(self.to_dict(), sort_keys=True, default=repr)
        digits = hashlib.sha256(content.encode()).hexdigest()[:_FINGERPRINT_DIGITS]
        return "-".join(wrap(digits, _GROUP_DIGITS))

    def has_fingerprint(self, typed: str) -> bool:
        """Compare with a fingerprint as it was typed, in any case and grouping."""
        return re.sub(r"\W", "", typed.lower()) == self.fingerprint.replace("-", "")

    @property
    def method(self) -> str:
        """The method's name."""
        return str(self.options["method"])

    @property
    def sends(self) -> Sends:
        """What the method takes from a site that trains."""
        return METHODS[self.method].sends

    @property
    def is_masked(self) -> bool:
        """Whether the sums are masked."""
        return self.options["secure-aggregation"] is True

    @property
    def estimator(self) -> str:
        """The name of the estimator's class."""
        return estimator_name(self.options)

    @property
    def task(self) -> str:
        """The task's name."""
        return TASK_OF[self.estimator]

    @property
    def holds_out(self) -> bool:
        """Whether each site keeps a fifth of its people out of the training."""
        return HOLDOUT in self.options.get("validation", ())

    def check_not_expired(self, way_out: str) -> None:
        """Raise if the certificate has run out. `way_out` ends the sentence."""
        end = certificates.expiry(self.certificate)
        if end < datetime.now(UTC):
            raise ValueError(
                f"The invitation's certificate expired on {end:%Y-%m-%d}; {way_out}."
            )

    def _check(self) -> None:
        flags = {config_key(name): flag for name, flag in OPTIONS.items()}
        for key in sorted({*self.options, "method", "secure-aggregation"}):
            value = self.options.get(key)
            if key not in flags or not _is_value_of(flags[key], key, value):
                raise ValueError(f"the option {key!r} cannot be {value!r}")
        node_keys(self.study)
        is_noisy = self.sends is Sends.NOISY_SUMS
        if self.study.has_budget != is_noisy:
            raise ValueError("a budget goes with the method 'private', and no other")
        if is_noisy:
            self.study.privacy()
        if self.is_masked and self.sends is Sends.ROWS:
            raise ValueError(f"the method {self.method!r} cannot be masked")


def _check_release(path: Path, content: Mapping[str, Any]) -> None:
    """Raise unless the file is an invitation, and one that this release can follow."""
    version = content.get("version")
    if "format" not in content or not isinstance(version, str):
        raise ValueError(
            f"{path} is no invitation; give the {FILE_NAME} that flwr-svm serve wrote."
        )
    if not re.fullmatch(r"[0-9][0-9A-Za-z.+]{0,39}", version):
        raise ValueError(f"{path} is damaged: it names no release. {_ASK_AGAIN}")
    if version != __version__:
        raise ValueError(
            f"{path} is for flwr-svm {version}, but this is {__version__}; install "
            "that release, since the server and all sites need the same."
        )
    if content["format"] != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {content['format']!r}, but this flwr-svm reads format "
            f"{FORMAT_VERSION}; install the coordinator's release."
        )


def _is_value_of(flag: Flag, key: str, value: object) -> bool:
    if flag.type is list:
        return isinstance(value, list) and all(isinstance(item, str) for item in value)
    if flag.type is float:
        return type(value) in (int, float)
    if key == "gamma":
        return type(value) in (int, float, str)
    if flag.type is str and flag.choices:
        return value in flag.choices
    return type(value) is flag.type
