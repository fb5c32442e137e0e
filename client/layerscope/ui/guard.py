"""Who may open the viewer. Every request passes here first, static files included."""

import hmac
import secrets
from collections.abc import Collection

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from layerscope.addresses import checked_token

LOOPBACK = ("127.0.0.1", "localhost", "::1")

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """An ASGI app. Opening its root with `?token=` sets the cookie that everything else requires."""

    def __init__(self, app: ASGIApp, token: str | None, hosts: Collection[str]) -> None:
        self.token = secrets.token_urlsafe(24) if token is None else checked_token(token, "token=")
        self._app = app
        self._hosts = {host.lower() for host in hosts}
        self._tickets: set[str] = set()
        self._session = hmac.new(self.token.encode(), b"session", "sha256").hexdigest()

    def ticket(self) -> str:
        """A stand-in for the token that works once."""
        self._tickets.add(ticket := secrets.token_urlsafe(24))
        return ticket

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            await (self._intercept(Request(scope)) or self._app)(scope, receive, send_with_headers)
        else:
            await send({"type": "websocket.close"})

    def _intercept(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        name, colon, port = host.rpartition(":")
        if not (colon and port.isascii() and port.isdigit()):
            name, port = host, ""
        if name.strip("[]") not in self._hosts:
            return PlainTextResponse("The viewer does not go by this host name. Open the link that it printed.", 403)
        if request.headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            return PlainTextResponse("Other sites may not call the viewer.", 403)
        # A browser keeps one set of cookies for all ports of a host.
        cookie = f"layerscope-{port}"
        if (given := request.query_params.get("token")) and (_same(given, self.token) or given in self._tickets):
            self._tickets.discard(given)
            # With no path, the cookie covers the folder of the link, wherever a proxy or a mount has put that.
            response = RedirectResponse("./", 303)
            secure = request.scope["scheme"] == "https"
            response.set_cookie(cookie, self._session, path=None, secure=secure, httponly=True, samesite="lax")
            return response
        if _same(request.cookies.get(cookie, ""), self._session):
            return None
        return PlainTextResponse("Open the link that `layerscope ui` printed: it holds the token.", 401)


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
