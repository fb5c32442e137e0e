"""One JSON line for each call, written off the calls' threads: a full disk or an unread pipe holds up nobody."""

import json
import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from layerscope.views.files import StrPath, expanded
from layerscope_server.rpc.calls import Call

_BACKLOG = 10_000  # Past this many unwritten lines, the oldest are lost.
_FLUSH_SECONDS = 0.2
_KEYS = ("time", "method", "model", "peer", "status", "ms", "received", "sent", "error")


class CallLog:
    def __init__(self, path: StrPath, secrets: Sequence[str]) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        # Not through sys.stderr, whose lock a blocked write would hold as the process exits.
        self._file = os.dup(2) if path == "-" else os.open(expanded(path), flags, 0o600)
        self._secrets = secrets
        self._rows: deque[tuple[Any, ...]] = deque(maxlen=_BACKLOG)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="layerscope-log", daemon=True)
        self._thread.start()

    def add(self, call: Call, seconds: float) -> None:
        head = time.time(), call.method, call.model, call.context.peer(), call.status
        self._rows.append((*head, round(seconds * 1e3, 2), call.received, call.sent, call.error))

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1)

    def _line(self, values: tuple[Any, ...]) -> bytes:
        row = dict(zip(_KEYS, values, strict=True))
        row["time"] = datetime.fromtimestamp(row["time"], UTC).isoformat(timespec="milliseconds")
        row["peer"] = unquote(row["peer"])
        for secret in self._secrets:  # A caller may have put one where a name belongs.
            row["model"], row["error"] = row["model"].replace(secret, "…"), row["error"].replace(secret, "…")
        return json.dumps({key: value for key, value in row.items() if value != ""}).encode() + b"\n"

    def _run(self) -> None:
        last = False
        while not last:
            last = self._closed.wait(_FLUSH_SECONDS)
            data = b"".join([self._line(self._rows.popleft()) for _ in range(len(self._rows))])
            with suppress(OSError):
                while data:
                    data = data[os.write(self._file, data) :]
        os.close(self._file)
