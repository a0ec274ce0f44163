"""Pairwise masks that cancel in the total (Bonawitz et al., CCS 2017)."""

import hmac
from collections.abc import Mapping
from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import (
    X25519PrivateKey,
    X25519PublicKey,
)
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from .._protocol.message import RefusalError, digest
from .fixed_point import Integers
from .identity import Identity, StudyRoster
from .keys import MAX_SITES, MIN_HONEST_SITES, KeyList, SignedKey

VERSION = "flwr-svm masks 1"

_KEY_BYTES = 32
_NONCE = bytes(16)  # No key is used twice, so the nonce can be fixed.


def signed_key(
    identity: Identity, run: str, secret: X25519PrivateKey, max_colluding: int
) -> SignedKey:
    """Sign a site's public key for one run.

    Parameters
    ----------
    identity : Identity
        The site, with its identity key and its roster.
    run : str
        The run's id.
    secret : X25519PrivateKey
        The site's private key for this run.
    max_colluding : int
        From the site's policy. It is signed too, so that the server cannot lower it.

    Returns
    -------
    key : SignedKey
    """
    public = secret.public_key().public_bytes_raw()
    unsigned = SignedKey(identity.site, public, max_colluding, b"")
    signature = identity.key.sign(_signed_content(identity.roster, run, unsigned))
    return SignedKey(identity.site, public, max_colluding, signature)


def data_tag(identity: Identity, content: bytes) -> str:
    """Return an HMAC of a site's data. Without its key, no guess can be tested."""
    key = _derive_key(identity.key.private_bytes_raw(), digest(VERSION, "data"))
    return hmac.digest(key, content, "sha256").hex()


def fold_offset(identity: Identity, label: str, n_folds: int) -> int:
    """Return the first fold of a class at a site. Only that site can know it."""
    info = digest(VERSION, "folds", label, str(n_folds))
    return int.from_bytes(_derive_key(identity.key.private_bytes_raw(), info)) % n_folds


def check_keys(identity: Identity, keys: KeyList, max_colluding: int) -> None:
    """Refuse a list under which the server could learn this site's own sums.

    Parameters
    ----------
    identity : Identity
        The site, with its own copy of the roster.
    keys : KeyList
        The list that the server sent.
    max_colluding : int
        From the site's policy.
    """
    sites = keys.sites
    public_keys = {key.public for key in keys.keys}
    if sites != sorted(set(sites)) or len(public_keys) != len(sites):
        raise RefusalError("the request's keys are out of order, or one comes twice")
    for key in keys.keys:
        if key.site not in identity.roster.keys:
            raise RefusalError(
                "the request has a key of a site that is not in its roster"
            )
        if not _is_signed(identity.roster, keys.run, key):
            raise RefusalError(
                f"the key of {key.site!r} is not signed for this run and roster; all "
                "sites must have the same [sites], test_sites and validators"
            )
    strictest = max(max_colluding, *(key.max_colluding for key in keys.keys))
    if keys.max_colluding < strictest:
        raise RefusalError("the request allows for fewer colluding sites than is asked")
    if keys.n_honest < MIN_HONEST_SITES:
        raise RefusalError(
            f"the request has {len(sites)} site(s), but with max_colluding="
            f"{keys.max_colluding} masks need {keys.max_colluding + MIN_HONEST_SITES}"
        )


def shared_secrets(
    site: str, secret: X25519PrivateKey, keys: KeyList
) -> dict[str, bytes]:
    """Agree on a secret with each other site, by X25519.

    Parameters
    ----------
    site : str
        This site's name.
    secret : X25519PrivateKey
        Its private key for this run.
    keys : KeyList
        All sites' public keys, once `check_keys` has passed them.

    Returns
    -------
    secrets : dict of str to bytes
        A secret for each other site, and under `site` one that nobody shares.
    """
    shared = {site: secret.private_bytes_raw()}
    for peer in keys.keys:
        try:
            if peer.site != site:
                public = X25519PublicKey.from_public_bytes(peer.public)
                shared[peer.site] = secret.exchange(public)
        except ValueError:
            raise RefusalError(f"the key of {peer.site!r} is not valid") from None
    return shared


def add_masks(
    values: Integers, site: str, secrets: Mapping[str, bytes], binding: bytes
) -> None:
    """Mask a site's sums in place.

    The site adds one random stream for each later site, and subtracts one for each
    earlier site. If its sums are out of range, it also spoils the total. Were such sums
    just left out, a server could choose a bound that only one site keeps.

    Parameters
    ----------
    values : Integers
        The site's sums.
    site : str
        Its name.
    secrets : dict of str to bytes
        From `shared_secrets`.
    binding : bytes
        A hash of the request. Masks cancel only between sites that have the same one.
    """
    zeros = bytes(values.n_bytes)
    stream = bytearray(values.n_bytes)

    def stream_with(peer: str) -> bytearray:
        key = _derive_key(secrets[peer], digest(binding, *sorted([site, peer])))
        cipher = Cipher(algorithms.ChaCha20(key, _NONCE), None)
        cipher.encryptor().update_into(zeros, stream)
        return stream

    if values.is_out_of_range:
        values.spoil(stream_with(site))
    for peer in secrets.keys() - {site}:
        values.add_stream(stream_with(peer), subtract=peer < site)


# Every request repeats the keys, to every simulated site.
@lru_cache(maxsize=MAX_SITES)
def _is_signed(roster: StudyRoster, run: str, key: SignedKey) -> bool:
    try:
        roster.keys[key.site].verify(key.signature, _signed_content(roster, run, key))
    except InvalidSignature:
        return False
    return True


def _signed_content(roster: StudyRoster, run: str, key: SignedKey) -> bytes:
    """Return the bytes that the signature of a `SignedKey` covers."""
    limit = str(key.max_colluding)
    return digest(VERSION, roster.fingerprint, run, key.site, key.public, limit)


def _derive_key(secret: bytes, info: bytes) -> bytes:
    return HKDF(hashes.SHA256(), _KEY_BYTES, salt=None, info=info).derive(secret)
