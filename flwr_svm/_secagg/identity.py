"""Who the sites are: their Ed25519 keys, and the roster of the public halves."""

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

_MAKE_ONE = "ssh-keygen -t ed25519 -N '' -f FILE"


class StudyRoster:
    """A study's sites, with their identity keys and the rows that each brings."""

    def __init__(self, study: Study) -> None:
        if len(study.sites) > MAX_SITES:
            raise ValueError(f"The roster may list at most {MAX_SITES:,} sites.")
        self.keys = {
            site: _public_key(site, text) for site, text in sorted(study.sites.items())
        }
        raw = {site: key.public_bytes_raw().hex() for site, key in self.keys.items()}
        owners: dict[str, str] = {}
        for site, key in raw.items():
            if (other := owners.setdefault(key, site)) != site:
                raise ValueError(
                    f"The roster gives {other!r} and {site!r} the same key, but each "
                    "site needs its own."
                )
        self.groups = {
            "training": set(raw) - set(study.validators),
            "test": {*study.test_sites, *study.validators},
        }
        content = json.dumps([raw, *map(sorted, self.groups.values())]).encode()
        digest = b64encode(hashlib.sha256(content).digest()).decode()
        self.fingerprint = f"SHA256:{digest.rstrip('=')}"


class Identity:
    """A site's private key, checked against its own copy of the roster."""

    def __init__(
        self, site: str, key: StrPath | Ed25519PrivateKey, study: Study
    ) -> None:
        self.is_made_up = isinstance(key, Ed25519PrivateKey)
        self._path = (
            None if isinstance(key, Ed25519PrivateKey) else Path(key).expanduser()
        )
        self.key = key if isinstance(key, Ed25519PrivateKey) else read_key(key)
        self.site, self.roster = site, roster_of(study)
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
        if self._path is None or not (record := self._record).exists():
            return None
        recorded = record.read_text(encoding="utf-8", errors="replace").split()[:1]
        return None if recorded == [self.roster.fingerprint] else record

    def commit_to_roster(self) -> None:
        """Record the roster before any sum without noise leaves; refuse another."""
        try:
            if self._path is not None and not self._record.exists():
                with self._record.open("x", encoding="utf-8") as file:
                    print(
                        self.roster.fingerprint, *self.roster.keys, sep="\n", file=file
                    )
                    file.flush()
                    os.fsync(file.fileno())
            record = self.other_roster()
        except OSError as error:
            raise RefusalError(
                "it cannot record its roster in a file beside its identity_key: "
                f"{error.strerror}; it must make that folder writable"
            ) from error
        if record:
            why = (
                "has sent sums under another roster, and totals over two sets of sites "
                "give away their difference: the counts and moments of a site that "
                "joined or left. If its operator accepts that, they must delete"
            )
            raise DataError(
                f"The site {why} {record}.", f"it {why} the .roster file beside its key"
            )

    @property
    def _record(self) -> Path:
        assert self._path is not None
        return self._path.with_name(f"{self._path.name}.roster")


def roster_of(study: Study) -> StudyRoster:
    """Parse a study's roster, once for all the sites that one process simulates."""
    return _parsed(json.dumps([study.sites, study.test_sites, study.validators]))


@lru_cache(maxsize=4)
def _parsed(content: str) -> StudyRoster:
    sites, test_sites, validators = json.loads(content)
    return StudyRoster(Study(sites=sites, test_sites=test_sites, validators=validators))


def read_key(path: StrPath) -> Ed25519PrivateKey:
    """Read an OpenSSH private key. No error's text holds any of the file."""
    try:
        with Path(path).expanduser().open("rb") as file:
            key = serialization.load_ssh_private_key(file.read(2**16), None)
        if isinstance(key, Ed25519PrivateKey):
            return key
        cause = f"is not an Ed25519 key. Make one with {_MAKE_ONE}"
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
    except (TypeError, ValueError, UnsupportedAlgorithm) as error:
        cause = (
            "has a passphrase, which a node cannot type. Remove it with ssh-keygen -p "
            "-N '' -f FILE"
            if "password" in str(error).lower()
            else "is not an OpenSSH private key. Name the file without .pub that "
            f"{_MAKE_ONE} makes"
        )
    raise DataError(f"The identity_key {path} {cause}.", f"its identity_key {cause}")


def made_up_key(site: str) -> Ed25519PrivateKey:
    """Return a simulated site's key. Anyone can work it out: it guards nothing."""
    seed = hashlib.sha256(f"simulated {site}".encode()).digest()
    return Ed25519PrivateKey.from_private_bytes(seed)


def made_up_roster(sites: Iterable[str]) -> Mapping[str, str]:
    form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    return {
        it: made_up_key(it).public_key().public_bytes(*form).decode() for it in sites
    }


def _public_key(site: str, text: str) -> Ed25519PublicKey:
    with suppress(ValueError, UnsupportedAlgorithm):
        key = serialization.load_ssh_public_key(text.strip().encode())
        if isinstance(key, Ed25519PublicKey) and is_site_name(site):
            return key
    raise ValueError(
        f"The roster's entry for {site!r} must be the line that begins with "
        f"ssh-ed25519 in the .pub file that {_MAKE_ONE} makes."
    )
