"""What a run was trained on, for evaluation and for the withdrawal of a case."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from lemonkit.dataset import Dataset, open_as_stored
from lemonkit.errors import LemonError
from lemonkit.files import discard, read_json
from lemonkit.training.run import DATASET, EXPORTS, MANIFEST


def pretraining_set(backbone: Path) -> Dataset | None:
    """The data set of a run's backbone folder, if it is still where it was, and unchanged."""
    run = backbone.resolve().parent
    if backbone.resolve().name not in EXPORTS or not (run / MANIFEST).is_file():
        return None
    manifest = read_json(run / MANIFEST)
    noted = run / "training" / str(manifest.get("training")) / DATASET
    with suppress(LemonError):
        dataset = open_as_stored(run / (read_json(noted) if noted.exists() else "dataset"))
        if dataset.fingerprint == manifest.get("dataset"):
            return dataset
    return None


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
