"""Where a server listens and who may call it, declared once for `serve`, `attach` and `embedded`."""

from dataclasses import dataclass, field

from layerscope.errors import InvalidInput
from layerscope.views.files import StrPath


def _flag(metavar: str | None, help: str) -> dict[str, str | None]:
    """Makes a field a flag of `layerscope serve` too. With no `metavar`, it is a switch."""
    return {"metavar": metavar, "help": help}


@dataclass(frozen=True)
class Listening:
    listen: str | None = field(
        default=None, metadata=_flag("ADDRESS", "HOST:PORT or unix:PATH. Port 0 takes a free one.")
    )
    """None is a socket that only this user can reach, for an embedded server."""
    token: str | None = field(default=None, repr=False)
    """No flag, since every user of a machine can read a command line."""
    token_file: StrPath | None = field(
        default=None, metadata=_flag("FILE", "Holds the token. Default: LAYERSCOPE_TOKEN, or a random one.")
    )
    auth: bool = field(
        default=True, metadata=_flag(None, "--no-auth lets in whoever reaches the port, and leaves TLS as it is.")
    )
    tls: bool | None = field(default=None, metadata=_flag(None, "Default: TLS, except on loopback."))
    tls_cert: StrPath | None = field(
        default=None, metadata=_flag("FILE", "Your own certificate chain, as PEM. Default: a self-signed one.")
    )
    tls_key: StrPath | None = field(
        default=None, metadata=_flag("FILE", "Its private key, unless that is in the same file.")
    )
    tls_client_ca: StrPath | None = field(
        default=None, metadata=_flag("FILE", "Require client certificates that this CA has signed.")
    )
    advertise: str | None = field(
        default=None, metadata=_flag("HOST[:PORT]", "What the connection string calls this server.")
    )
    metrics: str | int | None = field(
        default=None, metadata=_flag("[HOST:]PORT", "Serve Prometheus metrics, by default on 127.0.0.1.")
    )
    log: StrPath | None = field(
        default=None, metadata=_flag("FILE", "Append a JSON line for each call. - is stderr, and '' is nowhere.")
    )

    def __post_init__(self) -> None:
        if not self.auth and (self.token or self.token_file):
            raise InvalidInput("--no-auth would leave the token unused; give one or the other")
        if self.token and self.token_file:
            raise InvalidInput("both a token and a token file are given; give one")
        if self.tls_key and not self.tls_cert:
            raise InvalidInput("--tls-key has no certificate; add --tls-cert")
        if self.tls is False and (self.tls_cert or self.tls_client_ca):
            raise InvalidInput("--no-tls would leave the certificates unused; give one or the other")
