import sys
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from ipaddress import ip_address
from ssl import PEM_cert_to_DER_cert

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

import layerscope as ls
from layerscope.addresses import parse_connection
from tests.access.calling import listener, until


def answers(*address, **access):
    with ls.connect(*address, **access) as scope:
        return scope.models(timeout=10) == []


def connection_string(state):
    (path,) = state.glob("*.connection")
    assert path.stat().st_mode & 0o777 == 0o600
    return path.read_text().strip()


@pytest.fixture
def issue(tmp_path):
    """Writes NAME.pem, a certificate and its key. The first is the authority that signs the rest."""
    authority = []

    def issue(name, key=None, starts=-1):
        key, now = key or ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        authority[:] = authority or (subject, key)
        builder = x509.CertificateBuilder(authority[0], subject, key.public_key(), x509.random_serial_number())
        builder = builder.not_valid_before(now + timedelta(starts)).not_valid_after(now + timedelta(9))
        builder = builder.add_extension(x509.BasicConstraints(key is authority[1], None), critical=True)
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
        path = tmp_path / f"{name}.pem"
        certificate = builder.sign(authority[1], hashes.SHA256()).public_bytes(Encoding.PEM)
        path.write_bytes(certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        return path

    return issue


def test_the_string_is_enough_and_outlasts_a_restart(start, state, capsys, monkeypatch):
    server = start(tls=True, token="kept")
    text = connection_string(state)
    assert "kept" not in capsys.readouterr().err
    certificate = (state / "certificate.pem").read_text().partition("-----BEGIN PRIVATE")[0]
    assert text == f"layerscope://kept@{server.address}#{sha256(PEM_cert_to_DER_cert(certificate)).hexdigest()}"
    server.stop()
    assert [(each.name, each.stat().st_mode & 0o777) for each in state.iterdir()] == [("certificate.pem", 0o600)]
    with monkeypatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(state / "someone else"))
        scope = ls.connect(text)
    with scope:
        with pytest.raises(ls.Unavailable, match="cannot reach"):
            scope.models()
        start(listen=server.address, tls=True, token="kept")
        assert scope.models() == []


def test_only_a_terminal_is_shown_the_string(start, state, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    server = start(tls=True, advertise="localhost")
    assert answers(capsys.readouterr().err.split()[-1]) and answers(server.address)
    assert not list(state.glob("*.connection"))


def test_no_auth_keeps_tls(start, capsys):
    start(tls=True, auth=False)
    text = capsys.readouterr().err.split()[-1]
    assert parse_connection(text).fingerprint and not parse_connection(text).token
    assert answers(text)


def test_a_wrong_fingerprint_is_refused_before_the_token_is_sent(issue):
    pem = issue("other").read_bytes()
    with listener(credentials=grpc.ssl_server_credentials([(pem, pem)])) as (port, seen):
        with pytest.raises(ls.Unauthenticated, match="fingerprint"):
            answers(f"layerscope://secret@127.0.0.1:{port}#{'ab' * 32}")
        assert not seen


def test_the_pin_holds_when_the_server_changes_under_an_open_client(start, state):
    server = start(tls=True, token="kept")
    with ls.connect(connection_string(state)) as scope:
        assert scope.models() == []
        server.stop()
        (state / "certificate.pem").unlink()
        start(listen=server.address, tls=True, token="kept")

        def failure():
            with pytest.raises(ls.Unavailable) as error:
                scope.models()
            return "TLS with" in str(error.value)

        until(failure)


def test_the_operator_s_certificate_with_a_given_authority_or_the_system_s(start, state, issue, monkeypatch):
    ca = issue("ca")
    start(tls_cert=issue("server"))
    text = connection_string(state)
    assert answers(text, ca=ca)
    with pytest.raises(ls.Unavailable, match=r"TLS with.*ca="):
        answers(text, tls=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(ca))
    assert answers(text, tls=True)


@pytest.mark.parametrize("own", [False, True])
def test_client_certificates(start, state, issue, own):
    ca = issue("ca")
    start(tls_cert=issue("server") if own else None, tls_client_ca=ca)
    assert answers(connection_string(state), ca=ca, cert=issue("client"))
    with pytest.raises(ls.Unavailable):
        answers(connection_string(state), ca=ca)


def test_files_as_windows_saves_them(start, state, issue):
    ca, server, client = files = issue("ca"), issue("server"), issue("client")
    for path in files:
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    start(tls_cert=server, tls_client_ca=ca)
    assert answers(connection_string(state), ca=ca, cert=client)


def test_certificates_that_cannot_work_are_refused_at_the_start(start, issue):
    ca = issue("ca")
    for listening, message in [
        ({"tls_cert": issue("early", starts=1)}, "valid from"),
        ({"tls_cert": issue("edwards", ed25519.Ed25519PrivateKey.generate())}, "P-256 or RSA"),
        ({"tls_cert": issue("server"), "tls_key": ca}, "not the certificate's"),
    ]:
        with pytest.raises(ls.InvalidInput, match=message):
            start(**listening)
