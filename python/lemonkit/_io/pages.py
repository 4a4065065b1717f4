"""Fills HTML templates."""

from datetime import timedelta
from pathlib import Path

from lemonkit._io.files import atomic


def write_page(path: Path, package: str, template: str, **values: object) -> None:
    """Fill a template that lies in a package, with every value escaped, and write it."""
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
    with atomic(path) as partial:
        partial.write_text(environment.get_template(template).render(values), encoding="utf-8")


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")
