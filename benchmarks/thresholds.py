"""Measures how similar an embedder finds copies, neighbours and strangers, from which its thresholds are set.

    python benchmarks/thresholds.py [EMBEDDER...]

Each frame is cropped to its field of view, as curation does.
"""

import argparse
from pathlib import Path

import numpy as np

import lemon_core as lc
from common import print_header, print_row, real_data
from lemonkit._io.images import RGBImage, as_boxes, crop_black_borders, decode_image, encode_jpeg, read_image, resize
from lemonkit.curation import Embedder
from lemonkit.curation.video.render import FrameRenderer
from lemonkit.plugins import Backbone, Filter, open_media

THRESHOLDS = (0.86, 0.9, 0.94, 0.95, 0.97)
OVERLAPPING = ("cholec43_a.mp4", "cholec43_b.mp4")
OVERLAP_SECONDS = 20  # the second cut's first seconds, all of which the first cut has


def cropped(images: list[RGBImage]) -> list[RGBImage]:
    """Return images of one video, cropped to its field of view."""
    mask = Filter.create("picture").narrow(images[:: max(1, len(images) // 16)], np.ones(images[0].shape[:2], bool))
    return [FrameRenderer(mask, jpeg_quality=100).render(image, as_boxes([])) for image in images]


def sampled(path: Path) -> list[RGBImage]:
    """Return a video's frames, at one a second."""
    return [frame.pixels for frame in open_media(path, short_side=480).sample(1)]


def benchmarks_copy(frame: RGBImage) -> RGBImage:
    """Return a frame as a benchmark might hold it, and as the count of leaks reads it."""
    height, width = frame.shape[:2]
    small = resize(frame, 448, round(448 * height / width))
    return crop_black_borders(decode_image(encode_jpeg(small, 75), "a copy"))


def main() -> None:
    """Print, for each embedder, the share of each kind of frame that lies above each threshold."""
    parser = argparse.ArgumentParser()
    parser.add_argument("embedders", nargs="*", default=["dinov2-small", "dinov2-fast"])
    whole = {path.name: sampled(path)[:120] for path in sorted(real_data().glob("videos/endoscopic/*"))}
    videos = {name: cropped(frames) for name, frames in whole.items()}
    copies = [benchmarks_copy(frame) for frames in whole.values() for frame in frames[::4]]
    strangers = [
        crop_black_borders(read_image(file)) for file in sorted(real_data().glob("m2cai16-tools/*/*.jpg"))[::8]
    ]
    polyps = [cropped([read_image(file)])[0] for file in sorted(real_data().glob("Kvasir-SEG/images/*"))[:250]]

    for name in parser.parse_args().embedders:
        embed = Embedder(Backbone.named(name), "cpu")
        embeddings = {video: embed(frames) for video, frames in videos.items()}
        everything = np.concatenate(list(embeddings.values()))
        first_cut, second_cut = (embeddings[video] for video in OVERLAPPING)
        best_matches = {
            "The overlap of two cuts": (second_cut[:OVERLAP_SECONDS] @ first_cut.T).max(axis=1),
            "Shrunk and compressed copies": (embed(copies) @ everything.T).max(axis=1),
            "Frames of other operations": (embed(strangers) @ everything.T).max(axis=1),
        }
        print_header(name, *map(str, THRESHOLDS))
        for kind, similarities in best_matches.items():
            print_row([kind, *(f"{np.mean(similarities > threshold):.1%}" for threshold in THRESHOLDS)])
        for kind, rows in {"Set aside of the videos": everything, "Set aside of Kvasir-SEG": embed(polyps)}.items():
            shares = [1 - len(set(lc.representatives(rows, threshold))) / len(rows) for threshold in THRESHOLDS]
            print_row([kind, *(f"{share:.1%}" for share in shares)])


if __name__ == "__main__":
    main()
