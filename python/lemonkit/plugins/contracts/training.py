"""Checks the contracts of augmentations, backbones and objectives."""

import copy
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from lemonkit._io.images import RGBImage, encode_jpeg
from lemonkit.plugins.backbones import Backbone, Encoder, encoder_of
from lemonkit.plugins.contracts.common import expect, synthetic_images
from lemonkit.plugins.training import Augmentation, FrozenTeacher, Learner, Objective, SampleInfo


def check_augmentation(augmentation: Augmentation) -> None:
    """Check that the views are images, that the seed decides them, and that all frames get the same sizes."""
    image, black = synthetic_images(2)
    upright = synthetic_images(2, 90, 160)[0]
    original = image.copy()
    views = augmentation.views(image, 0)
    expect(np.array_equal(image, original), "it must not change the image")
    expect(len(views) >= 1, "it must give at least one view")
    for view in views:
        expect(view.dtype == np.uint8 and view.shape[2:] == (3,), "a view must be H x W x 3 bytes")
    expect(_are_equal(views, augmentation.views(image, 0)), "the seed must decide all that is random")
    is_repeated = _are_equal(views, augmentation.views(image, 1))
    if augmentation.is_random:
        expect(not is_repeated, "another seed must give other views")
    else:
        expect(is_repeated, "if `is_random` is false, every seed must give the same views")

    jpegs = [encode_jpeg(image, 90)] * (1 + augmentation.companions)
    other_frames = augmentation.views(upright, 2**32 - 1), augmentation.views(black, 1), augmentation.views_of(jpegs, 1)
    for other_views in other_frames:
        expect(_shapes(other_views) == _shapes(views), "every frame must get the same number and sizes of views")
    first_view = augmentation.first_views_of(jpegs, 1, 1)
    expect(_shapes(first_view) == _shapes(views[:1]), "`first_views_of` must give `count` views, of the usual sizes")


def _are_equal(views: Sequence[RGBImage], others: Sequence[RGBImage]) -> bool:
    return all(map(np.array_equal, views, others))


def _shapes(views: Sequence[RGBImage]) -> list[tuple[int, ...]]:
    return [view.shape for view in views]


def check_backbone(backbone: Backbone) -> None:
    """Check the encoder's features, its layers and its export, and that it drops patches if it says that it can."""
    encoder = encoder_of(backbone)
    expect(isinstance(encoder, Encoder), "`load` must give an Encoder")
    images = synthetic_images(2)
    features = copy.deepcopy(encoder.eval()).embed(images)
    expect(features.shape == (2, encoder.dimensions), f"`features` must be B x {encoder.dimensions}, its `dimensions`")
    expect(np.isfinite(features).all(), "`features` must be finite, also for a black frame")
    tolerance = 1e-3 * np.abs(features).max()
    alone = encoder.embed(images[:1])
    expect(np.allclose(alone, features[:1], atol=tolerance), "in eval mode, features must not depend on the batch")

    in_layers: Counter[Tensor] = Counter()
    for layer in encoder.layers():
        in_layers.update(layer)
    expect(in_layers == Counter(encoder.parameters()), "`layers` must hold every parameter once")

    with TemporaryDirectory() as folder:
        encoder.export(Path(folder))
        reloaded = Backbone.named(folder).load().eval().embed(images[:1])
    expect(np.allclose(reloaded, alone, atol=tolerance), "what `export` writes must load, and give the same features")
    expect(encoder(encoder.pixels(images[:1])).requires_grad, "`features` must let gradients through")
    if encoder.can_drop_patches:
        _check_dropping_patches(encoder, images[0])


@torch.no_grad()
def _check_dropping_patches(encoder: Encoder, image: RGBImage) -> None:
    """Keep only the first patch of an image, and of a copy that is black everywhere else."""
    side = encoder.patch_size
    expect(side, "an encoder that can drop patches must have a `patch_size`")
    pixels = encoder.pixels([image, image]).clone()
    pixels[1, :, side:] = 0
    pixels[1, :, :, side:] = 0
    first_patch = torch.zeros(2, 1, dtype=torch.int64)
    _, tokens = encoder.visible_tokens(encoder.normalise(pixels), first_patch)
    expect(tokens.shape == (2, 1, encoder.dimensions), "`visible_tokens` must give one token for each visible patch")
    ignores_the_rest = torch.allclose(tokens[0], tokens[1], atol=1e-3 * float(tokens.abs().max()))
    expect(ignores_the_rest, "`visible_tokens` must not depend on the patches that it drops")


def check_objective(objective: Objective) -> None:
    """Check that the objective survives the dry build, and that one step of it trains a tiny ViT."""
    view_count = objective.view_count
    expect(view_count is None or view_count >= 1, "`view_count` must be at least 1, or None")
    backbone = Backbone.named("random:test_vit", {"random": {"size": 64}})
    _check_dry_build(objective, backbone.outline())

    encoder = backbone.load()
    learner = objective.build(encoder)
    if learner.calibration_samples:
        with torch.no_grad():
            learner.eval().calibrate([_trial_views(encoder, view_count)])
    learner.train()
    learner.sample_info = SampleInfo(
        frame=torch.tensor([0, 1, 7, 12]),
        video=torch.tensor([0, 0, 1, 2]),
        case=torch.tensor([0, 0, 0, 1]),
        time=torch.tensor([0.0, 1.0, 2.0, 0.0]),
    )
    terms = learner(_trial_views(encoder, view_count), 0.5)
    expect("loss" in terms, '`forward` must give a "loss"')
    expect(all(term.ndim == 0 and term.isfinite() for term in terms.values()), "`forward` must give finite scalars")
    terms["loss"].backward()
    gradients = [parameter.grad for parameter in learner.student.parameters() if parameter.grad is not None]
    expect(any(gradient.any() for gradient in gradients), "the loss must give the student a gradient")

    learner.after_step(0.5)
    state = learner.state_dict()
    expect(all(map(torch.is_tensor, state.values())), "its state must be tensors, which is all that a checkpoint keeps")
    expect(isinstance(learner.result(), Encoder), "`result` must give an Encoder")
    _check_teachers_are_options(objective, learner)


def _check_dry_build(objective: Objective, outline: Encoder) -> None:
    with torch.device("meta"):
        learner = objective.build(outline)
    expect(isinstance(learner, Learner), "`build` must give a Learner")
    for teacher in _teachers_of(learner):
        expect(not teacher.is_loaded, "`build` must not load a teacher; read its shapes from `outline()`")


def _check_teachers_are_options(objective: Objective, learner: Learner) -> None:
    """Check that a run's key depends on each teacher, which it does through the objective's options."""
    in_key = [backbone.record() for backbone in objective.backbone_options().values()]
    for teacher in _teachers_of(learner):
        expect(teacher.backbone.record() in in_key, "a teacher must come from an option of the type BackboneOption")


def _teachers_of(learner: Learner) -> list[FrozenTeacher]:
    return [module for module in learner.modules() if isinstance(module, FrozenTeacher)]


def _trial_views(encoder: Encoder, view_count: int | None) -> list[Tensor]:
    """Return two global views of four images and then local ones, as many in all as the objective uses."""
    if view_count is None:
        view_count = 4
    pixels = encoder.pixels(synthetic_images(4)).contiguous()
    views = [pixels, pixels.flip(3)]
    while len(views) < view_count:
        corner = 32 * (len(views) % 2)
        views.append(pixels[..., corner : corner + 32, corner : corner + 32])
    return views[:view_count]
