"""Who may use the server: only a browser or a script that has the token from the printed URL."""

import hashlib
import secrets
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from imgclsmob_tp.apps.listener import names_loopback

_BY_COOKIE = ("/static/", "/images/")  # a browser fetches these by itself, and cannot add a header
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Access:
    """A middleware."""

    def __init__(self) -> None:
        self.token = secrets.token_hex(24)
        self.tag = hashlib.sha256(self.token.encode()).hexdigest()[
            :8
        ]  # tells this server from others, and is no secret
        self._cookie = f"imgclsmob-tp-{self.tag}"  # a host's cookies are shared among its ports

    async def __call__(self, request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        if refusal := self._refusal(request):
            return PlainTextResponse(refusal, 403, _HEADERS)
        response = await answer(request)
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        if request.scope["path"] == "/":
            response.set_cookie(self._cookie, self.token, httponly=True, samesite="strict")
        return response

    def _refusal(self, request: Request) -> str | None:
        host = request.headers.get("host", "")
        if not names_loopback(host):
            return "This server answers only as 127.0.0.1 or localhost. From another machine, use an SSH tunnel."
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return "This server takes no requests from other sites."
        offered = [request.query_params.get("token"), request.headers.get("authorization", "").removeprefix("token ")]
        if request.scope["path"].startswith(_BY_COOKIE):
            offered.append(request.cookies.get(self._cookie))
        if not any(secrets.compare_digest(ascii(each), ascii(self.token)) for each in offered):
            return "Open the whole URL that `imgclsmob-tp label` printed, with its token. Each start has a new one."
        return None
