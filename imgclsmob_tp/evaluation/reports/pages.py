"""Pages with no script and nothing to fetch."""

import base64
import io
from pathlib import Path

import jinja2
from PIL import Image

from imgclsmob_tp.runtime.logs import escape_controls
from imgclsmob_tp.runtime.outputs import text_output
from model_zoo.weights.classes import readable_name

_THUMBNAIL_SIDE = 192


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
    return pages.get_template(template).render(values)


def _shown(value: object) -> object:
    """A browser hides a name's control characters, and obeys those that reverse the text around them."""
    return escape_controls(value) if type(value) is str else value


def thumbnail(picture: Image.Image) -> str:
    """A small JPEG without metadata, in base 64."""
    small, file = picture.copy(), io.BytesIO()
    small.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    small.info.clear()
    small.save(file, "JPEG", quality=80)
    return base64.b64encode(file.getvalue()).decode()


def shown_path(location: str) -> str:
    return location.removeprefix(f"{Path.cwd()}/")
