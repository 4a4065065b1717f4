"""What a run was trained on, for the withdrawal of a case."""

from collections.abc import Collection
from pathlib import Path

from lemonkit.files import discard, read_json
from lemonkit.training.run import MANIFEST


def trainings_on(run: Path, videos: Collection[str], fingerprint: str) -> list[bool | None]:
    """For each training in a run's folder: whether it saw one of the videos, or None if that cannot be told.

    `fingerprint` is that of a data set which holds them.
    """
    answers: list[bool | None] = []
    for manifest in map(read_json, sorted(run.glob(f"training/*/{MANIFEST}"))):
        if "videos" in manifest:
            answers.append(not set(manifest["videos"]).isdisjoint(videos))
        else:
            answers.append(manifest["dataset"] == fingerprint or None)
    return answers


def forget_pictures(run: Path) -> None:
    """Delete all that shows frames or holds their features. Running the command again makes it anew."""
    for path in [run / "report.html", *run.glob("evaluation/*.npy"), *run.glob("training/*/views.jpg")]:
        if path.exists():
            discard(path)
