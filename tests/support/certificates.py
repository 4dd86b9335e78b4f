"""A throwaway certificate authority, with one server and one client."""

import ipaddress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


@dataclass(frozen=True)
class Certificates:
    """Paths of PEM files. `server` holds both the key and the certificate."""

    ca: Path
    server: Path
    client_cert: Path
    client_key: Path


def make_certificates(folder, names=("localhost", "127.0.0.1")):
    """Writes a new authority's files to `folder`. The server's certificate is for `names`."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    files = Certificates(*(folder / f"{name}.pem" for name in ("ca", "server", "client", "key")))
    ca_key = ec.generate_private_key(ec.SECP256R1())
    files.ca.write_bytes(_certificate("test authority", ca_key, ca_key, ()))

    key = ec.generate_private_key(ec.SECP256R1())
    files.server.write_bytes(_private(key) + _certificate("server", key, ca_key, names))

    key = ec.generate_private_key(ec.SECP256R1())
    files.client_key.write_bytes(_private(key))
    files.client_cert.write_bytes(_certificate("client", key, ca_key, ("localhost", "127.0.0.1")))
    return files


def _certificate(subject, key, ca_key, names):
    now = datetime.now(UTC)
    is_ca = key is ca_key
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        encipher_only=False,
        decipher_only=False,
    )
    # Python 3.13 verifies strictly, and wants the key usage and both identifiers.
    builder = (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={subject}"))
        .issuer_name(x509.Name.from_rfc4514_string("CN=test authority"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=7))
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), True)
        .add_extension(usage, True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), False
        )
    )
    if names:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_host, names)), False)
    return builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _host(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _private(key):
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
