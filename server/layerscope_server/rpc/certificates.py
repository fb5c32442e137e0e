"""The server's side of TLS: the operator's certificate, or a self-signed one that outlasts restarts."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key

from layerscope.addresses import CERTIFICATE_NAME
from layerscope.errors import InvalidInput
from layerscope.listening import Listening
from layerscope.views.files import StrPath, expanded

_MARGIN = timedelta(days=2)  # A client whose clock is behind would refuse a certificate that starts now.
_LIFE = timedelta(days=36_500)  # It is pinned, so it ends when its file is deleted.


@dataclass(frozen=True)
class Tls:
    credentials: grpc.ServerCredentials
    fingerprint: str
    """Empty for the operator's certificate, which clients check against its authority, so that it can be renewed."""
    host: str
    """A name that the operator's certificate is good for."""


def _self_signed() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())  # gRPC cannot use Ed25519.
    name, now = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, CERTIFICATE_NAME)]), datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
    builder = builder.not_valid_before(now - _MARGIN).not_valid_after(now + _LIFE)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(CERTIFICATE_NAME)]), critical=False)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    return certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def kept_certificate(folder: Path) -> Path:
    path = folder / "certificate.pem"
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=folder, buffering=0) as file, suppress(FileExistsError):
            file.write(_self_signed())
            path.hardlink_to(file.name)  # Of two servers that start at once, the first wins and both use its file.
    return path


def _certificates(path: StrPath) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(expanded(path).read_bytes())
    except ValueError:
        raise InvalidInput(f"{path} holds no PEM certificate; replace it") from None


def _private_key(path: StrPath, certificate: x509.Certificate) -> bytes:
    try:
        key = load_pem_private_key(expanded(path).read_bytes(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise InvalidInput(f"{path} holds no unencrypted PEM key; name one with --tls-key") from None
    if not isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey):
        raise InvalidInput(f"gRPC cannot use the kind of key in {path}; use P-256 or RSA")
    if key.public_key() != certificate.public_key():
        raise InvalidInput(f"the key in {path} is not the certificate's; name the right one with --tls-key")
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def _pem(certificates: list[x509.Certificate]) -> bytes:
    return b"".join(each.public_bytes(Encoding.PEM) for each in certificates)


def load_tls(listening: Listening, path: StrPath) -> Tls:
    chain = _certificates(path)
    leaf = chain[0]
    if not leaf.not_valid_before_utc <= datetime.now(UTC) <= leaf.not_valid_after_utc:
        span = f"{leaf.not_valid_before_utc:%F} to {leaf.not_valid_after_utc:%F}"
        raise InvalidInput(f"the certificate in {path} is valid from {span} only; replace it")
    pair = _private_key(listening.tls_key or path, leaf), _pem(chain)
    clients = _pem(_certificates(listening.tls_client_ca)) if listening.tls_client_ca else None
    credentials = grpc.ssl_server_credentials([pair], clients, require_client_auth=clients is not None)
    if not listening.tls_cert:
        return Tls(credentials, leaf.fingerprint(hashes.SHA256()).hex(), "")
    names: list[str] = []
    with suppress(x509.ExtensionNotFound):
        names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value.get_values_for_type(
            x509.DNSName
        )
    return Tls(credentials, "", next((name for name in names if "*" not in name), ""))
