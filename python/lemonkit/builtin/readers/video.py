"""The reader of video files."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import lemon_core as lc
from lemonkit.plugins import (
    STORYBOARD_SIDE,
    DecodeSettings,
    FrameStream,
    Reader,
    RGBImage,
    call_decoder,
    stream_from_decoder,
    stream_in_process,
)

VIDEO_SUFFIX = re.compile(
    r"\.(3gp|asf|avi|dv|flv|h26[45]|hevc|m2ts?|m[24]v|mkv|mov|mp4|mpe?g|m?ts|mxf|ogv|vob|webm|wmv)", re.IGNORECASE
)


class VideoReader(Reader):
    """Reads videos with lemon_core, which decodes only what the requested frames depend on.

    The decoder runs in a subprocess, so a file that crashes or hangs it is set aside like any other bad file.
    """

    is_fallback = True  # FFmpeg knows a video by its content, and recorders use extensions of all kinds

    def accepts(self, path: Path) -> bool:
        """Accept the common extensions of video containers."""
        return bool(VIDEO_SUFFIX.fullmatch(path.suffix))

    def locate(self, path: Path) -> Path | lc.FileParts:
        """Return where in a file its video lies. Here, that is all of it."""
        return path

    def is_still(self, path: Path) -> bool:
        """Say no without opening the file."""
        return False

    def media_info(self, path: Path) -> lc.VideoInfo:
        """Read the container's header. If it states no duration, as after a recorder's crash, read the packets too."""
        info = call_decoder(lc.probe, self.locate(path))
        return replace(info, duration=info.duration or self.scan(path).duration)

    def read_frames(self, path: Path, times: Sequence[float]) -> Iterable[RGBImage]:
        """Decode frames at their full size."""
        return (frame.pixels for frame in self.frames_at(path, times, DecodeSettings()))

    def frames_at(self, path: Path, times: Sequence[float], settings: DecodeSettings) -> FrameStream:
        """Decode frames with their true times, also at a variable frame rate."""
        arguments = (times, settings.size, settings.threads)
        return _stream(settings, lc.stream_frames, self.locate(path), *arguments)

    def sample(self, path: Path, fps: float, tolerance: float, settings: DecodeSettings) -> FrameStream:
        """Decode the cheapest frame within the tolerance of each time, which is often a keyframe."""
        arguments = (fps, settings.size, tolerance, settings.threads)
        return _stream(settings, lc.sample_frames, self.locate(path), *arguments)

    def storyboard(self, path: Path, settings: DecodeSettings) -> Sequence[RGBImage]:
        """Decode the cheapest frame near each of the 16 times, in one call."""
        if settings.size:
            width, height = settings.size
        else:
            info = self.media_info(path)
            width, height = info.width, info.height
        grid = (STORYBOARD_SIDE, STORYBOARD_SIDE)
        board_size = (STORYBOARD_SIDE * width, STORYBOARD_SIDE * height)
        exact = False
        board = call_decoder(lc.storyboard, self.locate(path), grid, board_size, exact, settings.threads)
        tiles = []
        for row in np.vsplit(board, STORYBOARD_SIDE):
            tiles += [np.ascontiguousarray(tile) for tile in np.hsplit(row, STORYBOARD_SIDE)]
        return tiles

    def scan(self, path: Path) -> lc.VideoContents:
        """Read every packet, and decode none."""
        return call_decoder(lc.scan, self.locate(path))


def _stream(
    settings: DecodeSettings, function: Callable[..., lc.FrameIterator], path: Path | lc.FileParts, *arguments: Any
) -> FrameStream:
    """Start one of lemon_core's frame iterators, in a subprocess unless the settings say otherwise."""
    if settings.isolated:
        return stream_from_decoder(function, path, *arguments)
    return stream_in_process(function, path, *arguments)
