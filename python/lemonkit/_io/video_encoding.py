"""Writes images as an H.264 video, through the ffmpeg command."""

import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from lemonkit._io.images import RGBImage
from lemonkit.errors import LemonError

# With its look-ahead put back, this preset takes half the time of "veryfast", for files that are a fifth larger.
DEFAULT_QUALITY = "-preset superfast -mbtree 1 -rc-lookahead 10 -crf 18"


def require_ffmpeg() -> None:
    """Raise LemonError if the ffmpeg command is not installed."""
    if not shutil.which("ffmpeg"):
        raise LemonError("writing videos needs the ffmpeg command")


def encode_video(
    images: Iterable[RGBImage], size: tuple[int, int], fps: float, path: Path, quality: str = DEFAULT_QUALITY
) -> None:
    """Write images of one size (width, height) as an MP4 file. `quality` holds the options of x264.

    FFmpeg is given nothing but pixels, so no tag or sound can pass from the source.
    """
    width, height = size
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i -"
    colour = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2,scale=out_color_matrix=bt709 -colorspace bt709 -pix_fmt yuv420p"
    codec = f"-c:v libx264 {quality} -movflags +faststart -f mp4"
    command = ["ffmpeg", "-v", "error", *f"{source} {colour} {codec}".split(), f"file:{path}"]
    with TemporaryFile() as log:
        with suppress(BrokenPipeError), subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log) as ffmpeg:
            assert ffmpeg.stdin
            for image in images:
                ffmpeg.stdin.write(np.ascontiguousarray(image).data)
        if ffmpeg.returncode:
            log.seek(0)
            cause = log.read().decode(errors="replace").strip()
            raise LemonError(f"{path.parent}: ffmpeg failed: {cause}")
