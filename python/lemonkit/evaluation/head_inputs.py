"""Feeds a head: its features or feature maps with their labels by row, as training batches and for prediction."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from lemonkit._io.progress import notice, progress_bar
from lemonkit.evaluation.config import Evaluation, TaskSetup
from lemonkit.evaluation.features import FeatureExtractor, FeatureMaps
from lemonkit.evaluation.images import BenchmarkImages
from lemonkit.plugins.evaluation import Features, LabelledImages, Rows, Segmentation, Task, fits_maps
from lemonkit.plugins.metrics import ClassPredictions, FloatArray, MaskPredictions
from lemonkit.plugins.networks import IGNORE, Fitted, Network

MASK_BATCH_SIZE = 16
POOLING_BATCH_SIZE = 128


class ClassificationInputs:
    """The features and the labels of a classification task, by row. A training batch is one whole video."""

    def __init__(self, task: Task, groups: Rows, features: Features, device: str) -> None:
        self.task = task
        self.groups = groups
        self.features = features
        self.device = device
        self.widths = [features.shape[1]]

    def steps_per_epoch(self, rows: Rows, batch_size: int) -> int:
        """Count the videos."""
        return len(np.unique(self.groups[rows]))

    def batches(self, rows: Rows, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[Any, Tensor]]:
        """Yield each video's features and labels, with the videos in random order."""
        for video in rng.permutation(np.unique(self.groups[rows])):
            video_rows = rows[self.groups[rows] == video]
            features = torch.from_numpy(self.features[video_rows])
            labels = torch.from_numpy(self.task.truth[video_rows])
            yield features.to(self.device), labels.to(self.device)

    def predict(self, network: Network, rows: Rows, low_resolution: bool = False) -> ClassPredictions:
        """Run a network on some rows. A sequence network sees each video apart."""
        predict = Fitted(network)
        if network.shape.reads != "sequence":
            return class_predictions(self.task, self.groups, rows, predict(self.features[rows]))
        scores = np.zeros((len(rows), len(self.task.classes)))
        for video in np.unique(self.groups[rows]):
            in_video = self.groups[rows] == video
            scores[in_video] = predict(self.features[rows[in_video]])
        return class_predictions(self.task, self.groups, rows, scores)


class MapInputs:
    """The feature maps of a task's images, by row."""

    def __init__(self, groups: Rows, maps: FeatureMaps, device: str) -> None:
        self.groups = groups
        self.device = device
        self.widths = maps.widths
        self._maps = maps

    def steps_per_epoch(self, rows: Rows, batch_size: int) -> int:
        """Count the batches."""
        return math.ceil(len(rows) / batch_size)

    def load_maps(self, rows: Rows) -> list[Tensor]:
        """Return some rows' feature maps on the device, in single precision."""
        half_maps = [torch.from_numpy(maps).to(self.device) for maps in self._maps.read(rows)]
        return [maps.to(torch.float32, memory_format=torch.channels_last) for maps in half_maps]

    def _split(self, rows: Rows, batch_size: int) -> list[Rows]:
        return np.array_split(rows, self.steps_per_epoch(rows, batch_size))


class PoolingInputs(MapInputs):
    """The feature maps and the labels of a classification task, by row."""

    def __init__(self, task: Task, groups: Rows, maps: FeatureMaps, device: str) -> None:
        super().__init__(groups, maps, device)
        self.task = task

    def batches(self, rows: Rows, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[Any, Tensor]]:
        """Yield shuffled batches of maps and labels."""
        for batch_rows in self._split(rng.permutation(rows), batch_size):
            yield self.load_maps(batch_rows), torch.from_numpy(self.task.truth[batch_rows]).to(self.device)

    def predict(self, network: Network, rows: Rows, low_resolution: bool = False) -> ClassPredictions:
        """Run a network on some rows. Progress is shown if the backbone must run too."""
        predict = Fitted(network)
        scores = []
        with nullcontext() if self._maps.is_cached else progress_bar("Predicting", len(rows)) as bar:
            for batch_rows in self._split(rows, POOLING_BATCH_SIZE):
                scores.append(predict(self.load_maps(batch_rows)))
                if bar:
                    bar.advance(len(batch_rows))
        return class_predictions(self.task, self.groups, rows, np.concatenate(scores))


class SegmentationInputs(MapInputs):
    """The feature maps and the masks of a segmentation task, by row.

    Masks are learnt and validated at half of the backbone's input size, and tested at their full size.
    """

    def __init__(self, task: Segmentation, groups: Rows, maps: FeatureMaps, size: int, device: str) -> None:
        super().__init__(groups, maps, device)
        self.task = task
        self._mask_size = size // 2

    def batches(self, rows: Rows, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[Any, Tensor]]:
        """Yield shuffled batches of maps and masks. Flipping is the only augmentation that cached maps allow."""
        for batch_rows in self._split(rng.permutation(rows), batch_size):
            flipped_axes = [axis for axis in (-1, -2) if rng.random() < 0.5]
            maps = [maps_at_depth.flip(flipped_axes) for maps_at_depth in self.load_maps(batch_rows)]
            masks = torch.from_numpy(self._small_masks[batch_rows]).to(self.device)
            yield maps, masks.flip(flipped_axes)

    @torch.no_grad()
    def predict(self, network: Network, rows: Rows, low_resolution: bool = False) -> MaskPredictions:
        """Run a network on some rows, and count pixels against the full masks or, which is faster, the small ones."""
        network.eval()
        counts = []
        for batch_rows in self._split(rows, MASK_BATCH_SIZE):
            for row, logits in zip(batch_rows, network(self.load_maps(batch_rows)), strict=True):
                mask = self._small_masks[row] if low_resolution else self.task.mask(row)
                counts.append(count_pixels(logits, mask))
        true_positives, labelled, predicted = np.array(counts, np.float64).swapaxes(0, 1)
        first_class = 1 if self.task.background else 0
        num_groups = self.groups.max() + 1
        return MaskPredictions(self.groups[rows], num_groups, true_positives, labelled, predicted, first_class)

    @cached_property
    def _small_masks(self) -> NDArray[np.uint8]:
        def read_small(row: int) -> NDArray[np.uint8]:
            return resize_mask(self.task.mask(row), self._mask_size)

        with ThreadPoolExecutor() as pool:
            return np.stack(list(pool.map(read_small, range(len(self.task.masks)))))


HeadInputs = ClassificationInputs | PoolingInputs | SegmentationInputs


def extract_head_inputs(
    extractor: FeatureExtractor,
    data: LabelledImages,
    setup: TaskSetup,
    evaluation: Evaluation,
    others: Sequence[TaskSetup] = (),
) -> HeadInputs:
    """Extract the features that a head reads. The same pass of the backbone caches the maps that `others` read."""
    task = setup.task
    device = evaluation.device
    images = BenchmarkImages(data.paths, data.times, evaluation.readers)
    cached_depths = _depths_to_cache(extractor, images, [setup, *others], evaluation.options.map_cache_gib)

    if isinstance(task, Task) and "map" not in setup.reads:
        if data.whole_videos:
            features = extractor.video_features(data.paths, data.whole_videos, evaluation.readers)
        else:
            features = extractor.features(images, also_cache=cached_depths)
        return ClassificationInputs(task, data.groups, features, device)

    depths = extractor.depths(setup.head.name, setup.reads)
    if cached_depths.issuperset(depths):
        maps = extractor.feature_maps(images, depths, also_cache=cached_depths)
    else:
        size = f"{extractor.map_gib(images, depths):.1f} GiB"
        notice(f"The feature maps ({size}) exceed evaluate.map_cache_gib, so they are computed whenever they are read.")
        maps = extractor.uncached_maps(images, depths)
    return map_inputs(task, data.groups, maps, extractor.encoder.size, device)


def map_inputs(task: Task | Segmentation, groups: Rows, maps: FeatureMaps, size: int, device: str) -> HeadInputs:
    """Join feature maps to a task's labels or masks. `size` is the backbone's input size."""
    if isinstance(task, Task):
        return PoolingInputs(task, groups, maps, device)
    return SegmentationInputs(task, groups, maps, size, device)


def _depths_to_cache(
    extractor: FeatureExtractor, images: BenchmarkImages, setups: Sequence[TaskSetup], max_gib: float
) -> set[int]:
    """Return the depths of the maps that some heads read in every epoch, or that fit in `max_gib`."""
    cached_depths = set()
    for setup in setups:
        if "map" not in setup.reads:
            continue
        depths = extractor.depths(setup.head.name, setup.reads)
        if not fits_maps(setup.head, setup.task) or extractor.map_gib(images, depths) <= max_gib:
            cached_depths.update(depths)
    return cached_depths


def resize_mask(mask: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
    """Resize a mask of classes to a square."""
    return np.asarray(cv2.resize(mask, (size, size), interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)


def logits_to_mask(logits: Tensor, size: Sequence[int]) -> NDArray[np.uint8]:
    """Return the class of each pixel at some height and width. The logits are upsampled, and not the classes."""
    upsampled = functional.interpolate(logits[None], tuple(size), mode="bilinear")[0]
    return upsampled.max(0).indices.to(torch.uint8).cpu().numpy()


def count_pixels(logits: Tensor, mask: NDArray[np.uint8]) -> list[NDArray[np.intp]]:
    """Count each class's true positive, labelled and predicted pixels in one image."""
    is_counted = mask != IGNORE
    labelled = mask[is_counted]
    predicted = logits_to_mask(logits, mask.shape)[is_counted]
    true_positives = labelled[labelled == predicted]
    return [np.bincount(pixels, minlength=len(logits)) for pixels in (true_positives, labelled, predicted)]


def class_predictions(task: Task, groups: Rows, rows: Rows, scores: FloatArray) -> ClassPredictions:
    """Join some rows' scores to their labels and groups."""
    return ClassPredictions(groups[rows], groups.max() + 1, task.truth[rows], scores, task.multilabel, task.fps)
