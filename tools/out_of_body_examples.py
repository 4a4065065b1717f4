"""The labelled images that the out-of-body classifier is fitted and tested on.

Each has a source, which is the collection that it comes from. Cross-validation leaves out one source at a time.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from demo_tissue import demo_tissue_views
from lemonkit._io.images import RGBImage, as_boxes, bounding_slices, paint_boxes_black, read_image, resize
from lemonkit.curation.video.render import FrameRenderer
from lemonkit.demo.footage import BORDER
from lemonkit.plugins.filters import Filter
from lemonkit.plugins.media import open_media
from out_of_body_synthetic import (
    composite,
    drape_view,
    in_colours_of,
    no_signal_card,
    red_out,
    scope_view,
    skin_view,
    trocar_view,
    wet_foil_view,
    with_inset,
    with_recorder_graphics,
)

# Model-labelled, in seconds: the one trip out of the body, and that trip with its ambiguous ends.
OUTSIDE_SPANS = {"cholec01_part2.mp4": (317.4, 329.3)}
NOT_INSIDE_SPANS = {"cholec01_part2.mp4": (315.9, 330.8)}
TRIP_SOURCE = "Cholec80"
TRIP_FPS = 25
TRIP_MARGIN = 12  # seconds; the `inside` filter has other rules for a clip of under ten
SLIDES_WITH_SURGERY = ("_b3f2", "_0219", "_377c", "_a408", "_3eb5", "_2365", "_b499")  # the ends of their names
BLACK_LEVEL = 12  # the mean grey level up to which a frame is left out
SHORT_SIDE = 480  # as curation samples frames
# The numbers of synthetic examples:
NO_SIGNAL_CARDS = 40
PAINTED_STEP = 3
PAINTED_SIDE = 224
DRAPES = 150
SKIN_VIEWS = 200
RECOLOURED_PER_SOURCE = 150
FOILS_PER_SOURCE = 25
TROCARS_PER_SOURCE = 15
RED_OUTS_PER_SOURCE = 15
COMPOSITES_PER_SOURCE = 30
RECORDER_GRAPHICS_PER_SOURCE = 30
INSET_SOURCES = ["Other videos", "Other videos", "Groceries", "Web videos"]  # drawn from uniformly


@dataclass(frozen=True)
class FileGroup:
    """Files of one source and one class.

    Attributes:
        pattern: Their glob pattern within DATA.
        step: The step between the images that are taken, in files, or in seconds for videos.
        augmentations: The number of random views that each image also gives.
    """

    source: str
    pattern: str
    is_inside: bool
    step: float
    augmentations: int


FILE_GROUPS = [
    FileGroup("Web videos", "frames/inside/web/*.jpg", is_inside=True, step=1, augmentations=3),
    FileGroup("Web videos", "frames/outside/web/*.jpg", is_inside=False, step=1, augmentations=6),
    FileGroup("Kvasir-SEG", "Kvasir-SEG/images/*.jpg", is_inside=True, step=5, augmentations=2),
    FileGroup("Cholec80", "videos/endoscopic/cholec01*", is_inside=True, step=6, augmentations=1),
    FileGroup("Cholec80", "videos/endoscopic/cholec01_part2.mp4", is_inside=False, step=0.2, augmentations=3),
    FileGroup("Cholec80", "videos/endoscopic/cholec[1-4]*", is_inside=True, step=3, augmentations=1),
    FileGroup("AutoLaparo", "videos/endoscopic/hysterectomy*", is_inside=True, step=1, augmentations=2),
    FileGroup("Robotic clips", "videos/endoscopic/robotic*", is_inside=True, step=1.5, augmentations=1),
    FileGroup("GI clips", "videos/endoscopic/colonoscopy*", is_inside=True, step=1, augmentations=1),
    FileGroup("GI clips", "videos/endoscopic/polyp*", is_inside=True, step=1, augmentations=1),
    FileGroup("m2cai16", "m2cai16-tools/*/v0[135]_*.jpg", is_inside=True, step=2, augmentations=1),
    FileGroup("Gastroscopy", "scopes/gastroscopy/*.jpg", is_inside=True, step=1, augmentations=1),
    FileGroup("Fujifilm screens", "scopes/fujifilm-screens/*.jpg", is_inside=True, step=1, augmentations=2),
    FileGroup("ScopeGuide screens", "scopes/scopeguide/*.jpg", is_inside=True, step=1, augmentations=2),
    FileGroup("Bowel preparation", "scopes/bowel-preparation/*.jpg", is_inside=True, step=1, augmentations=3),
    FileGroup("DeSmoke-LAP", "scopes/robotic/*.avi", is_inside=True, step=1, augmentations=1),
    FileGroup("Laryngoscopy", "scopes/laryngoscopy/*.mp4", is_inside=True, step=1, augmentations=3),
    FileGroup("Flowers", "frames/outside/flowers/*.jpg", is_inside=False, step=1, augmentations=6),
    FileGroup("Groceries", "frames/outside/grocery/*.jpg", is_inside=False, step=1, augmentations=8),
    FileGroup("Other videos", "videos/other/*", is_inside=False, step=1, augmentations=6),
]


@dataclass(frozen=True)
class LabelledExample:
    """An image and its label.

    Attributes:
        is_real: Whether it is neither augmented nor synthetic. Only such examples are tested on.
        inset_source: For a composite, the source of its insets.
        shows_both: Whether it is a slide with much surgery on it, so that a crop could be of either class.
        is_unmasked: Whether it has what the region filters would paint out, so that only `storyboard` learns from it.
        video: For a real frame of a video, the name of the file. `time` is then its time in seconds.
    """

    image: RGBImage
    source: str
    is_inside: bool
    is_real: bool = False
    inset_source: str | None = None
    video: str | None = None
    time: float = 0
    shows_both: bool = False
    is_unmasked: bool = False


ImagesBySource = dict[str, list[RGBImage]]


def training_examples(data: Path, cropped: bool = True) -> Iterator[LabelledExample]:
    """Yield each real example with its augmentations, and then the synthetic examples.

    Frames of videos are `cropped` to the field of view, as curation crops them, or else are whole.
    """
    rng = np.random.default_rng(0)
    inside_images: ImagesBySource = defaultdict(list)
    outside_images: ImagesBySource = defaultdict(list)
    unambiguous = []
    for group in FILE_GROUPS:
        images_of_class = inside_images if group.is_inside else outside_images
        min_area = 0.15 if group.is_inside else 0.05
        for example in real_examples(data, group, cropped):
            yield example
            if example.shows_both:
                continue
            unambiguous.append(example)
            images_of_class[group.source].append(example.image)
            for _ in range(group.augmentations):
                view = scope_view(example.image, (min_area, 0.5), rng)
                yield LabelledExample(view, group.source, group.is_inside)
    yield from _synthetic_examples(inside_images, outside_images, rng)
    yield from demo_examples()
    yield from painted_examples(unambiguous)
    yield from unmasked_examples(unambiguous)


def unmasked_examples(examples: list[LabelledExample]) -> Iterator[LabelledExample]:
    """Yield some real tissue with a name and an inset of something else on it, as the storyboard shows it."""
    rng = np.random.default_rng(0)
    others = [example for example in examples if not example.is_inside]
    for example in [example for example in examples if example.is_inside][::PAINTED_STEP]:
        tissue, other = (resize(each.image, PAINTED_SIDE, PAINTED_SIDE) for each in (example, rng.choice(others)))
        yield LabelledExample(with_inset(tissue, other, rng), example.source, is_inside=True, is_unmasked=True)


def painted_examples(examples: list[LabelledExample]) -> Iterator[LabelledExample]:
    """Yield some real examples with large black boxes anywhere, as the region filters leave them."""
    rng = np.random.default_rng(0)
    for example in examples[::PAINTED_STEP]:
        corners = rng.uniform(-0.05, 0.8, (rng.integers(1, 4), 2))
        extents = rng.uniform(0.06, (0.5, 0.4), corners.shape)
        boxes = as_boxes(PAINTED_SIDE * np.hstack([corners, corners + extents]))
        image = paint_boxes_black(resize(example.image, PAINTED_SIDE, PAINTED_SIDE), boxes)
        yield LabelledExample(image, example.source, example.is_inside)


def demo_examples() -> Iterator[LabelledExample]:
    """Yield the demo's synthetic tissue, as curation crops it."""
    rows, columns = bounding_slices(~BORDER)
    for view in demo_tissue_views():
        yield LabelledExample(np.where(BORDER[..., None], 0, view)[rows, columns], "Demo", is_inside=True)


def held_out_examples(data: Path) -> Iterator[LabelledExample]:
    """Yield frames of CholecT50, which is a benchmark, and so is never fitted on."""
    for file in sorted(data.glob("cholect50-challenge-val/videos/*/*.jpg"))[::4]:
        yield LabelledExample(read_image(file), "CholecT50", is_inside=True, is_real=True)


def trip_examples(data: Path) -> Iterator[LabelledExample]:
    """Yield the frames of the one trip out of the body, and of some seconds on each side."""
    [(name, (start, end))] = OUTSIDE_SPANS.items()
    video = open_media(data / "videos/endoscopic" / name, short_side=SHORT_SIDE)
    renderer = _renderer(list(video.storyboard), cropped=True)
    for frame in video.frames_at(np.arange(start - TRIP_MARGIN, end + TRIP_MARGIN, 1 / TRIP_FPS)):
        image = renderer.render(frame.pixels, as_boxes([]))
        is_outside = _is_of_class(name, frame.time, is_inside=False)
        yield LabelledExample(image, TRIP_SOURCE, not is_outside, is_real=True, video=name, time=frame.time)


def real_examples(data: Path, group: FileGroup, cropped: bool) -> Iterator[LabelledExample]:
    """Yield the images of a group, or the frames of its videos."""
    files = sorted(data.glob(group.pattern))
    if group.pattern.endswith(".jpg"):
        for file in files[:: int(group.step)]:
            image = read_image(file)
            if cropped and group.is_inside:
                image = _renderer([image], cropped).render(image, as_boxes([]))
            shows_both = file.stem.endswith(SLIDES_WITH_SURGERY)
            yield LabelledExample(image, group.source, group.is_inside, is_real=True, shows_both=shows_both)
    else:
        for file in files:
            yield from _video_examples(file, group, cropped)


def _video_examples(file: Path, group: FileGroup, cropped: bool) -> Iterator[LabelledExample]:
    """Yield a video's frames of the group's class."""
    frames = list(open_media(file, short_side=SHORT_SIDE).sample(1 / group.step))
    storyboard = [frame.pixels for frame in frames[:: max(1, len(frames) // 16)]]
    renderer = _renderer(storyboard, cropped)
    for frame in frames:
        if _is_of_class(file.name, frame.time, group.is_inside) and frame.pixels.mean() > BLACK_LEVEL:
            image = renderer.render(frame.pixels, as_boxes([]))
            yield LabelledExample(image, group.source, group.is_inside, is_real=True, video=file.name, time=frame.time)


def _renderer(images: list[RGBImage], cropped: bool) -> FrameRenderer:
    """Return a renderer that crops to the images' field of view, or else one that leaves them whole."""
    mask = np.ones(images[0].shape[:2], bool)
    if cropped:
        field_of_view = Filter.create("picture").narrow(images, mask)
        if field_of_view.any():
            mask = field_of_view
    return FrameRenderer(mask, jpeg_quality=100)


def _is_of_class(video: str, time: float, is_inside: bool) -> bool:
    """Tell whether a frame belongs to a class. In a video with no labelled span, every frame has its group's class."""
    if video not in OUTSIDE_SPANS:
        return True
    if is_inside:
        start, end = NOT_INSIDE_SPANS[video]
        return not start <= time <= end
    start, end = OUTSIDE_SPANS[video]
    return start <= time <= end


def _synthetic_examples(
    inside_images: ImagesBySource, outside_images: ImagesBySource, rng: np.random.Generator
) -> Iterator[LabelledExample]:
    """Yield test cards, drapes, trocars, red-outs, slides, and tissue under a recorder's graphics."""

    def pick(images: list[RGBImage]) -> RGBImage:
        return images[rng.integers(len(images))]

    for _ in range(NO_SIGNAL_CARDS):
        card = no_signal_card(rng)
        yield LabelledExample(card, "Test cards", is_inside=False)
        yield LabelledExample(scope_view(card, (0.5, 1.0), rng), "Test cards", is_inside=False)
    all_tissue = [image for images in inside_images.values() for image in images]
    for source, images in outside_images.items():
        for _ in range(RECOLOURED_PER_SOURCE if source != TRIP_SOURCE else 0):
            yield LabelledExample(in_colours_of(pick(all_tissue), pick(images), rng), source, is_inside=False)
    for _ in range(DRAPES):
        yield LabelledExample(drape_view(rng), "Drapes", is_inside=False)
    for _ in range(SKIN_VIEWS):
        yield LabelledExample(skin_view(rng), "Skin", is_inside=False)
    for source, images in inside_images.items():
        for _ in range(FOILS_PER_SOURCE):
            yield LabelledExample(wet_foil_view(pick(images), rng), "Foil", is_inside=False)
        for _ in range(TROCARS_PER_SOURCE):
            yield LabelledExample(trocar_view(pick(images), rng), source, is_inside=False)
        for _ in range(RED_OUTS_PER_SOURCE):
            yield LabelledExample(red_out(pick(images), rng), source, is_inside=True)
        for inset_source in rng.choice(INSET_SOURCES, COMPOSITES_PER_SOURCE).tolist():
            image = composite(pick(images), pick(outside_images[inset_source]), rng)
            yield LabelledExample(image, source, is_inside=False, inset_source=inset_source)
    for source, images in inside_images.items():
        for _ in range(RECORDER_GRAPHICS_PER_SOURCE):
            yield LabelledExample(with_recorder_graphics(pick(images), rng), source, is_inside=True)
