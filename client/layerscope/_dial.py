"""Makes the gRPC channel to an endpoint: plain, pinned to a fingerprint, or checked against authorities."""

import socket
from pathlib import Path

import grpc

from layerscope import grpc_settings
from layerscope._endpoint import Endpoint
from layerscope.addresses import CERTIFICATE_NAME, Address
from layerscope.errors import Unauthenticated, Unavailable

_HANDSHAKE_SECONDS = 20
_OPTIONS = [
    # Reads a stream on the calling thread, in place of a thread that gRPC would start for the call.
    ("SingleThreadedUnaryStream", 1),
    # A proxy from the environment would otherwise be handed the traffic for a local server too.
    ("grpc.enable_http_proxy", 0),
    # A server that comes back is found within a second, not after minutes of back-off.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
]


def unreachable(address: object, cause: object) -> Unavailable:
    return Unavailable(
        f"cannot reach a server at {address} ({cause}); start one with `layerscope serve`, or check the address"
    )


def _pinned_certificate(address: Address, fingerprint: str, timeout: float | None) -> bytes:
    """gRPC cannot pin. So the certificate is fetched and compared first, and is then all that the channel trusts."""
    import ssl
    from hashlib import sha256

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    seconds = max(0.001, min(timeout or _HANDSHAKE_SECONDS, _HANDSHAKE_SECONDS))
    try:
        with socket.create_connection((address.host, address.port), seconds) as raw, context.wrap_socket(raw) as tls:
            certificate = tls.getpeercert(binary_form=True) or b""
    except (OSError, UnicodeError) as error:
        raise unreachable(address, getattr(error, "strerror", None) or error) from None
    if sha256(certificate).hexdigest() != fingerprint:
        raise Unauthenticated(
            f"the certificate of {address} does not have the connection string's fingerprint, so nothing was sent; "
            "ask the server's operator for the current string"
        )
    return ssl.DER_cert_to_PEM_cert(certificate).encode()


def _system_authorities() -> bytes | None:
    """None stands for gRPC's own list, which lacks whatever an organisation has added."""
    import ssl

    path = ssl.get_default_verify_paths().cafile
    return Path(path).read_bytes() if path else None


def dial(endpoint: Endpoint, fingerprint: str, timeout: float | None) -> grpc.Channel:
    grpc_settings.quieten()
    target = str(endpoint.address)
    ours: dict[str, int | str] = dict([*_OPTIONS, *grpc_settings.client_options()])
    options = [*{**ours, **endpoint.options}.items()]
    if fingerprint:
        roots: bytes | None = _pinned_certificate(endpoint.address, fingerprint, timeout)
        options.append(("grpc.ssl_target_name_override", CERTIFICATE_NAME))
    elif endpoint.tls:
        roots = endpoint.ca or _system_authorities()
    else:
        return grpc.insecure_channel(target, options)
    return grpc.secure_channel(target, grpc.ssl_channel_credentials(roots, endpoint.key, endpoint.cert), options)
