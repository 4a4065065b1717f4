"""iBOT's masks, and its loss against a slow and obvious version and against lightly's."""

import pytest
import torch
from lightly.loss import IBOTPatchLoss
from torch.nn.functional import cross_entropy

from lemonkit.builtin.objectives.losses.centering import EmaCentering
from lemonkit.builtin.objectives.losses.ibot import IbotLoss, draw_block_masks
from loss_checks import TEACHER_TEMPERATURE, assert_same_loss_and_gradient, random_logits


def seeded_masks(images, grid):
    torch.manual_seed(0)
    return draw_block_masks(images, grid, 0.5, (0.1, 0.5), torch.device("cpu"))


@pytest.mark.usefixtures("chunk_size")
def test_the_loss_is_a_mean_within_each_image_and_then_over_all_images():
    masks = seeded_masks(6, (4, 5))
    student = random_logits(6, 20, 7)
    teacher = random_logits(6, 20, 7, seed=1).detach()
    probabilities = EmaCentering(7, 0.9, warm=False).in_chunks(teacher[masks.is_masked], TEACHER_TEMPERATURE)
    loss = IbotLoss(0.1)(student[masks.is_masked], probabilities, masks.weights)

    reference = 0
    for image, is_masked in enumerate(masks.is_masked):
        if is_masked.any():
            targets = (teacher[image, is_masked] / 0.04).softmax(-1)
            reference += cross_entropy(student[image, is_masked] / 0.1, targets) / 6
    assert_same_loss_and_gradient(loss, reference, student)
    lightly_loss = IBOTPatchLoss(7)(teacher[masks.is_masked], student[masks.is_masked], masks.is_masked.view(6, 4, 5))
    assert_same_loss_and_gradient(loss, lightly_loss, student)


def test_masks_are_blocks_in_a_random_half_of_the_images():
    masks = seeded_masks(200, (16, 16))
    ratios = masks.is_masked.float().mean(1)
    assert (ratios > 0).sum() == 100
    assert 30 < (ratios[:100] > 0).sum() < 70
    assert ratios[ratios > 0].min().item() == pytest.approx(0.1, abs=0.01)
    assert ratios.max().item() == pytest.approx(0.5, abs=0.01)
    assert torch.equal(masks.indices, masks.is_masked.flatten().nonzero()[:, 0])
    grid = masks.is_masked.view(-1, 16, 16)
    with_masked_neighbour = grid[..., 1:] & grid[..., :-1]
    assert with_masked_neighbour.sum() > 0.7 * grid.sum()  # scattered patches would give a third
