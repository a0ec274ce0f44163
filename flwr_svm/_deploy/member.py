"""A site's settings for one invitation: the least that the invitation needs."""

import csv
import difflib
import io
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from .._config.node import KEYS, NodeConfig
from .._config.options import config_key
from .._federation.query import Sends
from .._preprocessing.table import split_names
from .._secagg.identity import read_key
from .allowance import Allowance
from .invitation import READING_OPTIONS, StudyInvitation
from .keys import node_key, site_of
from .site_folder import SiteFolder
from .toml_files import read_toml

# The keys of node config that follow from the invitation and the arguments.
_FIXED_KEYS = (
    "site",
    "data-path",
    "study",
    "identity-key",
    "allow-raw-rows",
    "send-log",
    "model-path",
)
_BUDGET_KEYS = ("max-epsilon", "delta", "ledger")


class Member:
    """One site of a study, as its key and its operator's settings make it.

    Parameters
    ----------
    invitation : StudyInvitation
    table : Path
        The site's training rows or, if the study lists it as a validator, test rows.
    key_file : Path
    folder : SiteFolder
        It must hold the study's file.
    settings : dict
        Further keys of node config.

    Attributes
    ----------
    name : str
    node_key : EllipticCurvePrivateKey
    is_validator : bool
    sends : Sends
        What this site's policy lets out.
    allowance : Allowance or None
        If it sends noisy sums.
    config : NodeConfig
    run_config : dict
        By this the site reads its table. The server has no part in it.
    reader : Reader
    """

    def __init__(
        self,
        invitation: StudyInvitation,
        table: Path,
        key_file: Path,
        folder: SiteFolder,
        settings: Mapping[str, Any],
    ) -> None:
        self.invitation = invitation
        self.table = table
        self.key_file = key_file.absolute()
        self.folder = folder
        key = read_key(key_file)
        name = site_of(key, invitation.study)
        if name is None:
            raise ValueError(
                f"The invitation does not list the key {key_file}; give the key whose "
                "line you sent, or send the coordinator the line that flwr-svm keygen "
                "prints for this one."
            )
        self.name = name
        self.node_key = node_key(key)
        self.is_validator = name in invitation.study.validators
        self.sends = Sends.SUMS if self.is_validator else invitation.sends
        self.allowance = self._allowance(settings)
        self._check_test_rows(settings)
        self.config = NodeConfig(self._node_config(settings))
        self.run_config = {
            "method": invitation.method,
            "estimator": invitation.estimator,
            "invitation": invitation.fingerprint,
        }
        self.reader = self.config.reader(self.run_config)

    def _allowance(self, settings: Mapping[str, Any]) -> Allowance | None:
        if self.sends is not Sends.NOISY_SUMS:
            return None
        ledger = Path(str(settings.get("ledger", f"{self.key_file}.ledger")))
        ledger = ledger.expanduser()
        if not ledger.is_absolute():
            raise ValueError(
                f"ledger must be an absolute path; got {str(ledger)!r}. Each working "
                "directory would get a new ledger, and so a new budget."
            )
        return Allowance(
            self.invitation,
            self.key_file,
            ledger,
            settings.get("max-epsilon"),
            settings.get("delta"),
        )

    def _check_test_rows(self, settings: Mapping[str, Any]) -> None:
        is_expected = self.name in self.invitation.study.test_sites
        is_expected &= self.sends is not Sends.NOISY_SUMS and not self.is_validator
        if is_expected and "test-path" not in settings:
            raise ValueError(
                f"The study counts on test rows from {self.name!r}; give their file "
                "with `test`."
            )
        if "test-path" in settings and not is_expected:
            raise ValueError(
                f"The study takes no second file from {self.name!r}; leave out `test`, "
                "or ask the coordinator to list the site under test_sites."
            )

    def _node_config(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        node = {
            key: value for key, value in settings.items() if key not in _BUDGET_KEYS
        }
        for name in READING_OPTIONS:
            key = config_key(name)
            agreed = self.invitation.options.get(key)
            if isinstance(agreed, list):
                node[key] = with_names(agreed, node.get(key, []))
            elif agreed is not None:
                node[key] = agreed
        node["site"] = self.name
        node["test-path" if self.is_validator else "data-path"] = str(self.table)
        node["study"] = str(self.folder.study_file)
        node["send-log"] = str(self.folder.send_log)
        node["model-path"] = str(self.folder.model_file)
        if self.invitation.is_masked:
            node["identity-key"] = str(self.key_file)
        if self.allowance:
            node["max-epsilon"] = self.allowance.ceiling
            node["delta"] = self.allowance.delta
            node["ledger"] = str(self.allowance.ledger)
        elif self.sends is Sends.ROWS:
            node["allow-raw-rows"] = True
        else:
            node.setdefault("allow-sums", True)
        return _as_config(node)


def read_settings(path: Path) -> dict[str, Any]:
    """Read the file of `--config`. A key without effect is an error."""
    settings = read_toml(path, "Save it as UTF-8, with straight quotes around text.")
    for key, value in settings.items():
        if key in _FIXED_KEYS:
            raise ValueError(
                f"{path} sets {key}, which join takes from the invitation and its own "
                "arguments; remove that line."
            )
        if key not in KEYS:
            close = difflib.get_close_matches(key.lower(), KEYS, n=1)
            advice = f"did you mean {close[0]!r}?" if close else "remove it."
            raise ValueError(f"{path} has the unknown key {key!r}; {advice}")
        if not isinstance(value, str | int | float | list):
            raise ValueError(
                f"{path}: {key} must be text, a number, true, false or a list; got "
                f"{value!r}."
            )
    return settings


@contextmanager
def sole_use(key_file: Path) -> Iterator[None]:
    """Keep a second `join` from this key and its records. A kill frees the lock."""
    read_key(key_file)
    path = key_file.with_name(f"{key_file.name}.lock")
    try:
        lock = sqlite3.connect(path, timeout=0)
    except sqlite3.Error:
        raise OSError(
            f"The site keeps records beside {key_file}; make that folder writable."
        ) from None
    with closing(lock):
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error:
            raise OSError(
                f"Another flwr-svm join is using {key_file}; let it end, or stop it."
            ) from None
        yield


def _as_config(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return options with each list as text with commas, which `given` reads back."""
    config = dict(options)
    for key, value in options.items():
        if isinstance(value, list):
            line = io.StringIO()
            csv.writer(line, lineterminator="").writerow(value)
            config[key] = line.getvalue()
    return config


def with_names(names: list[str], more: object) -> list[str]:
    """Add to a list of names those of a config, be they a list or text with commas."""
    if not isinstance(more, list):
        more = split_names(str(more))
    return [*names, *more]
