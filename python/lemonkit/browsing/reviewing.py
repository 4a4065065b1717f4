"""Lets a person review a data set, and makes its frames follow the verdicts."""

import getpass
import os
from pathlib import Path

from lemonkit._io.files import AnyPath
from lemonkit.browsing.server import serve_review
from lemonkit.curation import curate_videos
from lemonkit.dataset import Dataset, migrate_dataset, open_as_stored, stored_settings
from lemonkit.recipes import load_curation_recipe


def review(
    dataset: AnyPath, *, port: int = 0, browser: bool = True, device: str = "auto", reviewer: str | None = None
) -> Dataset:
    """Open a web page on which you keep, reject or mask frames, and apply those verdicts when you finish.

    The call returns the updated data set once you finish on the page, or press Ctrl-C.

    Args:
        dataset: The folder of the data set.
        port: The page's port on 127.0.0.1. With 0, a free port is chosen.
        browser: Whether to open the page in a web browser.
        device: Where the models run when the verdicts are applied.
        reviewer: The name of the person who audits, by default the login name. Only the private folder stores it.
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
    """Apply the stored verdicts of a review to a data set, by curating it again with its stored settings.

    If the data set uses a filter that no package registers, first pass an instance of it to `load_recipe` in this
    process. If a filter is unavailable, this raises `LemonError` and changes nothing.

    Args:
        dataset: The folder of the data set.
        device: Where the models run.
    """
    path = Path(dataset)
    recipe = load_curation_recipe(settings=stored_settings(path), device=device)
    return curate_videos([], path, recipe.curation(), recipe.device, recipe.execution)
