"""The two kinds of centering. test_dino.py follows an EMA centre over several steps."""

import pytest
import torch

from lemonkit.builtin.objectives.losses.centering import EmaCentering, SinkhornKnopp
from loss_checks import TEACHER_TEMPERATURE, random_logits

pytestmark = pytest.mark.usefixtures("chunk_size")


@pytest.mark.parametrize("shared_logit", [0, 20])
def test_sinkhorn_knopp_equals_the_plain_iteration_even_where_fp32_would_overflow(shared_logit):
    logits = random_logits(2, 6, 9).detach()
    logits[..., 0] += shared_logit
    plain = (logits.double().flatten(0, 1) / 0.04).exp()
    for _ in range(3):
        plain /= plain.sum(0)
        plain /= plain.sum(1, keepdim=True)
    probabilities = SinkhornKnopp()(logits, TEACHER_TEMPERATURE)
    torch.testing.assert_close(probabilities.flatten(0, 1), plain.float(), atol=1e-4, rtol=0)


def test_a_warm_centre_starts_at_the_first_batchs_mean():
    logits = random_logits(6, 9).detach() + torch.arange(9)
    probabilities = EmaCentering(9, 0.9, warm=True)(logits, TEACHER_TEMPERATURE)
    torch.testing.assert_close(probabilities, ((logits - logits.mean(0)) / 0.04).softmax(-1), atol=1e-4, rtol=0)
