"""A site's one key file, and the line by which a study lists it.

The file is an OpenSSH Ed25519 key, and so serves as an `identity_key`. Flower knows a
SuperNode by a key on a NIST curve, which is derived from it. The line is that of an
OpenSSH public key, whose comment holds the public half of the derived one.
"""

from base64 import b64decode, b64encode
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from .._config.study import Study
from .._secagg.identity import roster_of
from .._utils.files import replacing

# The format of the line. Another derivation or curve needs another number.
_NODE_TAG = "flwr-svm-1:"
_CURVE = ec.SECP384R1()
_SECRET_BYTES = 47  # One less than the curve's order has, so that any value is a key.


def write_key(path: Path, key: Ed25519PrivateKey | ec.EllipticCurvePrivateKey) -> None:
    """Save a private key in OpenSSH's format, for its owner's eyes only."""
    content = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    write_secret(path, content)


def write_secret(path: Path, content: bytes) -> None:
    """Save a file that only its owner may read."""
    with replacing(path, holds_rows=True) as file:
        file.write(content)


def node_key(key: Ed25519PrivateKey) -> ec.EllipticCurvePrivateKey:
    """Derive the key of a site's SuperNode, which tells nothing of `key`."""
    derivation = HKDF(hashes.SHA384(), _SECRET_BYTES, None, _NODE_TAG.encode())
    secret = derivation.derive(key.private_bytes_raw())
    return ec.derive_private_key(int.from_bytes(secret) + 1, _CURVE)


def public_line(key: Ed25519PrivateKey) -> str:
    """Return the value under which a study's `[sites]` lists a key."""
    identity = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    node = node_key(key).public_key()
    point = node.public_bytes(Encoding.X962, PublicFormat.CompressedPoint)
    return f"{identity.decode()} {_NODE_TAG}{b64encode(point).decode()}"


def node_keys(study: Study) -> dict[str, ec.EllipticCurvePublicKey]:
    """Return the public key of each site's SuperNode, having checked the roster."""
    if not study.sites:
        raise ValueError(
            "The study lists no sites. Add [sites] at the end of its file, and below "
            "that the line that flwr-svm keygen prints at each site."
        )
    keys = {site: _parse_node_key(site, line) for site, line in study.sites.items()}
    roster_of(study)
    if len({key.public_numbers().x for key in keys.values()}) < len(keys):
        raise ValueError(
            "Two lines under [sites] end alike, but each site needs a key of its own. "
            "Copy each site's whole line again."
        )
    return keys


def site_of(key: Ed25519PrivateKey, study: Study) -> str | None:
    """Return the name under which a study lists a key, if it does."""
    own = public_line(key).split()
    for site, line in study.sites.items():
        if line.split() == own:
            return site
    return None


def _parse_node_key(site: str, line: str) -> ec.EllipticCurvePublicKey:
    words = line.split()
    if len(words) == 3 and words[2].startswith(_NODE_TAG):
        with suppress(ValueError):
            point = b64decode(words[2].removeprefix(_NODE_TAG), validate=True)
            return ec.EllipticCurvePublicKey.from_encoded_point(_CURVE, point)
    raise ValueError(
        f"The entry for {site!r} under [sites] must be the whole line that flwr-svm "
        f"keygen prints, with a last word that begins with {_NODE_TAG!r}. Run keygen "
        "again at that site, which keeps its key, and copy the line."
    )
