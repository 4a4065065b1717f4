"""Reads the manual's pages."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
TUTORIALS = ROOT / "docs/tutorials"


def blocks_of(page):
    """Return the language and the text of each fenced block."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands_in(text):
    """Return the arguments of each `lemon` command in a block of shell, and whether the page says that it fails."""
    lines = re.findall(r"^lemon (.*)", text.replace("\\\n", ""), re.MULTILINE)
    return [(shlex.split(line, comments=True), line.endswith("# this fails")) for line in lines]
