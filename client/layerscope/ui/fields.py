"""What the page sends, read with its types checked."""

import json
from typing import Any, TypeVar

from starlette.requests import Request

import layerscope as ls

T = TypeVar("T")

_JSON_BYTES = 1 << 20


async def read_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > limit:
            raise ls.LimitExceeded(f"the viewer takes at most {limit >> 20} MiB here; send something smaller")
    return bytes(body)


class Fields:
    def __init__(self, values: Any) -> None:
        if not isinstance(values, dict):
            raise ls.InvalidInput("the request is not a JSON object; reload the page")
        self._values = values

    @classmethod
    async def read(cls, request: Request) -> "Fields":
        try:
            values = json.loads(await read_body(request, _JSON_BYTES))
            json.dumps(values, ensure_ascii=False).encode()  # JSON can spell half a character, which gRPC cannot send.
        except (ValueError, RecursionError):
            values = None
        return cls(values)

    def maybe(self, name: str, kind: type[T]) -> T | None:
        value = self._values.get(name)
        return None if value is None else _checked(name, value, kind)

    def one(self, name: str, kind: type[T]) -> T:
        return _checked(name, self._values.get(name), kind)

    def many(self, name: str, kind: type[T], most: int) -> list[T]:
        values = self.maybe(name, list) or []
        if len(values) > most:
            raise ls.LimitExceeded(f"the viewer takes at most {most} of {name}; remove some")
        return [_checked(name, each, kind) for each in values]


def _checked(name: str, value: Any, kind: type[T]) -> T:
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value < 2**31):
        raise ls.InvalidInput(f"{name} is missing or not valid; check the page's address")
    return value
