"""The routes. An image is asked for by its number in the pool, so no request can name a file."""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import jinja2
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field, NonNegativeInt

from imgclsmob_tp.apps.label.access import Access
from imgclsmob_tp.apps.label.editing import Edit
from imgclsmob_tp.apps.label.workbench import Json, NotSaved, Workbench
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.source import UnreadableImage
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import printable

_MOST = 10_000
Images = Annotated[list[NonNegativeInt], Field(max_length=_MOST, default_factory=list)]
Aside = Literal["", "skipped", "discarded"]
_HERE = Path(__file__).parent
_SIDES = {"small": 400, "large": 2000}
_CLASS_SAMPLES = 10


class Screen(BaseModel):
    """A tab, and the images that it shows."""

    tab: str = Field("", max_length=64)
    images: Images
    renamings: NonNegativeInt | None = None  # how many renamings of classes the person had seen


class Round(Screen):
    column: NonNegativeInt | None = None  # the target that is being labelled
    only_sample: bool = False
    like: NonNegativeInt | None = None
    name: str | None = None  # which of that image's classes is looked for
    passed: Images  # those that were shown, and left without a label


class Page(BaseModel):
    page: int = 0


class Browse(Page):
    column: NonNegativeInt = 0
    name: str | None = None
    aside: Aside = ""


class Review(BaseModel):
    refit: bool = True


class OneEdit(BaseModel):
    image: NonNegativeInt
    version: int
    answers: dict[str, list[str]] = Field(default_factory=dict)
    aside: Aside = ""
    confirm: bool = False
    keep: NonNegativeInt | None = None
    alone: bool = False
    twin: NonNegativeInt | None = None
    twin_version: int | None = None


class Edits(Screen):
    edits: list[OneEdit] = Field(max_length=_MOST)


class Classes(Screen):
    column: str
    name: str = ""
    to: str = ""
    names: list[str] = Field(default_factory=list, max_length=_MOST)


class Undo(Screen):
    action: int


class Lost(Screen):
    restore: bool
    version: int | None = None


class _AsciiJson(JSONResponse):
    """A file's name need not be UTF-8."""

    def render(self, content: object) -> bytes:
        return json.dumps(content).encode()


def make_app(bench: Workbench, access: Access, stop: Callable[[], None]) -> FastAPI:
    app = FastAPI(openapi_url=None, default_response_class=_AsciiJson)
    app.middleware("http")(access)
    app.mount("/static", StaticFiles(directory=_HERE / "static"))
    pages = jinja2.Environment(loader=jinja2.FileSystemLoader(_HERE / "templates"), autoescape=True)
    session = bench.session

    @app.exception_handler(UserError)
    @app.exception_handler(NotSaved)
    def refuse(_: Request, error: Exception) -> Response:
        return PlainTextResponse(str(error).encode(errors="backslashreplace"), 507 if type(error) is NotSaved else 409)

    @app.get("/")
    def page() -> Response:
        data = printable(Path(session.settings.data_dir).absolute().name)
        return HTMLResponse(pages.get_template("page.html").render(data=data, tag=access.tag))

    @app.get("/images/{image}")
    def picture(image: int, size: Literal["small", "large"] = "small") -> Response:
        """Encoded anew, as the model sees it: a browser cannot show TIFF or DICOM, and would run an SVG's script."""
        if not 0 <= image < len(session.pool):
            return PlainTextResponse("There is no such image.", 404)
        try:
            encoded, side = EncodedImage(session.pool.source.read(image), session.embedder.to_rgb), _SIDES[size]
            decoded, file = encoded.decode(shrink=max(1, max(encoded.width, encoded.height) // side)), io.BytesIO()
        except UnreadableImage as error:
            bench.mark_unreadable(image)
            return PlainTextResponse(f"This image cannot be read: {error}", 404)
        decoded.thumbnail((side, side))
        decoded.info.clear()
        decoded.save(file, "JPEG", quality=90)
        return Response(file.getvalue(), media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    @app.post("/api/stop")
    def finish() -> object:
        stop()
        return {}

    _add_session_routes(app, bench)
    return app


def _add_session_routes(app: FastAPI, bench: Workbench) -> None:
    def post(path: str) -> Callable[[Callable[..., Json]], object]:
        return app.post(f"/api/{path}", response_model=None)

    @post("status")
    def status(body: Screen) -> Json:
        return bench.status(body.tab, body.images)

    @post("round")
    def next_round(body: Round) -> Json:
        if body.like is not None:
            return bench.more_like(body.tab, body.like, body.passed, body.column or 0, body.name)
        return bench.next_round(body.tab, body.only_sample, body.passed, body.column)

    @post("browse")
    def browse(body: Browse) -> Json:
        return bench.browse(body.column, body.name, body.aside, body.page)

    @post("history")
    def history(body: Page) -> Json:
        return bench.history(body.page)

    @post("finish")
    def make_file_ready(body: Screen) -> Json:
        return {"status": bench.make_file_ready(body.tab, body.images)}

    @post("class-samples")
    def class_samples() -> Json:
        return bench.class_samples(_CLASS_SAMPLES)

    @post("quality")
    def quality() -> Json:
        return bench.quality()

    @post("review")
    def review(body: Review) -> Json:
        return bench.review(body.refit)

    @post("edit")
    def edit(body: Edits) -> Json:
        edits = [Edit(**each.model_dump()) for each in body.edits]
        bench.check_images(*(image for each in edits for image in (each.image, each.keep, each.twin)))
        return bench.act(lambda editor: editor.edit(edits, body.renamings), body.tab, body.images)

    @post("add-classes")
    def add_classes(body: Classes) -> Json:
        return bench.act(lambda editor: editor.add_classes(body.column, body.names), body.tab, body.images)

    @post("rename-class")
    def rename_class(body: Classes) -> Json:
        names = body.column, body.name, body.to
        return bench.act(lambda editor: editor.rename_class(*names, body.renamings), body.tab, body.images)

    @post("remove-class")
    def remove_class(body: Classes) -> Json:
        return bench.act(
            lambda editor: editor.remove_class(body.column, body.name, body.renamings), body.tab, body.images
        )

    @post("undo")
    def undo(body: Undo) -> Json:
        return bench.act(lambda editor: editor.undo(body.action), body.tab, body.images)

    @post("lost")
    def settle_lost(body: Lost) -> Json:
        return bench.act(lambda editor: editor.settle_lost(body.restore, body.version), body.tab, body.images)
