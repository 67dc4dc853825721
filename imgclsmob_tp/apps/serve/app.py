"""The routes of `serve`."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi.templating import Jinja2Templates
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from imgclsmob_tp.apps.listener import names_loopback
from imgclsmob_tp.apps.serve import TOKEN_VARIABLE
from imgclsmob_tp.apps.serve.classifier import Classifier
from imgclsmob_tp.apps.serve.schemas import PREDICT_BODY, predict_responses

_HERE = Path(__file__).parent
_PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src blob: data:; frame-ancestors 'none'"}
_LINGER_SECONDS = 5
_NO = (None, "0", "false")
_BEARER = HTTPBearer(auto_error=False, description=f"The value of {TOKEN_VARIABLE} where the server was started.")


def make_app(classifier: Classifier, token: str, is_loopback: bool) -> FastAPI:
    """The token guards all that tells of the model. The pages and /health tell nothing of it, and are open."""
    # FastAPI's own pages of docs load their scripts from the internet.
    app = FastAPI(title="imgclsmob-tp serve", version="1", docs_url=None, redoc_url=None)
    checks = [token_check(token)] if token else [local_name_check] * is_loopback
    app.include_router(_model_routes(classifier), dependencies=list(map(Depends, checks)))
    app.mount("/static", StaticFiles(directory=_HERE / "static"))
    app.add_middleware(classifier.monitor.counting_requests)
    app.add_middleware(lingering)
    templates = Jinja2Templates(_HERE / "templates")

    @app.get("/health", summary="Whether the server is up", response_description='{"status": "ok"}')
    async def health() -> dict[str, str]:
        """It needs no token. The server answers only once its model has loaded and run."""
        return {"status": "ok"}

    @app.get("/", include_in_schema=False)
    async def page(request: Request) -> Response:
        return templates.TemplateResponse(request, "photos.html", {"needs_token": bool(token)}, headers=_PAGE_HEADERS)

    @app.get("/docs", include_in_schema=False)
    async def docs(request: Request) -> Response:
        return templates.TemplateResponse(request, "docs.html", {"api": app.openapi()}, headers=_PAGE_HEADERS)

    return app


def _model_routes(classifier: Classifier) -> APIRouter:
    routes, limits = APIRouter(), classifier.limits

    @routes.post(
        "/predict",
        summary="Classify images",
        responses=predict_responses(limits),
        openapi_extra={"requestBody": PREDICT_BODY},
    )
    async def predict(request: Request) -> Response:
        """The answers are the same as in the JSON file of the predict command.

        With ?heatmap in the address, a one-class model adds a picture of where each image is unlike the good parts.
        """
        return _json(*await classifier.respond(request, request.query_params.get("heatmap") not in _NO))

    @routes.get("/model", summary="Describe the model", response_description="A JSON object.")
    async def model() -> Response:
        """Its name, classes or targets, preprocessing and calibration, where it runs, and the server's limits."""
        return _json(200, classifier.model.description() | {"limits": asdict(limits)})

    @routes.get("/metrics", summary="Metrics", response_class=Response, response_description="Prometheus's text.")
    async def metrics() -> Response:
        """Requests by status, their times, batch sizes, the queue, and counts of each answer."""
        return Response(generate_latest(classifier.monitor.registry), media_type=CONTENT_TYPE_LATEST)

    return routes


def _json(status: int, content: Any) -> Response:
    """In ASCII, as `predict --json` writes it. A class that is named after a folder may not be valid Unicode."""
    return Response(json.dumps(content), status, media_type="application/json")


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
