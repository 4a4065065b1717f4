"""The stages of gpu_check.py that run lemonkit. `STAGES` at the end lists them."""

import itertools
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np
import torch

import gpu_learning
import lemonkit
from gpu import known_peak, measure_training, open_trainer
from gpu_check import FAILED, ROOMY_MARKER, Row
from lemonkit._io.images import RGBImage, encode_jpeg, read_image, resize
from lemonkit.builtin.filters.deidentify.inset_network import inset_maps
from lemonkit.builtin.filters.deidentify.lettering import lettering_maps
from lemonkit.curation import Embedder
from lemonkit.demo.tissue import ORGANS, Tissue
from lemonkit.plugins.media import is_still_image
from lemonkit.recipes import Recipe
from lemonkit.training import Pretraining

ROOT = Path(__file__).parents[1]
FRAME_SIZE = (854, 480)  # at which curation samples HD video
TEST_PROCESSES = 4  # on a large machine, since several tests spend their time compiling
MIN_PEAK_FRACTION = 0.4  # for ViT-B/14
MAX_WAITING_FRACTION = 0.05
MIN_MODEL_FRAMES_PER_SECOND = 2000


@dataclass(frozen=True)
class Scale:
    """How much work the stages do."""

    images: int
    training_images: int
    timed_steps: int
    model_frames: int
    model_rounds: int
    feature_backbone: str


FULL = Scale(1536, 384, 50, 128, 10, "random:vit_base_patch14_reg4_dinov2")
SMALL = Scale(8, 8, 3, 2, 1, "random:test_vit")
# For each recipe, the batch that one of the paper's eight GPUs has, and the backbone of a rehearsal.
BATCH_SIZES = {"endodino": 64, "lemonfm": 40}
SMALL_BACKBONES = {"endodino": "random:test_vit", "lemonfm": "random:test_convnext"}
SMALL_VIEWS = {"global_size": 64, "local_size": 32}
SMALL_HEAD = {"prototypes": 1024, "hidden": 256}


class Check:
    """What a stage is given: the check's options, and a folder that all stages share."""

    def __init__(self, stage: str, scratch: Path, options: dict[str, Any]) -> None:
        self.stage = stage
        self.scratch = scratch
        self.options = options
        self.device = options["device"]
        self.is_small = options["small"]
        self.scale = SMALL if self.is_small else FULL
        self.image_folder = scratch / "images"
        self.dataset = scratch / "dataset"

    def images(self) -> list[Path]:
        """Return the images that the stage "images" has prepared."""
        return sorted(self.image_folder.iterdir())

    def row(self, measure: str, value: object) -> Row:
        """Return a row that only informs."""
        return Row(self.stage, measure, str(value))

    def passes(self, measure: str, value: str, aim: str, has_passed: bool) -> Row:
        """Return the row of something that must hold."""
        return Row(self.stage, measure, value, aim, "passed" if has_passed else FAILED)

    def aims(self, measure: str, value: str, aim: str, is_met: bool) -> Row:
        """Return the row of a speed that has an aim, which a rehearsal is not held to."""
        if self.is_small:
            return self.row(measure, value)
        return Row(self.stage, measure, value, aim, "met" if is_met else "missed")


def seconds_of(function: Callable[[], object], rounds: int = 1) -> float:
    """Return the mean time of a call, which must wait for its device."""
    start = time.perf_counter()
    for _ in range(rounds):
        function()
    return (time.perf_counter() - start) / rounds


# Images


def prepare_images(check: Check) -> Iterator[Row]:
    """Gather the images, and make the data set to train on. That needs no GPU, so a fault there spares it."""
    check.image_folder.mkdir()
    if check.options["images"]:
        _link_images(Path(check.options["images"]).absolute(), check.image_folder, check.scale.images)
        yield check.row("Images", f"{len(check.images()):,} of the folder that was named")
    else:
        _draw_images(check.image_folder, check.scale.images)
        yield check.row("Images", f"{len(check.images()):,} synthetic ones, of {FRAME_SIZE[0]} x {FRAME_SIZE[1]}")
    recipe = lemonkit.load_recipe("base", gpu_learning.PLAIN_CURATION)
    lemonkit.curate(check.images()[: check.scale.training_images], check.dataset, recipe)


def _link_images(source: Path, folder: Path, count: int) -> None:
    """Link to the first images under a folder, by numbers, which keep their names out of the logs."""
    images = (file for file in sorted(source.rglob("*")) if not file.name.startswith(".") and is_still_image(file))
    for number, image in enumerate(itertools.islice(images, count)):
        (folder / f"{number:05}{image.suffix}").symlink_to(image)
    if not any(folder.iterdir()):
        raise lemonkit.LemonError(f"{source}: holds no images")


def _draw_images(folder: Path, count: int) -> None:
    """Write views of the demo's synthetic tissue, each with a made-up name burned in."""
    tissues = [Tissue(organ, seed) for seed, organ in enumerate(ORGANS.values())]

    def draw(number: int) -> None:
        view = tissues[number % len(tissues)].view(1.7 * number)
        image = resize(view.clip(0, 255).astype(np.uint8), *FRAME_SIZE)
        cv2.putText(image, f"SYNTHETIC  DOE, JANE  {number}", (220, 400), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255,) * 3)
        (folder / f"{number:05}.jpg").write_bytes(encode_jpeg(image, 90))

    with ThreadPoolExecutor() as pool:
        list(pool.map(draw, range(count)))


# Checks


def run_tests(check: Check) -> Iterator[Row]:
    """Run tests/cuda. With a GPU, a run in which none has passed is a failure."""
    report = check.scratch / "tests.xml"
    command = [sys.executable, "-m", "pytest", "tests/cuda", "--verbose", "--durations=10", "-p", "no:cacheprovider"]
    if (check.scratch / ROOMY_MARKER).exists():
        command.append(f"--numprocesses={TEST_PROCESSES}")
    status = subprocess.run([*command, f"--junit-xml={report}"], cwd=ROOT, check=False).returncode
    counts = ElementTree.parse(report).find("testsuite").attrib
    failed = int(counts["failures"]) + int(counts["errors"])
    skipped = int(counts["skipped"])
    passed = int(counts["tests"]) - failed - skipped
    summary = f"{passed} passed, {failed} failed, {skipped} skipped"
    if status == 0 and not passed and check.device == "cpu":
        yield check.row("CUDA tests", f"{summary}: they need a GPU")
    else:
        yield check.passes("CUDA tests", summary, "none fails", status == 0 and passed > 0)


def check_learning(check: Check) -> Iterator[Row]:
    """Train a small ViT from random weights, and compare its features with those that it began with."""
    learning_rate = check.options["learning_rate"]
    if learning_rate is None:
        learning_rate = gpu_learning.LEARNING_RATE
    before, after = gpu_learning.accuracy_before_and_after(check.scratch / "learning", check.device, learning_rate)
    yield check.passes(
        "k-NN accuracy of a small ViT on synthetic patterns, before and after DINOv2",
        f"{before:.2f}, {after:.2f}",
        f"a gain of {gpu_learning.MIN_GAIN}",
        after - before >= gpu_learning.MIN_GAIN,
    )


# Training


def _pretraining(check: Check, recipe_name: str) -> Pretraining:
    settings: dict[str, Any] = {"pretrain.batch_size": BATCH_SIZES[recipe_name]}
    if check.is_small:
        settings = {"pretrain.batch_size": 8, "pretrain.backbone": SMALL_BACKBONES[recipe_name]}
        settings |= {"augmentation.multicrop": SMALL_VIEWS, "augmentation.lemonfm": SMALL_VIEWS}
        settings |= {"objective.dino": SMALL_HEAD, "objective.dinov2": SMALL_HEAD}
    return lemonkit.load_recipe(recipe_name, settings, device=check.device).pretraining()


def compile_training(recipe_name: str, check: Check) -> Iterator[Row]:
    """Take a first step, which leaves its kernels in torch.compile's cache for the timed stage."""
    with open_trainer(lemonkit.open_dataset(check.dataset), _pretraining(check, recipe_name), check.device) as trainer:
        [batch] = trainer.loader.batches(range(1), 0, trainer.rank.device)
        seconds = seconds_of(partial(trainer.train_step, 0, batch))
    yield check.row("Seconds of the first step, with nothing compiled", f"{seconds:.0f}")


def time_training(recipe_name: str, min_peak_fraction: float | None, check: Check) -> Iterator[Row]:
    """Time a paper's recipe on one device."""
    pretraining = _pretraining(check, recipe_name)
    options = pretraining.options
    compiled = "compiled" if options.compile else "not compiled"
    yield check.row("Recipe", f"{recipe_name}, {options.backbone}, batches of {options.batch_size}, {compiled}")
    speed = measure_training(lemonkit.open_dataset(check.dataset), pretraining, check.device, check.scale.timed_steps)
    yield check.row("Seconds of the first step", f"{speed.first_step_seconds:.0f}")
    yield check.row("Frames a second", f"{speed.frames_per_second:,.0f}")
    yield check.row("TFLOP/s", f"{speed.tflops:.3g}")

    peak = check.options["peak"]
    if peak is None and check.device != "cpu":
        peak = known_peak(torch.cuda.get_device_name())
    if peak is None:
        yield check.row("Of peak FLOPs", "unknown without --peak")
    elif min_peak_fraction is None:
        yield check.row("Of peak FLOPs", f"{speed.tflops / peak:.1%}")
    else:
        fraction = speed.tflops / peak
        yield check.aims("Of peak FLOPs", f"{fraction:.1%}", f"{min_peak_fraction:.0%}", fraction >= min_peak_fraction)

    waiting = speed.waiting_fraction
    aim = f"under {MAX_WAITING_FRACTION:.0%}"
    yield check.aims("Time waiting for data", f"{waiting:.1%}", aim, waiting < MAX_WAITING_FRACTION)
    if speed.peak_gibibytes is not None:
        yield check.row("Peak memory, GiB", f"{speed.peak_gibibytes:.1f}")


# Curation and features


def _curation_recipe(check: Check) -> tuple[Recipe, Row]:
    """Return the default curation, with a random embedder if its weights are not here, and a row that says which."""
    recipe = lemonkit.load_recipe("endodino", device=check.device)
    try:
        recipe.curation().embedder.load()
    except lemonkit.LemonError:
        # These two are a dot product with each embedding, and mean nothing without the weights.
        filters = [name for name in recipe.curate.filters if name not in ("storyboard", "inside")]
        settings = {"curate.embedder": "random:vit_small_patch14_reg4_dinov2", "curate.filters": filters}
        note = "random, since DINOv2's are not on this machine; they take the same time"
        return lemonkit.load_recipe("endodino", settings, device=check.device), check.row("Embedder's weights", note)
    return recipe, check.row("Embedder's weights", "DINOv2's")


def time_models(check: Check) -> Iterator[Row]:
    """Time curation's three networks in one process, with the copies to and from the device, on prepared inputs."""
    recipe, weights_row = _curation_recipe(check)
    yield weights_row
    embedder = Embedder(recipe.curation().embedder, check.device)
    files = itertools.islice(itertools.cycle(check.images()), check.scale.model_frames)
    frames = [resize(read_image(file), *FRAME_SIZE) for file in files]

    def calls_on(batch: list[RGBImage]) -> dict[str, Callable[[], object]]:
        whole_frame = np.ones(batch[0].shape[:2], bool)
        return {
            "lettering network": partial(lettering_maps, batch, check.device),
            "inset network": partial(inset_maps, batch, whole_frame, check.device),
            "embedder": partial(embedder, [resize(frame, embedder.size(), embedder.size()) for frame in batch]),
        }

    def seconds_per_frame(batch: list[RGBImage]) -> dict[str, float]:
        seconds = {}
        for name, call in calls_on(batch).items():
            call()  # loads the network, and chooses its kernels
            seconds[name] = seconds_of(call, check.scale.model_rounds) / len(batch)
        return seconds

    in_batches = seconds_per_frame(frames)
    for name, seconds in in_batches.items():
        yield check.row(f"Frames a second, {name}", f"{1 / seconds:,.0f}")
    rate = 1 / sum(in_batches.values())
    aim = MIN_MODEL_FRAMES_PER_SECOND
    yield check.aims("Frames a second, all three", f"{rate:,.0f}", f"{aim:,}", rate >= aim)
    one_at_a_time = seconds_per_frame(frames[:1])
    yield check.row("The same, one frame at a time", f"{1 / sum(one_at_a_time.values()):,.0f}")


def time_curation(check: Check) -> Iterator[Row]:
    """Time the whole curation of the images, with the default workers on every GPU."""
    recipe, _ = _curation_recipe(check)
    output = check.scratch / "curated"
    seconds = seconds_of(partial(lemonkit.curate, check.image_folder, output, recipe))
    dataset = lemonkit.open_dataset(output)
    yield check.row("Images a second, with the workers' start", f"{len(check.images()) / seconds:,.1f}")
    painted = sum(bool(boxes) for boxes in dataset.frames["boxes"].to_pylist())
    if check.options["images"]:
        yield check.passes("Images that were read", f"{len(dataset.frames):,}", "some", len(dataset.frames) > 0)
    else:
        count = len(check.images())
        yield check.passes("Images with something painted out", f"{painted:,} of {count:,}", "all", painted == count)


def time_features(check: Check) -> Iterator[Row]:
    """Time `lemon embed` on the images, with the reading of their files."""
    backbone = check.scale.feature_backbone
    embed = partial(lemonkit.embed, backbone, recipe=lemonkit.load_recipe("endodino", device=check.device))
    embed(check.images()[0], check.scratch / "first-features")  # starts the device
    output = check.scratch / "features"
    seconds = seconds_of(partial(embed, check.image_folder, output))
    features = np.load(output / "features.npy")
    yield check.row(f"Images a second, with the loading of {backbone}", f"{len(features) / seconds:,.0f}")
    shape = " x ".join(map(str, features.shape))
    yield check.passes("Features", shape, "all finite", bool(np.isfinite(features).all()))


STAGES: dict[str, Callable[[Check], Iterator[Row]]] = {
    "images": prepare_images,
    "tests": run_tests,
    "learning": check_learning,
    "compile-vit": partial(compile_training, "endodino"),
    "compile-convnext": partial(compile_training, "lemonfm"),
    "train-vit": partial(time_training, "endodino", MIN_PEAK_FRACTION),
    "train-convnext": partial(time_training, "lemonfm", None),
    "models": time_models,
    "curation": time_curation,
    "features": time_features,
}
