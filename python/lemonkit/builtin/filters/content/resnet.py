"""The two ResNet-18 classifiers of LEMON's data curation (Che et al., 2025), for storyboards and for frames.

Their weights are LEMON's released files, or come from `lemon fit`. The input size, the normalisation and the order of
the classes are those of `src/video_classifier.py` and `src/video_processor.py` in the authors' repository.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from lemonkit.plugins import (
    STORYBOARD_SIDE,
    Examples,
    Filter,
    FilterReason,
    FrameBatch,
    FrameFilter,
    LemonError,
    ModelPath,
    Reasons,
    RGBImage,
    Scores,
    Screening,
    Video,
    VideoFilter,
    atomic,
    batched,
    create_pretrained_timm_model,
    is_still_image,
    list_files,
    load_strictly,
    open_media,
    progress_bar,
    read_still_image,
    read_weights,
    resize,
    save_weights,
)

SURGICAL_CLASS = 0
NON_SURGICAL_CLASS = 1
BATCH_SIZE = 16
IMAGENET_MODEL = "resnet18.a1_in1k"  # fitting starts from its weights
TILE_SIZE = (480, 270)  # LEMON's storyboards are 1920 x 1080


class _ResNetFilter(Filter):
    """Runs an ensemble of ResNet-18s that classify an image as surgical or not, and fine-tunes one."""

    needed_to_run = ("weights",)
    mean: ClassVar[tuple[float, ...]]
    std: ClassVar[tuple[float, ...]]
    weights: ModelPath | None = None
    size: int = Field(384, ge=32, le=2048)
    threshold: float = Field(0.5, ge=0, le=1)
    epochs: PositiveInt = 5
    learning_rate: PositiveFloat = 3e-4

    def fit(self, examples: Examples, output: Path, seed: int) -> dict[str, float]:
        """Fine-tune an ImageNet ResNet-18 on labelled files, write it, and return its accuracy in the last epoch."""
        torch.manual_seed(seed)
        network = create_pretrained_timm_model(IMAGENET_MODEL, num_classes=2).to(self.device)
        files = examples.files
        labels = torch.from_numpy(np.where(examples.wanted, SURGICAL_CLASS, NON_SURGICAL_CLASS))
        class_weights = 1 / labels.bincount().to(self.device)
        criterion = nn.CrossEntropyLoss(class_weights)
        steps_per_epoch = math.ceil(len(files) / BATCH_SIZE)
        total_steps = self.epochs * steps_per_epoch
        optimiser = torch.optim.AdamW(network.parameters(), self.learning_rate)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, total_steps)

        with progress_bar("Fitting", total_steps) as bar:
            for _ in range(self.epochs):
                correct = 0
                for rows in torch.randperm(len(files)).tensor_split(steps_per_epoch):
                    logits = network(self._training_batch([files[row] for row in rows.tolist()]))
                    optimiser.zero_grad()
                    criterion(logits, labels[rows].to(self.device)).backward()
                    optimiser.step()
                    schedule.step()
                    correct += int((logits.argmax(1).cpu() == labels[rows]).sum())
                    bar.advance()

        with atomic(output) as partial:
            save_weights(network, partial)
        return {"accuracy on the training examples": correct / len(files)}

    @torch.inference_mode()
    def _surgical_probabilities(self, images: Sequence[RGBImage]) -> Scores:
        """Return the probability that each image is surgical, from the mean of the networks' logits."""
        inputs = self._preprocess(images)
        logits = torch.stack([network(inputs) for network in self._networks]).mean(0)
        return logits.softmax(1)[:, SURGICAL_CLASS].cpu().numpy()

    @cached_property
    def _networks(self) -> list[nn.Module]:
        files = list_files(self.weights) if self.weights else []
        if not files:
            raise LemonError(f"set filter.{self.name}.weights to LEMON's classifier, or to one made by `lemon fit`")
        networks = []
        for file in files:
            network = timm.create_model("resnet18", num_classes=2)
            load_strictly(network, read_weights(file), file)
            networks.append(network.to(self.device).eval())
        return networks

    def _preprocess(self, images: Sequence[RGBImage]) -> Tensor:
        """Resize and normalise images into an N x 3 x size x size batch."""
        pixels = torch.from_numpy(np.stack([resize(image, self.size, self.size) for image in images]))
        normalised = (pixels / 255 - torch.tensor(self.mean)) / torch.tensor(self.std)
        return normalised.permute(0, 3, 1, 2).to(self.device)

    def _training_batch(self, files: Sequence[Path]) -> Tensor:
        """Read a batch of examples, and flip all of it horizontally half of the time."""
        inputs = self._preprocess([self._read_example(file) for file in files])
        if torch.rand(()) < 0.5:
            return inputs.flip(3)
        return inputs

    def _read_example(self, file: Path) -> RGBImage:
        return read_still_image(file)


class ResNetFrames(_ResNetFilter, FrameFilter):
    """Rejects the frames that LEMON's ResNet-18 frame classifier finds non-surgical.

    As in LEMON, the classifier sees whole frames, neither masked nor cropped.

    `weights` is a checkpoint, or a folder of checkpoints whose logits are averaged.
    `size` is the side, in pixels, of the square to which a frame is resized.
    `threshold` is the minimum probability at which a frame counts as surgical.
    `epochs` and the initial `learning_rate` apply to training with `lemon fit`.
    """

    mean = (0.4299694, 0.29676908, 0.27707579)
    std = (0.24373249, 0.20208984, 0.19319402)
    thresholds = frozenset({"threshold"})

    def score(self, frames: FrameBatch) -> Scores:
        """Return the probability that each frame is surgical."""
        return self._surgical_probabilities(frames.originals)

    def judge(self, scores: Scores, times: NDArray[np.float64]) -> Reasons:
        """Reject the frames that score under the threshold."""
        return [None if score >= self.threshold else FilterReason.NON_SURGICAL for score in scores]

    def doubt(self, scores: Scores) -> Scores:
        """Return each frame's uncertainty, which is 1 at a probability of one half."""
        return 1 - abs(2 * scores - 1)


class ResNetStoryboard(_ResNetFilter, VideoFilter):
    """Rejects a video that LEMON's ResNet-18 storyboard classifier finds non-surgical.

    The classifier sees the video's storyboard, a grid of 16 frames, as one image. `lemon fit` trains it on videos, or
    on images of their storyboards.

    `weights` is a checkpoint, or a folder of checkpoints whose logits are averaged.
    `size` is the side, in pixels, of the square to which a storyboard is resized.
    `threshold` is the minimum probability at which a video counts as surgical.
    `epochs` and the initial `learning_rate` apply to training with `lemon fit`.
    """

    mean = (0.44476654, 0.35751768, 0.34613244)
    std = (0.28885465, 0.25989645, 0.26113421)

    def screen(self, video: Video) -> Screening:
        """Classify the storyboard, with its tiles in a 4 x 4 grid."""
        rows = [np.hstack(tiles) for tiles in batched(video.storyboard, STORYBOARD_SIDE)]
        probability = float(self._surgical_probabilities([np.vstack(rows)])[0])
        if probability >= self.threshold:
            return Screening(probability)
        return Screening(probability, FilterReason.NOT_ENDOSCOPY)

    def _read_example(self, file: Path) -> RGBImage:
        if is_still_image(file):
            return read_still_image(file)
        return open_media(file, size=TILE_SIZE).storyboard_image()
