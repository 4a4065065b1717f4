"""DINO's loss and its gradient, against a slow and obvious version and against lightly's."""

import pytest
import torch
from lightly.loss import DINOLoss
from torch.nn.functional import cross_entropy

from lemonkit.builtin.objectives.losses.centering import EmaCentering, SinkhornKnopp
from lemonkit.builtin.objectives.losses.dino import DinoLoss
from loss_checks import TEACHER_TEMPERATURE, assert_same_loss_and_gradient, random_logits


@pytest.mark.parametrize("views", [2, 10, 16])
def test_three_steps_with_an_ema_centre(views):
    centering = EmaCentering(7, 0.9, warm=False)
    lightly_loss = DINOLoss(7)
    centre = torch.zeros(7)
    for step in range(3):
        student = random_logits(views, 3, 7, seed=step)
        teacher = random_logits(2, 3, 7, seed=10 + step).detach()
        loss = DinoLoss(0.1)(student.clone(), centering(teacher, TEACHER_TEMPERATURE))
        centering.after_step()

        probabilities = ((teacher - centre) / 0.04).softmax(-1)
        centre = 0.9 * centre + 0.1 * teacher.mean((0, 1))
        pairs = []
        for teacher_view in range(2):
            for student_view in set(range(views)) - {teacher_view}:
                pairs.append(cross_entropy(student[student_view] / 0.1, probabilities[teacher_view]))
        assert_same_loss_and_gradient(loss, sum(pairs) / len(pairs), student)
        assert_same_loss_and_gradient(loss, lightly_loss(list(teacher), list(student), teacher_temp=0.04), student)


def test_it_is_computed_in_fp32_under_autocast():
    student = random_logits(4, 3, 500).bfloat16()
    teacher = random_logits(2, 3, 500, seed=1).detach().bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        under_autocast = DinoLoss(0.1)(student.clone(), SinkhornKnopp()(teacher, TEACHER_TEMPERATURE))
    in_fp32 = DinoLoss(0.1)(student.float(), SinkhornKnopp()(teacher.float(), TEACHER_TEMPERATURE))
    assert torch.equal(under_autocast, in_fp32)
