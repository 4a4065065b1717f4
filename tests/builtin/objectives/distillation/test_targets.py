"""The targets and the projection, against scikit-learn and plain loops."""

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from lemonkit.builtin.objectives.distillation.projection import Projection
from lemonkit.builtin.objectives.distillation.targets import DistillationTargets


def fitted_targets():
    torch.manual_seed(0)
    tokens = torch.randn(20, 9, 6) * torch.tensor([8, 5, 3, 2, 1, 0.5]) + 4
    targets = DistillationTargets(channels=6, dimensions=4, word_count=5)
    targets.fit(tokens)
    return tokens, targets


def test_whitening_equals_scikit_learns():
    tokens, targets = fitted_targets()
    rows = tokens.flatten(0, 1)
    pca = PCA(4, whiten=True).fit(rows)
    expected = normalize(pca.transform(rows))
    whitened = targets.whiten(rows).numpy()
    np.testing.assert_allclose(whitened @ whitened.T, expected @ expected.T, atol=1e-4)  # the signs are arbitrary


def test_a_word_counts_in_full_from_a_single_token():
    tokens, targets = fitted_targets()
    whitened = targets.whiten(tokens)
    words = targets.bag_of_words(whitened)
    torch.testing.assert_close(words.mean(0), torch.zeros(5), atol=1e-4, rtol=0)
    torch.testing.assert_close(words.std(0, correction=0), torch.ones(5))
    once = torch.stack([-targets.words[2]] * 8 + [targets.words[2]])
    everywhere = torch.stack([targets.words[2]] * 9)
    presence = targets.bag_of_words(torch.stack([once, everywhere]))[:, 2]
    assert presence[0] == presence[1] > words[:, 2].max()


def test_the_projection_starts_as_a_ridge_regression():
    torch.manual_seed(0)
    inputs = 30 * torch.randn(40, 6) + 7
    outputs = torch.randn(40, 3)
    projection = Projection(6, 3)
    with torch.no_grad():
        projection.fit(inputs, outputs, penalty=0.5)
        predicted = projection(inputs)
    ridge = Ridge(alpha=0.5 * 40 * inputs.numpy().var(0).mean()).fit(inputs, outputs)
    np.testing.assert_allclose(predicted, ridge.predict(inputs), atol=1e-4)
