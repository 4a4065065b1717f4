"""Measures how well stereo and the cuts within a recording are told from ordinary footage.

python benchmarks/archives.py

No real stereo footage and no recorder's pieces are at hand. A cut is any pair of adjacent frames of a test video.
"""

import itertools
from pathlib import Path
from typing import NamedTuple

from common import print_header, print_row, real_data
from lemonkit._io.images import RGBImage, read_image
from lemonkit.curation.ingest import cuts
from lemonkit.curation.video.stereo import find_stereo_layout
from lemonkit.plugins import open_media

MIN_FPS = 20
SECONDS_BETWEEN_STRANGERS = 4


class Cut(NamedTuple):
    before_last: RGBImage
    last: RGBImage
    following: RGBImage


def cuts_in(path: Path, lost_frames: int) -> list[Cut]:
    """Return a cut at each second of a video, at which the recorder loses some frames."""
    video = open_media(path, short_side=cuts.SHORT_SIDE)
    frames = list(video.sample(1))[:-1]
    gap = (lost_frames + 1.1) / video.info.fps
    following = video.frames_at(frame.time + gap for frame in frames[1:])
    pairs = itertools.pairwise(frame.pixels for frame in frames)
    return [Cut(*pair, frame.pixels) for pair, frame in zip(pairs, following, strict=True)]


def operation_of(path: Path) -> str:
    return path.stem.split("_")[0]


def main() -> None:
    """Print how often each test says yes."""
    videos = [path for path in sorted(real_data().glob("videos/endoscopic/*")) if open_media(path).info.fps >= MIN_FPS]
    print_header("Test", "Tried", "Said yes")
    for lost_frames in 7, 0:
        cuts_by_video = {path: cuts_in(path, lost_frames) for path in videos}
        answers = [cuts.scene_goes_on(*cut) for each in cuts_by_video.values() for cut in each]
        print_row([f"The scene goes on, with {lost_frames} frames lost", len(answers), sum(answers)])

    answers = []
    for (path, ends), (other, starts) in itertools.permutations(cuts_by_video.items(), 2):
        if operation_of(path) != operation_of(other):
            pairs = itertools.product(ends[::SECONDS_BETWEEN_STRANGERS], starts[::SECONDS_BETWEEN_STRANGERS])
            answers += [cuts.scene_goes_on(end.before_last, end.last, start.following) for end, start in pairs]
    print_row(["The scene goes on, in another operation", len(answers), sum(answers)])

    images = [path for path in real_data().rglob("*.jpg") if "masks" not in path.parts]
    answers = [find_stereo_layout([read_image(path)]) is not None for path in images]
    print_row(["An ordinary image is stereo", len(answers), sum(answers)])


if __name__ == "__main__":
    main()
