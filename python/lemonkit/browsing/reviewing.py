"""Lets a person review a data set, and makes its frames follow the verdicts."""

import getpass
import os
from pathlib import Path

from lemonkit._io.files import AnyPath
from lemonkit.browsing.server import serve_review
from lemonkit.curation import curate_videos
from lemonkit.dataset import Dataset, migrate_dataset, open_as_stored, stored_settings
from lemonkit.recipes import load_recipe


def review(
    dataset: AnyPath, *, port: int = 0, browser: bool = True, device: str = "auto", reviewer: str | None = None
) -> Dataset:
    """Serve the review page until it is finished or interrupted, then apply the verdicts.

    An audit is recorded under an id of the `reviewer`, who is by default the user that is logged in.
    """
    path = Path(dataset)
    migrate_dataset(path)
    serve_review(open_as_stored(path), port, open_browser=browser, reviewer=reviewer or _user_name())
    reviewed = open_as_stored(path)
    if reviewed.is_current:
        return reviewed
    return apply_verdicts(path, device=device)


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()}"


def apply_verdicts(dataset: AnyPath, *, device: str = "auto") -> Dataset:
    """Curate a data set again with its stored settings, so that its frames follow the verdicts.

    A filter that no package registers must have been given to `load_recipe` in this process. If one is not known, this
    raises LemonError and changes nothing.
    """
    path = Path(dataset)
    recipe = load_recipe(settings=stored_settings(path), device=device)
    return curate_videos([], path, recipe.curation(), recipe.device, recipe.execution)
