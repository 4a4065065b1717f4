"""Makes the archive of the stress and kill runs: the test videos in other formats, of which some are damaged."""

import random
import subprocess
from pathlib import Path
from typing import NamedTuple

from common import INPUTS, real_data


class Transcoding(NamedTuple):
    """One way to copy a video. `effect` is an ffmpeg filter, so that the copies are not all near-duplicates."""

    suffix: str
    fps: float
    scale: float
    effect: str
    codec: str

    def ffmpeg_options(self) -> list[str]:
        """Return the options for one output of ffmpeg."""
        size = f"2*trunc(iw*sar*{self.scale}/2):2*trunc(ih*{self.scale}/2)"
        return ["-an", "-vf", f"fps={self.fps},scale={size},setsar=1,{self.effect}", *self.codec.split()]


X264 = "-c:v libx264 -preset ultrafast -crf 24"
TRANSCODINGS = [
    Transcoding("mp4", 30, 1.0, "null", f"{X264} -g 60"),
    Transcoding("mkv", 10, 0.75, "hflip", X264),
    Transcoding("mov", 12, 0.5, "vflip", f"{X264} -bf 2"),
    Transcoding("ts", 15, 0.6, "hflip,vflip", X264),
    Transcoding("avi", 8, 0.8, "hue=h=12", "-c:v mpeg4 -q:v 4"),
    Transcoding("mpg", 25, 0.5, "hflip,hue=h=-12", "-c:v mpeg2video -q:v 4"),
    Transcoding("wmv", 6, 0.7, "eq=gamma=1.3", "-c:v wmv2 -q:v 4"),
    Transcoding("webm", 5, 0.5, "eq=gamma=0.8", "-c:v libvpx -deadline realtime -cpu-used 16 -b:v 600k"),
    Transcoding("avi", 2, 1.0, "crop=iw*0.8:ih*0.8", "-c:v mjpeg -q:v 4"),
    Transcoding("m4v", 7.5, 0.9, "transpose", X264),
]


def make_archive() -> Path:
    """Return a folder with ten transcoded copies of each test video, in which every eleventh file is damaged."""
    folder = INPUTS / "archive"
    if folder.exists():
        return folder
    unfinished = INPUTS / "archive.partial"
    unfinished.mkdir(parents=True, exist_ok=True)
    for video in sorted(real_data().glob("videos/*/*")):
        command: list[str | Path] = ["ffmpeg", "-v", "fatal", "-y", "-i", video]
        for number, transcoding in enumerate(TRANSCODINGS):
            command += [*transcoding.ffmpeg_options(), unfinished / f"{video.stem}-{number}.{transcoding.suffix}"]
        subprocess.run(command, check=True)
    for number, file in enumerate(sorted(unfinished.iterdir())[5::11]):
        file.write_bytes(damage(file.read_bytes(), number))
    return unfinished.rename(folder)


def damage(content: bytes, number: int) -> bytes:
    """Return a file's content with a hole of zeros, truncated, or replaced by noise, in turn by `number`."""
    third = len(content) // 3
    if number % 3 == 0:
        hole = third // 4
        return content[:third] + bytes(hole) + content[third + hole :]
    if number % 3 == 1:
        return content[: 2 * third]
    return random.Random(number).randbytes(third)
