"""The contracts of a pretraining method: an augmentation makes views of a frame, and an objective a loss on them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PlainSerializer, PlainValidator
from torch import Tensor, nn

from lemonkit._io.images import RGBImage, decode_image
from lemonkit.errors import LemonError
from lemonkit.plugins.backbones import Backbone, Encoder
from lemonkit.plugins.base import BaseComponent
from lemonkit.plugins.output_cache import OutputCache
from lemonkit.plugins.signatures import CheckedSignatures

#: Indices into a data set's kept frames.
Frames = NDArray[np.int64]


@dataclass(frozen=True)
class KeptVideo:
    """The kept frames of one video, among which an augmentation may look for companions.

    Attributes:
        first: The index of its first frame among the data set's kept frames. The others follow in order of time.
        times: Each frame's time, in seconds.
        case: The id of its case.
        procedures: Its procedure labels, if it has any.
        embeddings: Reads the frames' curation embeddings, which are of unit length.
        recording: A number that the pieces of one recording share, or None if it is no piece.
        start: The time at which it begins in that recording.
    """

    first: int
    times: NDArray[np.float64]
    case: str
    procedures: Sequence[str]
    embeddings: Callable[[], NDArray[np.float32]]
    recording: int | None = None
    start: float = 0.0


class Augmentation(BaseComponent):
    """A component that makes the views of a frame.

    Attributes:
        companions: The number of other frames, such as neighbours in time, that some of its views show.
        is_random: False if a frame gets the same views with any seed, so that an `OutputCache` can serve them.
    """

    kind = "augmentation"
    companions: ClassVar[int] = 0
    is_random: ClassVar[bool] = True

    @abstractmethod
    def views(self, picture: RGBImage, seed: int) -> Sequence[RGBImage]:
        """Return one or more views of an image, global views first.

        Every image gets the same number and sizes of views. `seed` decides all that is random.
        """

    def views_of(self, jpegs: Sequence[bytes], seed: int) -> Sequence[RGBImage]:
        """Return the views of an encoded frame, which its companions follow in `jpegs`. The trainer calls this."""
        return self.views(decode_image(jpegs[0], "the frame"), seed)

    def first_views_of(self, jpegs: Sequence[bytes], seed: int, count: int) -> Sequence[RGBImage]:
        """Return only the first `count` views, for an objective whose `view_count` says that it uses no more.

        Override it to save making the others. The sizes must be those of `views_of`.
        """
        return self.views_of(jpegs, seed)[:count]

    def pools(self, videos: Sequence[KeptVideo], anchors: Frames) -> Frames:
        """Return, for each of the ascending `anchors`, a row of the kept frames from which its companions are drawn."""
        return np.repeat(anchors[:, None], self.companions, axis=1)


class SampleInfo(NamedTuple):
    """Says where each sample of a batch comes from. Each field is a tensor of B values, on the views' device.

    The numbers mean the same on every rank, and at every step of a training.

    Attributes:
        frame: Its index among the data set's kept frames.
        video: The row of its video in the data set's `videos` table.
        case: A number that the videos of one case share. A video with no known case has a number to itself.
        time: Its time in the video, in seconds.
    """

    frame: Tensor
    video: Tensor
    case: Tensor
    time: Tensor


class Learner(CheckedSignatures, nn.Module, ABC):
    """The networks and the loss of a method in training. Its state dict is all that a checkpoint keeps of it.

    Parameters that need gradients and are not the student's train at the heads' learning rate.

    Attributes:
        student: The encoder that the objective was given. A subclass must set it.
        sample_info: The video, case and time of each sample in the views. The trainer sets it before each `forward`.
        cache: Serves what a frozen network makes of a view. The trainer sets one that stores, where that saves time.
        calibration_samples: How many samples `calibrate` wants.
        training_steps: The length of the training, for schedules in steps. The trainer sets it after `build`.
    """

    student: Encoder
    sample_info: SampleInfo
    cache = OutputCache()
    calibration_samples = 0
    training_steps = 1

    def calibrate(self, batches: Iterable[Sequence[Tensor]]) -> None:
        """Set its buffers and heads from the views of the first samples, before the first step.

        It is called on rank 0, in eval mode and without gradients. The other ranks get all its state but the student's.
        """

    @abstractmethod
    def forward(self, views: Sequence[Tensor], progress: float) -> dict[str, Tensor]:
        """Return the scalars to log, with the one to minimise under "loss".

        Each view is B x 3 x H x W bytes, and `progress` runs from 0 to 1 over the training. With gradient
        accumulation, it is called once for each microbatch of a step.
        """

    def held(self, progress: float) -> Sequence[nn.Parameter]:
        """Return the parameters that are frozen for this step."""
        return ()

    def input_parameters(self) -> Sequence[nn.Parameter]:
        """Return those of its parameters, such as a mask token, that train at the rate of the student's first layer."""
        return ()

    def after_step(self, progress: float) -> None:
        """Update what the optimiser does not, such as an EMA teacher. It is called after each optimiser step."""

    def collapse(self, terms: Mapping[str, float]) -> str | None:
        """Describe the collapse that a step's scalars show, with a remedy, or return None if they look healthy."""
        return None

    def blocks(self) -> list[nn.Module]:
        """Return the blocks of all its encoders, which are sharded and compiled one by one."""
        blocks = []
        for module in self.modules():
            if isinstance(module, Encoder):
                blocks.extend(module.blocks())
        return blocks

    def compile_parts(self) -> None:
        """Compile each block. Blocks of one kind share their compiled code, so this takes seconds at any depth."""
        for block in self.blocks():
            block.compile(dynamic=False)

    def result(self) -> Encoder:
        """Return the encoder to validate and export."""
        return self.student


class Objective(BaseComponent):
    """A component that defines a pretraining method.

    Attributes:
        view_count: How many of the augmentation's views it uses. None means all, of which there must be at least two.
        resizes_views: True if its learner fits views of any size to the encoder.
    """

    kind = "objective"
    view_count: ClassVar[int | None] = None
    resizes_views: ClassVar[bool] = False

    @abstractmethod
    def build(self, encoder: Encoder) -> Learner:
        """Return a learner that trains the encoder, or raise LemonError with the reason why it cannot.

        A dry run calls this on the meta device, so it must not read weights. Hold a teacher in a `FrozenTeacher`.
        """

    def settings(self) -> dict[str, Any]:
        """Return all that its results depend on, which includes the content of any backbone among its options."""
        settings = super().settings()
        for name, backbone in self.backbone_options().items():
            settings[name] = backbone.record()
        return settings

    def backbone_options(self) -> dict[str, Backbone]:
        """Return those of its options that are backbones, such as a teacher."""
        return {name: value for name, value in self if isinstance(value, Backbone)}


def _parse_backbone(value: object) -> Backbone:
    """Return the backbone that an option's value stands for."""
    if isinstance(value, Backbone):
        return value
    try:
        if isinstance(value, str):
            return Backbone.named(value)
        if isinstance(value, Mapping) and isinstance(value.get("name"), str):
            options = dict(value)
            return Backbone.create(options.pop("name"), options)
    except LemonError as error:
        raise ValueError(str(error)) from None
    raise ValueError('must name a backbone, or be a table such as { name = "timm", model = "resnet50", size = 320 }')


def _backbone_as_table(backbone: Backbone) -> dict[str, Any]:
    return {"name": backbone.name, **backbone.model_dump(mode="json", exclude_none=True)}


#: The type of an objective's option that names a backbone. It takes all that `--backbone` takes, a table of a backbone
#: plugin's `name` and options, or an instance. A run's key depends on the backbone's content, and not on its path.
BackboneOption = Annotated[
    Backbone,
    PlainValidator(_parse_backbone, json_schema_input_type=str),
    PlainSerializer(_backbone_as_table),
    Field(validate_default=True),
]


class FrozenTeacher(nn.Module):
    """Holds a backbone that a learner runs and never trains.

    Assign it to an attribute of the learner. Its weights are not among the learner's parameters or state, so
    checkpoints, the optimiser, DDP and FSDP never see them. They are loaded at first use, which a dry run never
    reaches. They follow the learner's device, stay in eval mode, and are the same on every rank.
    """

    _device_marker: Tensor

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        # In a list, because torch would register an attribute that is a module as a child.
        self._loaded: list[Encoder] = []
        self.register_buffer("_device_marker", torch.zeros(()), persistent=False)

    def outline(self) -> Encoder:
        """Build the network without its weights, to read its `dimensions`, `patch_size` or `size` in `build`.

        A backbone plugin that does not define `Backbone.outline` has to load its weights for this.
        """
        with _isolated_from_training():
            return self.backbone.outline()

    @property
    def is_loaded(self) -> bool:
        """Whether it has been used, and so holds its weights."""
        return bool(self._loaded)

    @property
    def encoder(self) -> Encoder:
        """The network with its weights, on the learner's device. None of its parameters needs a gradient."""
        if not self.is_loaded:
            with _isolated_from_training():
                self._loaded.append(self.backbone.load().requires_grad_(False).eval())
        [encoder] = self._loaded
        if encoder.mean.device != self._device_marker.device:
            encoder.to(self._device_marker.device)
        return encoder

    @torch.no_grad()
    def forward(self, pixels: Tensor) -> Tensor:
        """Return the teacher's features of B x 3 x H x W bytes."""
        features: Tensor = self.encoder(pixels)
        return features


@contextmanager
def _isolated_from_training() -> Iterator[None]:
    """Build a network on the CPU in fp32 from a fixed seed, and leave the training's random numbers as they were."""
    with torch.device("cpu"), torch.autocast("cpu", enabled=False), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield
