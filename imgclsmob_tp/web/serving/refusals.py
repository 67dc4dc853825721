"""Who is refused, and making sure that a refusal reaches its client."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from imgclsmob_tp.web.listener import names_loopback
from imgclsmob_tp.web.serving import TOKEN_VARIABLE

_LINGER_SECONDS = 5
_BEARER = HTTPBearer(auto_error=False, description=f"The value of {TOKEN_VARIABLE} where the server was started.")


def token_check(token: str) -> Callable[..., Awaitable[None]]:
    async def check(given: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]) -> None:
        if not given or not secrets.compare_digest(given.credentials.encode(), token.encode()):
            problem = "The token is missing or wrong. Send it in the header Authorization: Bearer TOKEN."
            raise HTTPException(HTTPStatus.UNAUTHORIZED, problem, {"WWW-Authenticate": "Bearer"})

    return check


async def local_name_check(request: Request) -> None:
    if not names_loopback(request.headers.get("host", "")):
        problem = f"Without a token, this server answers only as localhost. Behind a proxy, set {TOKEN_VARIABLE}."
        raise HTTPException(HTTPStatus.FORBIDDEN, problem)


def lingering(app: ASGIApp) -> ASGIApp:
    """A middleware that sends a refusal at once, and then discards the rest of the request before it ends.

    Many clients read nothing until they have sent everything. If the connection closed first, they would see a broken
    pipe in place of the reason.
    """

    async def linger(scope: Scope, receive: Receive, send: Send) -> None:
        is_refused, has_more = False, True

        async def noting_end() -> Message:
            nonlocal has_more
            message = await receive()
            has_more = message.get("more_body", False)
            return message

        async def delaying_end(message: Message) -> None:
            nonlocal is_refused
            is_refused |= message.get("status", 0) >= HTTPStatus.BAD_REQUEST
            if is_refused and has_more and message["type"] == "http.response.body" and not message.get("more_body"):
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LINGER_SECONDS):
                        while has_more:
                            await noting_end()
                message = {"type": "http.response.body"}
            await send(message)

        await app(scope, noting_end, delaying_end)

    return linger
