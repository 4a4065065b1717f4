"""Each operation of the Rust augmentation, against torchvision's."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional as tv

import lemon_core as lc

REFERENCE = {
    "brightness": tv.adjust_brightness,
    "contrast": tv.adjust_contrast,
    "saturation": tv.adjust_saturation,
    "hue": tv.adjust_hue,
    "grey": lambda image, _: tv.rgb_to_grayscale(image, 3),
    "blur": lambda image, sigma: tv.gaussian_blur(image, 2 * int(np.ceil(3 * sigma)) + 1, sigma),
    "solarise": lambda image, _: tv.solarize(image, 127.999 / 255),
}


def speckled(width, height):
    return np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)


def by_torchvision(picture, steps):
    image = torch.from_numpy(picture.copy()).permute(2, 0, 1) / 255
    for name, amount in steps:
        image = REFERENCE[name](image, amount)
    return (255 * image).permute(1, 2, 0).numpy()


@pytest.mark.parametrize("side", [7, 33, 98])
@pytest.mark.parametrize(
    "step",
    [(name, amount) for name in ("brightness", "contrast", "saturation") for amount in (0.6, 1.4)]
    + [("hue", -0.5), ("hue", -0.07), ("hue", 0.3), ("grey", 0), ("blur", 0.1), ("blur", 1.9), ("solarise", 0)],
)
def test_a_step_differs_only_by_rounding(side, step):
    picture = speckled(side, side)
    picture[0, :3] = [(0, 0, 0), (9, 9, 9), (255, 255, 0)]
    ours = lc.render_view(picture, lc.ViewPlan(side, (0, 0, side, side), False, [step]))
    np.testing.assert_allclose(ours, by_torchvision(picture, [step]), atol=0.51)


def test_whole_views_follow_their_plans():
    picture, views = speckled(160, 90), [lc.View(24), lc.View(50), lc.View(120)]
    for seed in range(20):
        for ours, plan in zip(lc.multi_crop(picture, views, seed), lc.plan_views((160, 90), views, seed), strict=True):
            left, top, width, height = plan.crop
            bicubic = tv.InterpolationMode.BICUBIC
            resized = tv.resized_crop(Image.fromarray(picture), top, left, height, width, [plan.size] * 2, bicubic)
            cut = lc.render_view(picture, plan._replace(steps=[]))
            error = abs(cut.astype(int) - np.array(tv.hflip(resized) if plan.flip else resized))
            assert error.mean() < 0.5
            np.testing.assert_allclose(ours, by_torchvision(cut, plan.steps), atol=0.52)


@pytest.mark.parametrize("area", [(0.05, 0.32), (0.32, 1), (0.9, 1)])
def test_crops_are_distributed_as_torchvisions(area):
    torch.manual_seed(0)
    ours = np.array([plan.crop for plan in lc.plan_views((640, 360), [lc.View(8, area)] * 1500)])
    image = torch.empty(3, 360, 640)
    theirs = np.array([RandomResizedCrop.get_params(image, area, (3 / 4, 4 / 3)) for _ in ours])[:, [1, 0, 3, 2]]
    assert ks_2samp(ours, theirs).pvalue.min() > 0.001


def test_steps_come_as_often_and_as_strongly_as_asked():
    plans = lc.plan_views((64, 64), [lc.View(8, noise=0.3, solarise=0.1)] * 4000)
    steps = [dict(plan.steps) for plan in plans]
    for name, chance in {"hue": 0.8, "grey": 0.2, "blur": 0.5, "noise": 0.3, "solarise": 0.1}.items():
        assert np.mean([name in step for step in steps]) == pytest.approx(chance, abs=0.025)
    for name, ends in {"contrast": (0.6, 1.4), "saturation": (0.8, 1.2), "hue": (-0.1, 0.1), "blur": (0.1, 2)}.items():
        amounts = [step[name] for step in steps if name in step]
        assert (min(amounts), max(amounts)) == pytest.approx(ends, abs=0.01)
    assert len({tuple(step)[:4] for step in steps if "hue" in step}) == 24
    assert np.mean([plan.flip for plan in plans]) == pytest.approx(0.5, abs=0.025)


def test_noise_has_a_deviation_of_one():
    plan = lc.ViewPlan(128, (0, 0, 128, 128), False, [("noise", 5)])
    noisy = lc.render_view(np.full((128, 128, 3), 100, np.uint8), plan)
    assert (noisy.mean(), noisy.var()) == pytest.approx((100, 1 + 1 / 12), abs=0.03)


@pytest.mark.parametrize(
    ("mode", "options"), [("RGB", {}), ("RGB", {"subsampling": 0, "progressive": True}), ("L", {})]
)
def test_jpegs_decode_as_with_libjpeg(mode, options):
    file = io.BytesIO()
    Image.fromarray(speckled(9, 9)).resize((75, 75)).convert(mode).save(file, "JPEG", quality=90, **options)
    ours = lc.render_view(file.getvalue(), lc.ViewPlan(75, (0, 0, 75, 75)))
    assert abs(ours.astype(int) - np.array(Image.open(file).convert("RGB"))).mean() < 1
    with pytest.raises(ValueError, match="JPEG"):
        lc.multi_crop(file.getvalue()[:400], [lc.View(8)])


def test_odd_pictures_work_and_bad_arguments_are_value_errors():
    for width, height in (1, 1), (1, 300), (300, 2):
        assert lc.multi_crop(speckled(width, height), [lc.View(1, blur=1), lc.View(5, blur=1)])[1].shape == (5, 5, 3)
    with pytest.raises(ValueError, match="within the picture"):
        lc.render_view(speckled(4, 4), lc.ViewPlan(4, (2, 0, 4, 4)))
    with pytest.raises(ValueError, match="H x W x 3"):
        lc.multi_crop(np.zeros((4, 4)), [lc.View(4)])
