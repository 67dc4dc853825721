"""Pages with no script and nothing to fetch."""

import base64
import io
import re
from pathlib import Path

import jinja2
from markupsafe import Markup
from PIL import Image

from imgclsmob_tp.runtime.logs import escape_controls
from imgclsmob_tp.runtime.outputs import text_output
from model_zoo.weights.classes import readable_name

THUMBNAIL_SIDE = 192


def write_page(path: Path, template: str, **values: object) -> None:
    page = render_page(template, **values)
    with text_output(path) as file:
        file.write(page)


def render_page(template: str, **values: object) -> str:
    folder = Path(__file__).with_name("templates")
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder), autoescape=True, undefined=jinja2.StrictUndefined, finalize=_shown
    )
    pages.filters |= {"readable": readable_name, "percent": "{:.1%}".format, "count": "{:,}".format}
    pages.filters["wrapping"] = _wrapping
    return pages.get_template(template).render(values)


def _shown(value: object) -> object:
    """A browser hides a name's control characters, and obeys those that reverse the text around them."""
    return escape_controls(value) if type(value) is str else value


def _wrapping(name: str) -> Markup:
    """A name or a path that may wrap after an underscore or a slash, so that a narrow column breaks no word."""
    return Markup("<wbr>").join(re.split("(?<=[_/])(?=[^_/])", escape_controls(name)))


def thumbnail(picture: Image.Image) -> str:
    """A small JPEG without metadata, in base 64."""
    small, file = picture.copy(), io.BytesIO()
    small.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    small.info.clear()
    small.save(file, "JPEG", quality=80)
    return base64.b64encode(file.getvalue()).decode()


def shown_path(location: str) -> str:
    return location.removeprefix(f"{Path.cwd()}/")
