"""The head that pools over patches, on synthetic feature maps."""

import numpy as np
import pytest
import torch

from lemonkit.plugins import Fitted, Head, Shape, check

SMALL = {"prototypes": 16, "steps": 100}


def maps_with_one_telling_patch(labels):
    """Return noisy 8 x 8 maps, in which one patch shows the class. The channels differ much in mean and scale."""
    generator = torch.Generator().manual_seed(0)
    patches = torch.randn(len(labels), 8, 64, generator=generator)
    places = torch.randint(64, (len(labels),), generator=generator)
    patches[range(len(labels)), labels.argmax(axis=1), places] += 7
    return (30 + patches * torch.linspace(1, 3, 8)[:, None]).view(-1, 8, 8, 8)


@pytest.mark.parametrize("multilabel", [False, True])
def test_a_class_that_one_patch_shows_is_learnt_where_the_mean_patch_fails(multilabel):
    classes = np.arange(200) % 3
    labels = np.eye(4, dtype=bool)[classes]
    maps = maps_with_one_telling_patch(labels)
    torch.manual_seed(0)
    network = Head.create("pooled", SMALL).fit_maps(lambda rows: [maps[rows]], labels[:150], multilabel)
    scores = Fitted(network)([maps[150:]])
    assert np.mean(scores.argmax(axis=1) == classes[150:]) > 0.95
    assert not scores[:, 3].any()

    means = maps.mean((2, 3)).numpy()
    mean_scores = Head.create("linear").fit(means[:150], labels[:150], multilabel)(means[150:])
    assert np.mean(mean_scores.argmax(axis=1) == classes[150:]) < 0.8


def test_only_a_sample_of_the_maps_is_read_twice_and_none_in_large_batches():
    labels = np.eye(2, dtype=bool)[np.arange(600) % 2]
    maps = maps_with_one_telling_patch(labels)
    reads = []

    def read_maps(rows):
        reads.append(rows)
        return [maps[rows]]

    sample_gib = 50 * maps[0].half().nbytes / 2**30
    Head.create("pooled", SMALL | {"steps": 20, "sample_gib": sample_gib}).fit_maps(read_maps, labels, False)
    assert max(map(len, reads)) <= 128
    assert set(np.concatenate(reads)) == set(range(600))
    assert sum(map(len, reads)) == 1 + 50 + 600


def test_one_blank_image_with_fewer_patches_than_prototypes_gives_finite_scores():
    maps = torch.zeros(1, 4, 2, 2)
    labels = np.array([[True, False]])
    network = Head.create("pooled", SMALL | {"steps": 20}).fit_maps(lambda rows: [maps[rows]], labels, True)
    np.testing.assert_allclose(Fitted(network)([maps]), [[1, 0]])


def test_the_network_equals_sorting_each_images_patches():
    network = Head.create("pooled", SMALL).network(Shape("last-map", [5], 3, pools=True))
    maps = torch.randn(2, 5, 16, 16)
    for feature_map, logits in zip(maps, network([maps]), strict=True):
        patches = feature_map.reshape(5, 256).T
        top_four = network.detectors(patches).sort(0).values[-4:]
        responses = network.prototypes(patches).sort(0).values[-1]
        torch.testing.assert_close(logits, top_four.mean(0) + network.classifier(responses))


def test_it_keeps_the_contract():
    check(Head.create("pooled", SMALL | {"steps": 20}))
