"""The gRPC settings of both ends, in one place so that they agree."""

import os

PING_SECONDS: float = 30
ANSWER_SECONDS: float = 20


def quieten() -> None:
    """gRPC would print a line for each DataLoader worker that is forked. Its first channel reads this."""
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")


def client_options() -> list[tuple[str, int]]:
    return [
        ("grpc.keepalive_time_ms", int(PING_SECONDS * 1000)),
        ("grpc.keepalive_timeout_ms", int(ANSWER_SECONDS * 1000)),
        # Without this, a frozen peer is dropped after 60 s whatever the line above says.
        ("grpc.http2.ping_timeout_ms", int(ANSWER_SECONDS * 1000)),
        # By default the pings end after two, when a call is silent.
        ("grpc.http2.max_pings_without_data", 0),
    ]


def server_options() -> list[tuple[str, int]]:
    return [
        *client_options(),
        ("grpc.keepalive_permit_without_calls", 1),
        # By default, a client that pings more than once in five minutes is sent away for "too many pings".
        ("grpc.http2.min_ping_interval_without_data_ms", int(PING_SECONDS * 1000 / 6)),
    ]
