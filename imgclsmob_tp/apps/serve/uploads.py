"""The images in a request: its body, or the files of its form. A name in a request is only ever echoed."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection
from http import HTTPStatus
from typing import NamedTuple

from fastapi import HTTPException, Request
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from imgclsmob_tp.apps.serve.limits import Limits
from imgclsmob_tp.runtime.errors import first_few, size_in_words

_SPARE_FIELDS = 1000
_HOW = "Send the bytes of an image as the body, or files in a form (curl -F file=@photo.jpg). No URL or path is opened."


class Upload(NamedTuple):
    name: str | None  # a request's body has none
    data: bytes


Fields = dict[str, list[str]]  # a form's texts by their names


async def read_uploads(
    request: Request, limits: Limits, take_bytes: Callable[[int], None], field_names: Collection[str] = ()
) -> tuple[list[Upload], Fields]:
    """Only the fields of those names may be text."""
    fields: Fields = {}
    chunks = _bounded_body(request, limits.request_bytes, take_bytes)
    try:
        async with asyncio.timeout(limits.upload_seconds):
            if request.headers.get("content-type", "").lower().startswith("multipart/"):
                uploads, fields = await _form(request, chunks, limits, field_names)
            else:  # whatever its type says: curl calls any body a URL-encoded form
                uploads = [Upload(None, data)] if (data := b"".join([chunk async for chunk in chunks])) else []
    except TimeoutError:
        problem = f"The request took more than the limit of {limits.upload_seconds:g} seconds to arrive."
        raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, problem, {"Connection": "close"}) from None
    except ClientDisconnect:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "The request was cut short.") from None
    if not uploads:
        raise HTTPException(HTTPStatus.BAD_REQUEST, f"The request has no image. {_HOW}")
    return uploads, fields


async def _bounded_body(request: Request, most: int, take_bytes: Callable[[int], None]) -> AsyncGenerator[bytes, None]:
    def check(size: int) -> None:
        if size > most:
            problem = f"The request is above the limit of {size_in_words(most)}. Send smaller or fewer images."
            raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, problem)

    check(int(request.headers.get("content-length", 0)))
    received = 0
    async for chunk in request.stream():
        check(received := received + len(chunk))  # a chunked request declares no length
        take_bytes(len(chunk))
        yield chunk


async def _form(
    request: Request, chunks: AsyncGenerator[bytes, None], limits: Limits, field_names: Collection[str]
) -> tuple[list[Upload], Fields]:
    parser = MultiPartParser(
        request.headers,
        chunks,
        max_files=limits.queued_images,
        max_fields=_SPARE_FIELDS + len(field_names) * limits.queued_images,
    )
    parser.spool_max_size = limits.request_bytes  # on the disk, each file of a form would take a descriptor
    try:
        form = await parser.parse()
    except MultiPartException as error:
        is_large = error.message.startswith("Too many")
        status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE if is_large else HTTPStatus.BAD_REQUEST
        raise HTTPException(status, f"The form cannot be read. {error.message}") from None
    try:
        uploads, fields = [], Fields()
        for field, value in form.multi_items():
            if not isinstance(value, str):
                uploads.append(Upload(value.filename, await value.read()))
            elif field in field_names:
                fields.setdefault(field, []).append(value)
            else:
                how = f"The model's text fields are {first_few(field_names, 12)}." if field_names else _HOW
                raise HTTPException(HTTPStatus.BAD_REQUEST, f"The form's field {field!r} is text, not a file. {how}")
        return uploads, fields
    finally:
        await form.close()
