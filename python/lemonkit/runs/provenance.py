"""Tells what a run was trained on, and takes frames out of it. Evaluation and the withdrawal of a case need both."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from lemonkit._io.files import atomic, discard, read_json
from lemonkit._io.progress import notice
from lemonkit.dataset import Dataset, open_as_stored, recorded_runs
from lemonkit.errors import LemonError
from lemonkit.plugins.backbone_components import CONFIG_FILE
from lemonkit.runs import layout

_THUMBNAIL = re.compile(rb'<img src="data:[^>]*>')


def training_of(backbone: Path) -> Path | None:
    """Return the folder of the training that gave a run's `backbone` or `last` folder, or None for any other path."""
    backbone = backbone.resolve()
    manifest = backbone.parent / layout.MANIFEST_FILE
    if backbone.name not in layout.EXPORT_FOLDERS or not manifest.is_file():
        return None
    return backbone.parent / layout.TRAININGS_FOLDER / str(read_json(manifest).get("training"))


def exported_backbones(run: Path) -> list[Path]:
    """Return the `backbone` and `last` folders of every training in a run's folder, sorted."""
    folders: list[Path] = []
    for name in layout.EXPORT_FOLDERS:
        folders.extend(config.parent for config in run.glob(f"{layout.TRAININGS_FOLDER}/*/{name}/{CONFIG_FILE}"))
    return sorted(folders)


def pretraining_set(backbone: Path) -> Dataset | None:
    """Return the data set of a run's backbone folder, if it is still where it was and is unchanged."""
    training = training_of(backbone)
    if training is None:
        return None
    run = training.parents[1]
    path_file = training / layout.DATASET_PATH_FILE
    try:
        relative_path = read_json(path_file) if path_file.exists() else layout.DATASET_FOLDER
        dataset = open_as_stored(run / relative_path)
        is_unchanged = dataset.fingerprint == read_json(run / layout.MANIFEST_FILE).get("dataset")
    except LemonError:
        return None
    return dataset if is_unchanged else None


def validation_images_of(backbone: Path) -> set[str]:
    """Return the content keys of the validation images on which a backbone folder was chosen."""
    path = backbone / layout.VALIDATION_IMAGES_FILE
    if not path.is_file():
        return set()
    return set(read_json(path))


def inherited_validations_of(folder: Path) -> list[list[str]]:
    """Return the keys of the images of each validation that chose a backbone's starting weights, teachers or theirs."""
    path = folder / layout.INHERITED_VALIDATIONS_FILE
    if not path.is_file():
        return []
    validations: list[list[str]] = read_json(path)
    return validations


def validations_behind(backbone: Path) -> list[list[str]]:
    """Return the validations that whatever learns from a backbone inherits: its own, and those it has inherited."""
    own = sorted(validation_images_of(backbone))
    return ([own] if own else []) + inherited_validations_of(backbone)


def trainings_on(run: Path, videos: Collection[str], fingerprint: str) -> dict[Path, bool | None]:
    """Tell, for each training in a run's folder, whether it saw one of the videos. None means that it is unknown.

    `fingerprint` is that of a data set which holds the videos. It decides for trainings that did not list theirs.
    """
    saw_videos: dict[Path, bool | None] = {}
    for path in run.glob(f"{layout.TRAININGS_FOLDER}/*/{layout.MANIFEST_FILE}"):
        manifest = read_json(path)
        if "videos" in manifest:
            saw_videos[path.parent] = not set(manifest["videos"]).isdisjoint(videos)
        elif manifest["dataset"] == fingerprint:
            saw_videos[path.parent] = True
        else:
            saw_videos[path.parent] = None
    return saw_videos


def continuations_of(trainings: Iterable[Path]) -> set[Path]:
    """Return the runs that started from these trainings' weights or had them as a teacher, and so on in turn."""
    runs: set[Path] = set()
    to_follow = list(trainings)
    while to_follow:
        for run in recorded_runs(to_follow.pop()):
            if run.exists() and run not in runs:
                runs.add(run)
                to_follow.extend(run.glob(f"{layout.TRAININGS_FOLDER}/*"))
    return runs


def runs_of(dataset: Path) -> set[Path]:
    """Return the folders in which a data set's runs may be: those that it has noted, and its parent."""
    return {*recorded_runs(dataset), dataset.resolve().parent}


def remove_outdated_images(dataset: Path, videos: Collection[str]) -> None:
    """Take the frames out of the reports, contact sheets and caches of runs that saw these videos before a change."""
    for run in runs_of(dataset):
        try:
            saw_videos = trainings_on(run, videos, "")
            trainings = [training for training, saw in saw_videos.items() if saw is not False]
            for training in trainings:
                (training / layout.CONTACT_SHEET_FILE).unlink(missing_ok=True)
            if trainings:
                delete_output_cache(run)
            if trainings and (run / layout.REPORT_FILE).exists():
                remove_thumbnails(run / layout.REPORT_FILE)
        except (OSError, LemonError) as error:
            notice(f"{run}: its report or contact sheets may show frames that are now masked ({error}).")


def remove_thumbnails(report: Path) -> None:
    """Take the frames out of a run's report, and leave its figures."""
    page = report.read_bytes()
    if b"<title>lemonkit report</title>" in page:
        with atomic(report) as partial:
            partial.write_bytes(_THUMBNAIL.sub(b"", page))


def delete_output_cache(run: Path) -> None:
    """Delete what a run's teachers have made of its frames."""
    if (run / layout.OUTPUT_CACHE_FOLDER).exists():
        discard(run / layout.OUTPUT_CACHE_FOLDER)


def delete_images_and_features(run: Path) -> None:
    """Delete all in a run that shows frames or holds their features. Running the command again makes it anew."""
    delete_output_cache(run)
    features = run.glob(f"{layout.EVALUATION_FOLDER}/*.npy")
    contact_sheets = run.glob(f"{layout.TRAININGS_FOLDER}/*/{layout.CONTACT_SHEET_FILE}")
    for path in [run / layout.REPORT_FILE, *features, *contact_sheets]:
        if path.exists():
            discard(path)
