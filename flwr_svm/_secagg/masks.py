"""Pairwise masks that cancel in the total (Bonawitz et al., CCS 2017)."""

import hashlib
from collections.abc import Iterable, Mapping

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, hmac
from cryptography.hazmat.primitives.asymmetric.x25519 import (
    X25519PrivateKey,
    X25519PublicKey,
)
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from .._protocol.message import Message, RefusalError
from .fixed_point import Integers
from .identity import Identity
from .keys import KeyList, SignedKey

VERSION = "flwr-svm masks 1"


def digest(*fields: str | bytes) -> bytes:
    """Hash fields with their lengths, so that no two lists of them run together."""
    result = hashlib.sha256()
    for field in fields:
        content = field.encode() if isinstance(field, str) else field
        result.update(len(content).to_bytes(8))
        result.update(content)
    return result.digest()


def message_fields(message: Message) -> Iterable[str | bytes]:
    for name, array in sorted(message.items()):
        yield from (name, array.dtype.str, str(array.shape), array.tobytes())


def signed_key(
    identity: Identity, run: str, secret: X25519PrivateKey, max_colluding: int
) -> SignedKey:
    public = secret.public_key().public_bytes_raw()
    unsigned = SignedKey(identity.site, public, max_colluding, b"")
    signature = identity.key.sign(_statement(identity, run, unsigned))
    return SignedKey(identity.site, public, max_colluding, signature)


def data_tag(identity: Identity, content: bytes) -> str:
    """Return a tag that changes with the data, but by which no guess can be tested."""
    key = _derived(identity.key.private_bytes_raw(), digest(VERSION, "data"))
    tag = hmac.HMAC(key, hashes.SHA256())
    tag.update(content)
    return tag.finalize().hex()


def check_keys(identity: Identity, keys: KeyList, max_colluding: int) -> None:
    """Refuse a list under which the server could learn this site's own sums."""
    sites, publics = keys.sites, {key.public for key in keys.keys}
    if sites != sorted(set(sites)) or len(publics) != len(sites):
        raise RefusalError("the request's keys are out of order, or one comes twice")
    for key in keys.keys:
        if key.site not in identity.roster.keys:
            raise RefusalError(
                "the request has a key of a site that is not in its roster"
            )
        try:
            statement = _statement(identity, keys.run, key)
            identity.roster.keys[key.site].verify(key.signature, statement)
        except InvalidSignature:
            raise RefusalError(
                f"the key of {key.site!r} is not signed for this run and roster; all "
                "sites must have the same [sites], test_sites and validators"
            ) from None
    if keys.max_colluding < max(max_colluding, *(it.max_colluding for it in keys.keys)):
        raise RefusalError("the request allows for fewer colluding sites than is asked")
    if keys.n_honest < 2:
        raise RefusalError(
            f"the request has {len(sites)} site(s), but with max_colluding="
            f"{keys.max_colluding} masks need {keys.max_colluding + 2}"
        )


def shared_secrets(
    site: str, secret: X25519PrivateKey, keys: KeyList
) -> dict[str, bytes]:
    """Return a secret for each peer, and one under `site` that nobody shares."""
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
    """Add one stream for each later site, and subtract one for each earlier.

    Sums out of range spoil the total. Were they left out, a server could choose a bound
    that only one site keeps.
    """
    zeros, stream = bytes(values.n_bytes), bytearray(values.n_bytes)

    def stream_with(peer: str) -> bytearray:
        key = _derived(secrets[peer], digest(binding, *sorted([site, peer])))
        # No key serves twice, so the nonce can be fixed.
        cipher = Cipher(algorithms.ChaCha20(key, bytes(16)), None)
        cipher.encryptor().update_into(zeros, stream)
        return stream

    if values.is_over:
        values.spoil(stream_with(site))
    for peer in secrets.keys() - {site}:
        values.add_stream(stream_with(peer), subtract=peer < site)


def _statement(identity: Identity, run: str, key: SignedKey) -> bytes:
    roster, limit = identity.roster.fingerprint, str(key.max_colluding)
    return digest(VERSION, roster, run, key.site, key.public, limit)


def _derived(secret: bytes, info: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, info).derive(secret)
