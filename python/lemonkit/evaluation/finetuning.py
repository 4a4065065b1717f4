"""Fine-tunes a backbone together with a head, on the trainer that pretraining uses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import lemon_core as lc
from lemonkit._io.files import atomic
from lemonkit._io.hashing import write_checksums
from lemonkit._io.images import RGBImage, encode_jpeg
from lemonkit._io.progress import progress_bar
from lemonkit._io.weights import load_strictly, read_weights, save_weights
from lemonkit.dataset import FrameImages
from lemonkit.dataset.shards import JpegFile
from lemonkit.errors import LemonError
from lemonkit.evaluation.bootstrap import validation_score
from lemonkit.evaluation.cache import is_folder_cached, is_run_cached, seal_run
from lemonkit.evaluation.config import Evaluation, TaskSetup
from lemonkit.evaluation.features import FeatureExtractor, load_encoder
from lemonkit.evaluation.head_inputs import (
    ClassificationInputs,
    HeadInputs,
    extract_head_inputs,
    map_inputs,
    resize_mask,
)
from lemonkit.evaluation.head_training import Fold, TrainedHead, train_head
from lemonkit.evaluation.images import BenchmarkImages, StoredImages, chunks_of
from lemonkit.evaluation.saved_heads import WEIGHTS_FILE
from lemonkit.plugins.backbones import Backbone, Encoder
from lemonkit.plugins.evaluation import Head, LabelledImages, Rows, Segmentation, Task, fits_maps, shape_for
from lemonkit.plugins.networks import Network
from lemonkit.plugins.training import Learner
from lemonkit.runs import Run
from lemonkit.training import (
    Batch,
    BatchLoader,
    TrainingJob,
    Validation,
    ValidationCallbacks,
    ValidationContext,
    run_training,
)

JPEG_QUALITY = 95
MIN_CROP_SIDE = 0.85  # most of the image stays, since a tool that is cropped away would make its label wrong
COLOUR_JITTER = 0.2


def finetune(
    backbone: Backbone,
    extractor: FeatureExtractor,
    data: LabelledImages,
    setup: TaskSetup,
    fold: Fold,
    evaluation: Evaluation,
) -> TrainedHead:
    """Fine-tune a backbone on one fold, and predict its test rows. `extractor` is that of the starting weights.

    A head that cannot be trained with the backbone, such as k-NN or the TCN, is trained afterwards on a backbone that
    was fine-tuned with a linear head, as in TeCNO (Czempiel et al. 2020).
    """
    fold = fold.with_validation(data.groups)
    if data.whole_videos:
        raise LemonError("a benchmark of whole videos cannot be fine-tuned on; leave out --finetune")
    if not len(fold.validation):
        raise LemonError("fine-tuning needs two training cases, so that one can choose the checkpoint")
    extractor.depths(setup.head.name, setup.reads)  # refuses a backbone without the feature maps before any work

    is_end_to_end = _trains_end_to_end(setup)
    tuned_setup = setup
    if not is_end_to_end:
        tuned_setup = replace(setup, head=Head.create("linear"), reads="features")
    run = extractor.cache.finetuning_run(data, tuned_setup, fold.train, fold.validation, evaluation)
    if not is_run_cached(run):
        _train(run, backbone, extractor, data, tuned_setup, fold, evaluation)
        seal_run(run)

    device = evaluation.device
    tuned_backbone = Backbone.named(str(run.backbone))
    cache_folder = extractor.cache.folder
    tuned_extractor = FeatureExtractor.of_backbone(extractor.label, tuned_backbone, evaluation, cache_folder, seed=0)
    inputs = extract_head_inputs(tuned_extractor, data, setup, evaluation)
    chosen = {"step": run.choice.chosen.step, "validation": run.choice.chosen.validation}
    if not is_end_to_end:
        trained = train_head(setup, inputs, fold, evaluation.seed)
        return replace(trained, chosen=chosen | trained.chosen, finetuned_backbone=run.backbone)

    network = _build_model(backbone, setup, evaluation.seed).network.to(device)
    weights_file = run.backbone / WEIGHTS_FILE
    load_strictly(network, read_weights(weights_file), weights_file)
    return TrainedHead(inputs.predict(network, fold.test), network, chosen, run.backbone)


def _trains_end_to_end(setup: TaskSetup) -> bool:
    """Return whether a head is a network that can learn from shuffled batches of images."""
    if setup.reads == "sequence" or fits_maps(setup.head, setup.task):
        return False
    return setup.head.network(shape_for(setup.task, setup.reads, widths=[1, 1, 1, 1])) is not None


def _train(
    run: Run,
    backbone: Backbone,
    extractor: FeatureExtractor,
    data: LabelledImages,
    setup: TaskSetup,
    fold: Fold,
    evaluation: Evaluation,
) -> None:
    """Train a backbone with a head, or go on from the last checkpoint."""
    options = evaluation.tuning
    images = _store_resized_images(BenchmarkImages(data.paths, data.times, evaluation.readers), extractor)
    score = partial(_validate, setup, data.groups, images, fold.validation, evaluation.bf16)
    validation = Validation(name="benchmark's", identity=None, images=(), score=score)
    job = TrainingJob(
        build_encoder=partial(_build_model, backbone, setup, evaluation.seed),
        build_learner=SupervisedLearner,
        loader=FinetuningLoader(options.batch_size, evaluation.seed, images, setup.task, fold.train),
        steps=options.total_steps(len(fold.train)),
        options=options,
        seed=evaluation.seed,
        callbacks=ValidationCallbacks(effective_rank=None, validation=validation),
    )
    run_training(job, run, evaluation.device, prepare=partial(run.record_teachers, [], backbone.folder))


class BackboneWithHead(Encoder):
    """A backbone and a head as one encoder, so that the trainer checkpoints, validates and exports them together."""

    def __init__(self, body: Encoder, setup: TaskSetup) -> None:
        super().__init__(body.size, body.dimensions, mean=[0, 0, 0], std=[1, 1, 1])
        self.body = body
        self.head_depths = body.depths(setup.reads)
        with torch.no_grad():
            _, maps = body.eval().outputs(torch.zeros(1, 3, body.size, body.size), sorted(set(self.head_depths)))
        widths = [maps[depth].shape[1] for depth in self.head_depths]
        if not widths:
            widths = [body.dimensions]
        network = setup.head.network(shape_for(setup.task, setup.reads, widths))
        assert network is not None
        self.network: Network = network

    def features(self, normalised: Tensor) -> Tensor:
        """Return the backbone's features."""
        return self.body.features(normalised)

    def layers(self) -> list[list[nn.Parameter]]:
        """Return the backbone's layers. The head's parameters are left out, so they get the head's learning rate."""
        return self.body.layers()

    def blocks(self) -> list[nn.Module]:
        """Return the backbone's blocks."""
        return self.body.blocks()

    def export(self, folder: Path) -> None:
        """Export the backbone, with the head's weights beside it."""
        self.body.export(folder)
        save_weights(self.network, folder / WEIGHTS_FILE)


def _build_model(backbone: Backbone, setup: TaskSetup, seed: int) -> BackboneWithHead:
    """Build a backbone with its starting weights, under an untrained head."""
    body = load_encoder(backbone, "cpu", seed)
    torch.manual_seed(seed)
    return BackboneWithHead(body, setup)


class SupervisedLearner(Learner):
    """Trains a backbone and its head on the head's loss."""

    student: BackboneWithHead

    def __init__(self, student: Encoder) -> None:
        super().__init__()
        assert isinstance(student, BackboneWithHead)
        self.student = student

    def forward(self, views: Sequence[Tensor], progress: float) -> dict[str, Tensor]:
        """Return the loss of a batch, whose two `views` are its images and their labels or masks."""
        pixels, targets = views
        depths = self.student.head_depths  # a ViT of few blocks gives some of them twice
        features, maps = self.student.body.outputs(pixels, sorted(set(depths)))
        head_inputs = [maps[depth] for depth in depths] if depths else features
        loss = self.student.network.loss(head_inputs, targets)
        # A ConvNet's last norm does not feed its maps, and distributed training needs a gradient for every weight.
        return {"loss": loss + 0 * features.sum()}

    def blocks(self) -> list[nn.Module]:
        """Return each block once, though the student and its body are both encoders."""
        return self.student.blocks()


@dataclass(frozen=True)
class FinetuningLoader(BatchLoader):
    """Makes batches of augmented images, with their labels or masks. It draws from the training `rows`."""

    images: FrameImages
    task: Task | Segmentation
    rows: Rows

    @property
    def sample_count(self) -> int:
        """The number of training images."""
        return len(self.rows)

    def make_batch(self, draws: range) -> Batch:
        """Stack the augmented images of some draws, and their targets."""
        images, targets = zip(*map(self._augmented_sample, draws), strict=True)
        channels_first = np.array([image.transpose(2, 0, 1) for image in images])
        return Batch([torch.from_numpy(channels_first), torch.from_numpy(np.array(targets))])

    def preview(self, draw: int) -> list[RGBImage]:
        """Return a draw's image, and its augmented view."""
        view, _ = self._augmented_sample(draw)
        return [self.images[self.rows[self.sample_index(draw)]], view]

    def _augmented_sample(self, draw: int) -> tuple[RGBImage, NDArray[Any]]:
        """Crop, flip and colour-jitter a draw's image. A mask is cropped and flipped with it."""
        row = self.rows[self.sample_index(draw)]
        rng = np.random.default_rng([self.seed, draw, 1])
        image = self.images[row]
        size = len(image)
        width, height = (size * rng.uniform(MIN_CROP_SIDE, 1, 2)).round().astype(int).tolist()
        left, top, flip = rng.integers([size - width + 1, size - height + 1, 2]).tolist()
        jitter = []
        for name in "brightness", "contrast", "saturation":
            jitter.append((name, rng.uniform(1 - COLOUR_JITTER, 1 + COLOUR_JITTER)))
        view = lc.render_view(image, lc.ViewPlan(size, (left, top, width, height), bool(flip), jitter))
        if isinstance(self.task, Task):
            return view, self.task.truth[row]

        mask = resize_mask(self.task.mask(row), size)
        mask = resize_mask(mask[top : top + height, left : left + width], size)
        if flip:
            mask = mask[:, ::-1]
        return view, mask


def _store_resized_images(images: BenchmarkImages, extractor: FeatureExtractor) -> FrameImages:
    """Store images as JPEGs at the input size, because seeking in a video for each sample is far too slow."""
    size = extractor.encoder.size
    folder = extractor.cache.resized_images_folder(images, size)
    if not is_folder_cached(folder):
        locations = []
        with atomic(folder) as partial_folder, progress_bar("Storing images", len(images)) as bar:
            partial_folder.mkdir()
            with (partial_folder / "jpegs").open("wb") as file:
                jpegs = JpegFile(file)
                for chunk in chunks_of(images):
                    for image in images.read(chunk, size):
                        locations.append((0, *jpegs.append(encode_jpeg(image, JPEG_QUALITY))))
                    bar.advance(len(chunk))
            np.save(partial_folder / "places.npy", locations)
            write_checksums(partial_folder)
    return FrameImages([folder / "jpegs"], np.load(folder / "places.npy"))


def _validate(
    setup: TaskSetup, groups: Rows, images: FrameImages, rows: Rows, bf16: bool, context: ValidationContext
) -> float:
    """Score a checkpoint on the validation rows."""
    model = context.encoder
    assert isinstance(model, BackboneWithHead)
    task = setup.task.subset(rows)
    validation_images = StoredImages(images.subset(rows))
    device = str(context.rank.device)
    extractor = FeatureExtractor.in_training(replace(context, encoder=model.body), bf16)
    inputs: HeadInputs
    if isinstance(task, Task) and not model.head_depths:
        inputs = ClassificationInputs(task, groups[rows], extractor.uncached_features(validation_images), device)
    else:
        maps = extractor.feature_maps(validation_images, model.head_depths)
        inputs = map_inputs(task, groups[rows], maps, model.size, device)

    def score() -> float:
        predictions = inputs.predict(model.network, np.arange(len(rows)), low_resolution=True)
        return validation_score(setup.primary_metric, predictions)

    return context.rank.run_on_zero(score)
