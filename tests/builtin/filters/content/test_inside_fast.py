"""The fast out-of-body classifier."""

import numpy as np
import pytest
import torch

from lemonkit.builtin.filters.content.inside_fast import INPUT_SIDE, NETWORK, InsideFast
from lemonkit.demo.footage import inside, slide, theatre
from lemonkit.plugins.backbones import Backbone

pytestmark = pytest.mark.slow


@torch.no_grad()
def test_folding_the_batch_norms_leaves_the_embeddings_as_they_are():
    images = [inside("liver", 1)(0), theatre(0), slide(0)]
    encoder = Backbone.named(f"timm:{NETWORK}", {"timm": {"size": INPUT_SIDE}}).load().eval()
    _, maps = encoder.outputs(encoder.pixels(images), [-1])
    means = maps[-1].mean((2, 3))
    np.testing.assert_allclose(InsideFast().embed(images), means / means.norm(dim=1, keepdim=True), atol=1e-5)
