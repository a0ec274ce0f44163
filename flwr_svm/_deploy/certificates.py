"""A study's TLS certificates."""

import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from .addresses import ip_address

LIFETIME = timedelta(days=365)
TLS_NAME = "server.pem"  # the file in which a server keeps `Credentials.server`

_CLOCK_ALLOWANCE = timedelta(days=1)
_AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "flwr-svm study")])
_SERVER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "flwr-svm server")])
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


@dataclass(frozen=True)
class Credentials:
    """What a server and its clients need for TLS, in PEM format.

    Attributes
    ----------
    authority : str
        The certificate that clients trust. Its key has signed once, and is gone.
    server : bytes
        The server's certificate and its private key.
    """

    authority: str
    server: bytes


def issue(host: str, now: datetime | None = None) -> Credentials:
    """Make an authority, and a certificate for one host that lasts `LIFETIME`."""
    now = now or datetime.now(UTC)
    authority_key = ec.generate_private_key(ec.SECP256R1())
    server_key = ec.generate_private_key(ec.SECP256R1())
    authority_id = x509.SubjectKeyIdentifier.from_public_key(authority_key.public_key())
    authority = (
        _builder(_AUTHORITY, authority_key, now)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
        .add_extension(authority_id, critical=False)
        .sign(authority_key, hashes.SHA256())
    )
    address = ip_address(host)
    name = x509.DNSName(host) if address is None else x509.IPAddress(address)
    issuer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(
        authority_id
    )
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    server = (
        _builder(_SERVER, server_key, now)
        .add_extension(x509.SubjectAlternativeName([name]), critical=False)
        .add_extension(issuer, critical=False)
        .add_extension(usage, critical=False)
        .sign(authority_key, hashes.SHA256())
    )
    key = server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return Credentials(
        authority.public_bytes(Encoding.PEM).decode(),
        server.public_bytes(Encoding.PEM) + key,
    )


def canonical(certificate: str) -> str:
    """Return a certificate in PEM format, without the spaces that mail may add."""
    lines = [line.strip() for line in certificate.splitlines() if line.strip()]
    parsed = x509.load_pem_x509_certificate("\n".join(lines).encode())
    return parsed.public_bytes(Encoding.PEM).decode()


def expiry(certificate: str) -> datetime:
    """Return the end of a certificate's life."""
    return x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc


def trusting(authority: str) -> ssl.SSLContext:
    """Return a client's TLS settings that trust one authority, and no other."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=authority)
    return context


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime
) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        issuer_name=_AUTHORITY,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - _CLOCK_ALLOWANCE,
        not_valid_after=now + LIFETIME,
    )
