"""Draws the trained backbone's best and worst predictions.

A benchmark's images are not de-identified, and the report is made to be shown. So they are curated first, with the
data set's filters, and the report has them as that would store them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lemonkit._io.images import RGBImage
from lemonkit._io.pages import image_url
from lemonkit._io.progress import silenced
from lemonkit.dataset import Dataset
from lemonkit.errors import LemonError
from lemonkit.evaluation import Evaluation, load_encoder, load_head, logits_to_mask
from lemonkit.evaluation.cache import BackboneCache, ScoreCache
from lemonkit.evaluation.config import TaskSetup
from lemonkit.evaluation.examples import Example
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.evaluation import LabelledImages, Segmentation
from lemonkit.plugins.media import open_media
from lemonkit.plugins.networks import IGNORE
from lemonkit.report.frame_figures import scaled_to_width, whole_frame, with_outline
from lemonkit.runs import EVALUATION_FOLDER

SHOWN_AT_EACH_END = 4
FIGURE_WIDTH = 240
LABELLED_COLOUR = (90, 255, 120)
PREDICTED_COLOUR = (90, 170, 255)

Curator = Callable[[Path, Path], Dataset]  # curates a folder of images into a new data set


@dataclass(frozen=True)
class PredictionFigure:
    """A test image as a URL, with its prediction."""

    image: str
    example: Example


def prediction_figures(
    backbone: Backbone, data: LabelledImages, setup: TaskSetup, evaluation: Evaluation, run: Path, curate: Curator
) -> list[PredictionFigure]:
    """Return figures of the best and the worst predictions that a backbone's evaluation in a run has recorded."""
    backbone_cache = BackboneCache.of(backbone, evaluation.seed, evaluation.bf16, run / EVALUATION_FOLDER)
    cache = ScoreCache(backbone_cache, data, evaluation)
    examples = [] if data.whole_videos else cache.examples(setup)
    originals = [_read_image(data, example.row, evaluation) for example in examples]
    shown = _deidentified(originals, curate)

    chosen: list[int] = []
    for is_best in True, False:
        chosen += [index for index in shown if examples[index].is_best == is_best][:SHOWN_AT_EACH_END]
    images = [scaled_to_width(shown[index], FIGURE_WIDTH) for index in chosen]
    if chosen and isinstance(setup.task, Segmentation):
        head = load_head(cache.head_folder(setup))
        if head.finetuned_backbone:
            backbone = Backbone.named(str(head.finetuned_backbone))
        encoder = load_encoder(backbone, evaluation.device, evaluation.seed)
        all_logits = head.logits(encoder, [originals[index] for index in chosen])
        for place, (index, logits) in enumerate(zip(chosen, all_logits, strict=True)):
            image = _with_classes(images[place], setup.task.mask(examples[index].row), LABELLED_COLOUR)
            images[place] = _with_classes(image, logits_to_mask(logits, image.shape[:2]), PREDICTED_COLOUR)
    return [
        PredictionFigure(image_url(image, image.shape[1], image.shape[0]), examples[index])
        for index, image in zip(chosen, images, strict=True)
    ]


def _read_image(data: LabelledImages, row: int, evaluation: Evaluation) -> RGBImage:
    media = open_media(data.paths[row], evaluation.readers)
    if data.times is None or np.isnan(data.times[row]):
        return media.first_frame
    [frame] = media.frames_at([float(data.times[row])])
    return frame.pixels


def _deidentified(images: Sequence[RGBImage], curate: Curator) -> dict[int, RGBImage]:
    """Return, by index, those of the images that curation keeps, as it stores them."""
    with TemporaryDirectory() as scratch, silenced():
        folder = Path(scratch, "images")
        folder.mkdir()
        for index, image in enumerate(images):
            Image.fromarray(image).save(folder / f"{index}.png", compress_level=1)
        try:
            dataset = curate(folder, Path(scratch, "dataset"))
        except LemonError:  # there is no image, or none that the filters keep
            return {}

        stored = {}
        is_kept = dataset.column("kept").to_numpy()
        for source in dataset.sources.select(["path", "video"]).to_pylist():
            video = dataset.find_video(source["video"] or "")
            for row in range(0) if video is None else dataset.rows_of(video):
                if is_kept[row]:
                    stored[int(Path(source["path"]).stem)] = whole_frame(dataset, row)
    return dict(sorted(stored.items()))


def _with_classes(image: RGBImage, mask: NDArray[np.uint8], colour: Sequence[int]) -> RGBImage:
    for class_id in set(np.unique(mask).tolist()) - {0, IGNORE}:
        image = with_outline(image, mask == class_id, colour)
    return image
