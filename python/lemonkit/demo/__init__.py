"""Runs `lemon demo`, which is the real pipeline on synthetic footage."""

import os
from pathlib import Path

from lemonkit._io.files import atomic, locked
from lemonkit._io.progress import notice
from lemonkit.demo.footage import render_footage
from lemonkit.pipeline import Outcome, run
from lemonkit.recipes import Recipe

NOTE = "Synthetic footage: the demo drew these videos and their labels. The scores say nothing about real endoscopy."


def run_demo(output: str | os.PathLike[str] = "demo", recipe: Recipe | None = None) -> Outcome:
    """Render synthetic videos and labelled images, and run the whole pipeline on them, as `run` does.

    Args:
        output: The folder for the results. The synthetic data goes in its subfolder `synthetic/`.
        recipe: The settings, with the same default as in `run`.
    """
    notice(NOTE)
    footage = Path(output) / "synthetic"
    with locked(Path(output)):
        if not (footage / "instruments").exists():
            with atomic(footage) as partial:
                render_footage(partial)
    return run(footage / "videos", output, recipe, benchmark="folder", data=footage / "instruments", note=NOTE)
