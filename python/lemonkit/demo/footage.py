"""Cuts the demo's synthetic recordings, with the faults that a real archive has."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from lemonkit._io.images import RGBImage, encode_jpeg
from lemonkit._io.progress import progress_bar
from lemonkit.demo.canvas import HEIGHT, WIDTH, FloatImage, X, Y
from lemonkit.demo.instruments import INSTRUMENTS
from lemonkit.demo.tissue import ORGANS, Tissue
from lemonkit.errors import LemonError

Shot = tuple[float, Callable[[float], RGBImage]]  # seconds, and the image at a time
FPS = 5
SECONDS_PER_INSTRUMENT = 6
LABELLED_ORGANS = ("gallbladder", "peritoneum", "omentum")
LABELLED_PATIENTS = range(101, 116)
FRAMES_PER_CLASS = 2  # of each patient
BORDER = np.hypot(X, Y) > 0.6


def recordings() -> dict[str, list[Shot]]:
    """Return the shots of each video. One kind of scene dominates, so that there is something to balance."""
    parked = (6, inside("liver", 3, parked=True))
    return {
        "laparoscopy_1": [(4, title_card), *_operation("liver", 1), (6, theatre), *_operation("fat", 2)],
        "laparoscopy_2": [(4, title_card), *_operation("liver", 3), *_operation("fat", 6), parked],
        "colonoscopy": [(4, theatre), (16, inside("bowel", 4))],
        "lecture": [(4, title_card), (12, slide)],
    }


def _operation(organ: str, patient: int) -> list[Shot]:
    """Return a shot of each instrument in turn."""
    tissue = Tissue(ORGANS[organ], patient)
    return [(SECONDS_PER_INSTRUMENT, partial(_operating, tissue, instrument)) for instrument in INSTRUMENTS]


def _operating(tissue: Tissue, instrument: str, time: float) -> RGBImage:
    start = 40 * INSTRUMENTS.index(instrument)
    return _through_the_scope(tissue.view(start + 3 * time, instrument))


def render_footage(folder: Path) -> None:
    """Write `videos/`, and `instruments/CLASS/CASE/` of other synthetic patients."""
    videos = recordings()
    (folder / "videos").mkdir(parents=True)
    with progress_bar("Drawing synthetic videos", len(videos) + len(LABELLED_PATIENTS)) as bar:
        for name, shots in videos.items():
            write_video(folder / "videos" / f"{name}.mp4", shots)
            bar.advance()
        for patient in LABELLED_PATIENTS:
            _write_labelled_images(folder / "instruments", patient)
            bar.advance()


def _write_labelled_images(folder: Path, patient: int) -> None:
    """Write images of each instrument in one patient, so that the tissue does not tell the class.

    As at another hospital, the organs are not those of the videos, and the scope fills the frame.
    """
    organ = LABELLED_ORGANS[patient % len(LABELLED_ORGANS)]
    tissue = Tissue(ORGANS[organ], patient)
    rng = np.random.default_rng(patient)
    for instrument in INSTRUMENTS:
        case_folder = folder / instrument / f"patient_{patient}"
        case_folder.mkdir(parents=True)
        for frame, time in enumerate(rng.uniform(0, 1000, FRAMES_PER_CLASS)):
            image = tissue.view(time, instrument).clip(0, 255).astype(np.uint8)
            (case_folder / f"{frame}.jpg").write_bytes(encode_jpeg(image, 90))


def write_video(path: Path, shots: Sequence[Shot]) -> None:
    """Write shots as an MP4 file, with a made-up name burned into each frame."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), FPS, (WIDTH, HEIGHT))
    if not writer.isOpened():
        raise LemonError(f"{path}: cannot be written")
    for seconds, draw in shots:
        for frame in range(round(seconds * FPS)):
            image = draw(frame / FPS)
            _draw_text(image, "SYNTHETIC  DOE, JANE  1970-01-01", (8, HEIGHT - 12), 0.45)
            writer.write(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    writer.release()


def inside(organ: str, patient: int, parked: bool = False) -> Callable[[float], RGBImage]:
    """Return a function that draws a patient's organ at a time. A `parked` scope barely moves."""
    tissue = Tissue(ORGANS[organ], patient)
    return lambda time: _through_the_scope(tissue.view(30 + time / 100 if parked else time))


def title_card(time: float) -> RGBImage:
    """Draw a recorder's opening card, with a made-up name."""
    card = np.full((HEIGHT, WIDTH, 3), (15, 35, 90), np.uint8)
    for line, text in enumerate(["Example General Hospital", "Patient: DOE, JANE", "Synthetic recording"]):
        _draw_text(card, text, (50, 100 + 45 * line), 0.8)
    return card


def slide(time: float) -> RGBImage:
    """Draw a lecture's slide, which changes every four seconds."""
    page = np.full((HEIGHT, WIDTH, 3), 245, np.uint8)
    _draw_text(page, "Cases per year", (40, 50), 0.9, (20, 20, 20))
    for bar, height in enumerate(np.random.default_rng(int(time / 4)).integers(30, 170, 7)):
        cv2.rectangle(page, (50 + 55 * bar, 250 - int(height)), (85 + 55 * bar, 250), (50, 110, 190), cv2.FILLED)
    return page


def theatre(time: float) -> RGBImage:
    """Draw what a scope sees outside the body: a tiled wall, a lamp and a masked face."""
    room = np.full((HEIGHT, WIDTH, 3), (170, 200, 205), np.uint8)
    shift = int(50 * np.sin(time))
    room[::40] = 120
    room[:, shift % 40 :: 40] = 120
    x = WIDTH // 2 + shift
    for centre, axes, start, colour in [
        ((x - 130, 50), (60, 25), 0, (255, 255, 240)),
        ((x, 300), (120, 100), 0, (40, 130, 130)),
        ((x, 140), (50, 65), 0, (220, 175, 145)),
        ((x, 118), (54, 50), 180, (50, 90, 170)),
        ((x, 178), (44, 30), 0, (190, 225, 240)),
        ((x - 20, 134), (7, 4), 0, (40, 30, 30)),
        ((x + 20, 134), (7, 4), 0, (40, 30, 30)),
    ]:
        cv2.ellipse(room, centre, axes, 0, start, 360, colour, cv2.FILLED, cv2.LINE_AA)
    return _through_the_scope(room)


def _through_the_scope(scene: FloatImage | RGBImage) -> RGBImage:
    return np.where(BORDER[..., None], 0, scene.clip(0, 255)).astype(np.uint8)


def _draw_text(
    image: RGBImage, text: str, origin: tuple[int, int], size: float, colour: Sequence[int] = (255,) * 3
) -> None:
    cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, size, colour, 1, cv2.LINE_AA)
