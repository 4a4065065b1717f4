"""Writes a new plugin package, which is the example plugin under another name."""

import re
from pathlib import Path

from lemonkit._io.files import AnyPath, atomic
from lemonkit.errors import LemonError

TEMPLATE = Path(__file__).with_name("lemonkit-example")  # links to each file, since a wheel gets no linked folders
TEMPLATE_FILES = ("*.toml", "*.md", "*/*.py")
VALID_NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")
MAX_NAME_LENGTH = 40


def new_plugin(name: str, output: AnyPath | None = None) -> Path:
    """Create a plugin package from a template, with example components and tests, and return its folder.

    Args:
        name: The plugin's name, in letters, digits and hyphens. The package is called `lemonkit-NAME`.
        output: The package's folder, which must not exist yet. By default, `lemonkit-NAME` in the working folder.
    """
    name = name.lower().replace("_", "-").removeprefix("lemonkit-")
    if not VALID_NAME.fullmatch(name) or len(name) > MAX_NAME_LENGTH:
        rule = f"use up to {MAX_NAME_LENGTH} letters, digits and hyphens, a letter first"
        raise LemonError(f"{name!r} cannot name a package; {rule}")
    folder = Path(output or f"lemonkit-{name}")
    if folder.exists():
        raise LemonError(f"{folder}: already exists; choose another name, or a new folder with -o")

    with atomic(folder) as partial:
        for pattern in TEMPLATE_FILES:
            for file in TEMPLATE.glob(pattern):
                target = partial / _rename(file.relative_to(TEMPLATE).as_posix(), name)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_text(_rename(file.read_text("utf-8"), name), "utf-8")
    return folder


def _rename(text: str, name: str) -> str:
    """Replace "example" where it names the package, its entry point or a component, and not in prose."""
    text = re.sub(r"(?<=lemonkit-)example|example(?=-| = )", name, text)
    return text.replace("lemonkit_example", "lemonkit_" + name.replace("-", "_"))
