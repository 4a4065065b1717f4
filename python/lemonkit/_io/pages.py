"""Fills HTML templates."""

import base64
from datetime import timedelta
from pathlib import Path

from lemonkit._io.files import atomic
from lemonkit._io.images import RGBImage, encode_jpeg, resize

JPEG_QUALITY = 80


def write_page(path: Path, package: str, template: str, **values: object) -> None:
    """Fill a template that lies in a package, and write it."""
    with atomic(path) as partial:
        partial.write_text(render_page(package, template, **values), encoding="utf-8")


def render_page(package: str, template: str, **values: object) -> str:
    """Fill a template that lies in a package, with every value escaped."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["duration"] = _format_duration
    environment.filters["count"] = "{:,}".format
    environment.filters["percent"] = "{:.1%}".format
    return environment.get_template(template).render(values)


def image_url(image: RGBImage, width: int, height: int) -> str:
    """Return a URL that holds an image at some size, so that a page needs no other file."""
    jpeg = encode_jpeg(resize(image, width, height), JPEG_QUALITY)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")
