"""The sites' Ed25519 identity keys, and the roster of their public keys."""

import hashlib
import json
import os
from base64 import b64encode
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import (
    Ed25519PrivateKey,
    Ed25519PublicKey,
)

from .._config.study import Study
from .._protocol.message import RefusalError
from .._utils.typing import StrPath
from .._utils.validation import DataError, is_site_name
from .keys import MAX_SITES
from .records import Records

_KEYGEN_COMMAND = "flwr-svm keygen"
_MAX_KEY_BYTES = 2**16


class StudyRoster:
    """The sites that a study lists.

    Parameters
    ----------
    study : Study
        Its `sites`, `test_sites` and `validators` are used.

    Attributes
    ----------
    keys : dict of str to Ed25519PublicKey
        Each site's identity key, sorted by site.
    groups : dict of str to set of str
        The sites that have "training" rows, and those that have "test" rows.
    fingerprint : str
        A hash of the keys and the groups, for the sites to compare.
    """

    def __init__(self, study: Study) -> None:
        if len(study.sites) > MAX_SITES:
            raise ValueError(f"The roster may list at most {MAX_SITES:,} sites.")
        self.keys = {
            site: _parse_public_key(site, text)
            for site, text in sorted(study.sites.items())
        }
        hex_keys = {
            site: key.public_bytes_raw().hex() for site, key in self.keys.items()
        }
        owners: dict[str, str] = {}
        for site, key in hex_keys.items():
            if key in owners:
                raise ValueError(
                    f"The roster gives {owners[key]!r} and {site!r} the same key, but "
                    "each site needs its own."
                )
            owners[key] = site
        self.groups = {
            "training": set(self.keys) - set(study.validators),
            "test": {*study.test_sites, *study.validators},
        }
        content = json.dumps([hex_keys, *map(sorted, self.groups.values())]).encode()
        digest = b64encode(hashlib.sha256(content).digest()).decode()
        self.fingerprint = f"SHA256:{digest.rstrip('=')}"


class Identity:
    """A site's private key, checked against its own copy of the roster.

    Parameters
    ----------
    site : str
        The site's name, which the roster must list with this key.
    key : path or Ed25519PrivateKey
        The file of a real site's key, or the key of a simulated site.
    study : Study
        The site's own copy of the study file.

    Attributes
    ----------
    key : Ed25519PrivateKey
        The private key.
    roster : StudyRoster
        The study's sites.
    is_made_up : bool
        Whether the site is simulated. It then keeps no records.
    records : Records or None
        Of its tables and replies.
    """

    def __init__(
        self, site: str, key: StrPath | Ed25519PrivateKey, study: Study
    ) -> None:
        self.site = site
        self.is_made_up = isinstance(key, Ed25519PrivateKey)
        self._roster_file: Path | None = None
        self.records: Records | None = None
        if isinstance(key, Ed25519PrivateKey):
            self.key = key
        else:
            self.key = read_key(key)
            path = Path(key).expanduser()
            self._roster_file = path.with_name(f"{path.name}.roster")
            self.records = Records(path)
        self.roster = roster_of(study)
        if site not in self.roster.keys:
            raise RefusalError(
                f"its name, {site!r}, is not in the [sites] of its study file; it must "
                "go by a name that is listed there"
            )
        if self.roster.keys[site] != self.key.public_key():
            raise RefusalError(
                f"its identity_key is not the one that the roster lists for {site!r}; "
                "it must use that key, or all sites must list its new one under [sites]"
            )

    def other_roster(self) -> Path | None:
        """Return the file that records a roster other than this, if there is one."""
        path = self._roster_file
        if path is None or not path.exists():
            return None
        words = path.read_text(encoding="utf-8", errors="replace").split()
        if words and words[0] == self.roster.fingerprint:
            return None
        return path

    def commit_to_roster(self) -> None:
        """Record the roster beside the key, or refuse if another is recorded there.

        Call this before any sum without noise leaves.
        """
        path = self._roster_file
        try:
            if path is not None and not path.exists():
                with path.open("x", encoding="utf-8") as file:
                    for line in (self.roster.fingerprint, *self.roster.keys):
                        file.write(f"{line}\n")
                    file.flush()
                    os.fsync(file.fileno())
            other = self.other_roster()
        except OSError as error:
            raise RefusalError(
                "it cannot record its roster in a file beside its identity_key: "
                f"{error.strerror}; it must make that folder writable"
            ) from error
        if other:
            reason = (
                "has sent sums under another roster, and totals over two sets of sites "
                "give away their difference: the counts and moments of a site that "
                "joined or left. If its operator accepts that, they must delete"
            )
            raise DataError(
                f"The site {reason} {other}.",
                f"it {reason} the .roster file beside its key",
            )


def roster_of(study: Study) -> StudyRoster:
    """Parse a study's roster, once for all the sites that one process simulates."""
    return _cached_roster(json.dumps([study.sites, study.test_sites, study.validators]))


@lru_cache(maxsize=4)
def _cached_roster(content: str) -> StudyRoster:
    sites, test_sites, validators = json.loads(content)
    return StudyRoster(Study(sites=sites, test_sites=test_sites, validators=validators))


def read_key(path: StrPath) -> Ed25519PrivateKey:
    """Read an OpenSSH private key. No error's text holds any of the file."""
    try:
        with Path(path).expanduser().open("rb") as file:
            key = serialization.load_ssh_private_key(file.read(_MAX_KEY_BYTES), None)
        if isinstance(key, Ed25519PrivateKey):
            return key
        cause = f"is not an Ed25519 key. Make one with {_KEYGEN_COMMAND}"
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
    except (TypeError, ValueError, UnsupportedAlgorithm) as error:
        if "password" in str(error).lower():
            cause = (
                "has a passphrase, which a node cannot type. Remove it with "
                "ssh-keygen -p -N '' -f FILE"
            )
        else:
            cause = (
                "is not an OpenSSH private key. Name the file that "
                f"{_KEYGEN_COMMAND} wrote, and not a public key"
            )
    raise DataError(f"The identity_key {path} {cause}.", f"its identity_key {cause}")


def made_up_key(site: str) -> Ed25519PrivateKey:
    """Return a simulated site's key, which anyone can derive from the site's name."""
    seed = hashlib.sha256(f"simulated {site}".encode()).digest()
    return Ed25519PrivateKey.from_private_bytes(seed)


def made_up_roster(sites: Iterable[str]) -> Mapping[str, str]:
    """Return simulated sites' public keys, as the `[sites]` of a study lists them."""
    roster = {}
    for site in sites:
        public_key = made_up_key(site).public_key()
        roster[site] = public_key.public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        ).decode()
    return roster


def _parse_public_key(site: str, text: str) -> Ed25519PublicKey:
    with suppress(ValueError, UnsupportedAlgorithm):
        key = serialization.load_ssh_public_key(text.strip().encode())
        if isinstance(key, Ed25519PublicKey) and is_site_name(site):
            return key
    raise ValueError(
        f"The roster's entry for {site!r} must be the line that begins with "
        f"ssh-ed25519, which {_KEYGEN_COMMAND} prints."
    )
