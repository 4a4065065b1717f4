"""Checks that a backbone has not seen its test data.

Test data is refused if it has a file or a patient of the validation data that chose the backbone's checkpoint, or that
of a backbone from which it learnt. Test images that are near-duplicates of pretraining frames are counted.
"""

import os
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from sklearn.preprocessing import normalize

from lemonkit._io.files import read_json, write_json
from lemonkit._io.folders import make_private_folder, private_folder
from lemonkit._io.hashing import content_key, key_of
from lemonkit._io.images import IMAGE_SUFFIXES
from lemonkit.dataset import Dataset
from lemonkit.errors import LemonError
from lemonkit.evaluation.cache import cached_array, near_duplicates_file
from lemonkit.evaluation.config import Evaluation
from lemonkit.evaluation.features import FeatureExtractor
from lemonkit.evaluation.head_training import tested_rows
from lemonkit.evaluation.images import BenchmarkImages, file_identity
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.evaluation import Features, LabelledImages, Rows
from lemonkit.runs import inherited_validations_of, validation_images_of, validations_behind
from lemonkit.training import Validation

# Below curation's threshold, since a benchmark's copy of a frame is cropped and compressed in another way.
NEAR_DUPLICATE_SIMILARITY = 0.9
NEAR_DUPLICATE_SIMILARITY_BY_EMBEDDER = {"dinov2-fast": 0.86}  # from benchmarks/thresholds.py
SIMILARITY_BLOCK_SIZE = 4096
_REMEDY_FOR_A_PARENT = (
    "it chose a teacher or the starting weights. "
    "Test on other patients, or train again from the last/ folder of the run that it validated"
)


def refuse_overlap(image_keys: Collection[str], cases: Collection[str], test_data: LabelledImages, remedy: str) -> None:
    """Refuse test data that has one of the validation data's images, by their content keys, or one of its cases."""
    rows = tested_rows(test_data)
    problem = "is in the validation data that chooses the backbone, so it cannot also test it"
    if image_keys:
        validation_keys = set(image_keys)
        paths = [test_data.paths[row] for row in rows]
        for path, key in zip(paths, content_keys(paths), strict=True):
            if key in validation_keys:
                raise LemonError(f"{path}: {problem}; {remedy}")
    common_cases = case_names(test_data, rows).intersection(cases)
    if common_cases:
        other_remedy = "If those are two patients, add --set run.case_names_recur=true"
        raise LemonError(f"the case {min(common_cases)!r} {problem}; {remedy}. {other_remedy}")


def refuse_overlap_with_backbone(backbone_folder: Path, test_data: LabelledImages, case_names_recur: bool) -> None:
    """Refuse test data that helped to choose a run's backbone. With `case_names_recur`, only files are compared."""
    # These come first, since last/ inherits them too, and is no remedy for them.
    inherited = inherited_validations_of(backbone_folder)
    _refuse_validations(inherited, backbone_folder, test_data, case_names_recur, _REMEDY_FOR_A_PARENT)
    own = [validation_images_of(backbone_folder)]
    remedy = "test on other patients, or score the run's last/ folder"
    _refuse_validations(own, backbone_folder, test_data, case_names_recur, remedy)


def refuse_overlap_with_parent(parent_folder: Path, test_data: LabelledImages, case_names_recur: bool) -> None:
    """Refuse, before a training, the test data that its backbone would inherit from starting weights or a teacher."""
    validations = validations_behind(parent_folder)
    _refuse_validations(validations, parent_folder, test_data, case_names_recur, _REMEDY_FOR_A_PARENT)


def _refuse_validations(
    validations: Sequence[Collection[str]],
    backbone_folder: Path,
    test_data: LabelledImages,
    case_names_recur: bool,
    remedy: str,
) -> None:
    for image_keys in validations:
        cases = [] if case_names_recur else _recorded_cases(backbone_folder, image_keys)
        refuse_overlap(image_keys, cases, test_data, remedy)


def record_validation_cases(run_folder: Path, validation: Validation) -> None:
    """Keep the names of the validation data's cases in the run's private folder, for later tests of its backbone."""
    _record_cases(run_folder, validation.images, validation.cases)


def inherit_validation_cases(run_folder: Path, parent_folder: Path) -> None:
    """Copy to a run's private folder the names of the cases that chose its starting weights or a teacher."""
    for image_keys in validations_behind(parent_folder):
        cases = _recorded_cases(parent_folder, image_keys)
        if cases:
            _record_cases(run_folder, image_keys, cases)


def _record_cases(run_folder: Path, image_keys: Collection[str], cases: Collection[str]) -> None:
    make_private_folder(run_folder)
    write_json(_validation_cases_file(run_folder, image_keys), list(cases))


def _recorded_cases(backbone_folder: Path, image_keys: Collection[str]) -> list[str]:
    """Return the names of a validation's cases, if the private folder of the backbone's run is there to be read."""
    cases_file = _validation_cases_file(backbone_folder.resolve().parent, image_keys)
    return list(read_json(cases_file)) if os.access(cases_file, os.R_OK) else []


def case_names(data: LabelledImages, rows: Rows) -> set[str]:
    """Return the names of these rows' cases. An image with no known case goes by its path, and has none."""
    if not data.group_names:
        return set()
    names = {data.group_names[group] for group in np.unique(data.groups[rows])}
    return {name for name in names if Path(name).suffix.lower() not in IMAGE_SUFFIXES}


def content_keys(paths: Sequence[Path]) -> list[str]:
    """Return a hash of each file's content."""
    files = list(set(paths))
    with ThreadPoolExecutor() as pool:
        keys = dict(zip(files, pool.map(_hash_file, map(file_identity, files)), strict=True))
    return [keys[path] for path in paths]


@lru_cache(maxsize=1024)
def _hash_file(identity: tuple[str, int, int]) -> str:
    """Hash a file. Each cell of an ablation is checked, and must not read a benchmark's videos again."""
    path, _size, _modified = identity
    return content_key(Path(path))


def _validation_cases_file(run_folder: Path, image_keys: Collection[str]) -> Path:
    return private_folder(run_folder) / f"validation-cases-{key_of(sorted(image_keys))}.json"


def count_near_duplicates(
    data: LabelledImages, dataset: Dataset, embedder: Backbone, evaluation: Evaluation, cache_folder: Path
) -> int:
    """Count the test images that are near-duplicates of a data set's kept frames, by that data set's embedder.

    Whole videos are compared by their content.
    """
    rows = tested_rows(data)
    times = None if data.times is None else data.times[rows]
    test_images = BenchmarkImages([data.paths[row] for row in rows], times, evaluation.readers, crop_borders=True)

    def count() -> int:
        if data.whole_videos:
            pretraining_videos = set(dataset.videos_with_kept_frames())
            return sum(key in pretraining_videos for key in content_keys(test_images.paths))
        extractor = FeatureExtractor.of_backbone("near-duplicates", embedder, evaluation, cache_folder, seed=0)
        similarities = _max_similarities(extractor.features(test_images), dataset, evaluation.device)
        threshold = NEAR_DUPLICATE_SIMILARITY_BY_EMBEDDER.get(embedder.name, NEAR_DUPLICATE_SIMILARITY)
        return int((similarities >= threshold).sum())

    file = near_duplicates_file(cache_folder, dataset.fingerprint, test_images, evaluation.bf16)
    return int(cached_array(file, count))


def _max_similarities(features: Features, dataset: Dataset, device: str) -> torch.Tensor:
    """Return the cosine similarity of each feature vector to its nearest kept frame of a data set."""
    queries = torch.from_numpy(normalize(features)).to(device)
    is_kept = dataset.column("kept").to_numpy()
    similarities = torch.zeros(len(queries), device=device)
    for video in np.unique(dataset.video_numbers[is_kept]):
        embeddings = dataset.video_embeddings(video)[is_kept[dataset.rows_of(video)]]
        for frames in torch.from_numpy(embeddings).to(queries).split(SIMILARITY_BLOCK_SIZE):
            block_maxima = [(block @ frames.T).amax(1) for block in queries.split(SIMILARITY_BLOCK_SIZE)]
            similarities = similarities.maximum(torch.cat(block_maxima))
    return similarities
