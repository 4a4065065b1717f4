"""Colour, shape and orientation."""

import struct

import numpy as np
import pytest

import lemon_core as lc
from clips import HEIGHT, WIDTH, encode, numbered, reference_frames

TISSUE = (200, 60, 50)


@pytest.mark.parametrize("matrix", ["bt709", "smpte170m"])
@pytest.mark.parametrize("levels", ["tv", "pc"])
@pytest.mark.parametrize("layout", ["yuv420p", "yuv422p10le"])
@pytest.mark.parametrize("size", [None, (51, 33)])
def test_red_stays_the_same_red(tmp_path, matrix, levels, layout, size):
    options = f"-vf scale=out_color_matrix={matrix}:out_range={levels} -colorspace {matrix} -color_range {levels}"
    frames = np.full((2, 64, 64, 3), TISSUE, np.uint8)
    path = encode(tmp_path / "red.mp4", frames, f"{options} -pix_fmt {layout} -crf 5")
    assert np.abs(lc.frames_at(path, [0], size)[0].pixels.astype(int) - TISSUE).max() <= 4


@pytest.mark.parametrize("turn", [(0, 1, -1, 0), (-1, 0, 0, -1), (0, -1, 1, 0)])
def test_rotation_matches_ffmpeg(tmp_path, turn):
    def matrix(a, b, c, d):
        return struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)

    path = numbered(tmp_path / "clip.mp4", count=2)
    before, _, after = path.read_bytes().rpartition(matrix(1, 0, 0, 1))  # the track's matrix
    path.write_bytes(before + matrix(*turn) + after)
    info = lc.probe(path)
    assert (info.width, info.height) == ((WIDTH, HEIGHT) if turn[0] else (HEIGHT, WIDTH))
    expected = reference_frames(path, info.width, info.height)[0]
    assert np.abs(lc.frames_at(path, [0])[0].pixels.astype(int) - expected).mean() < 2


def test_wide_pixels_are_made_square(tmp_path):
    path = numbered(tmp_path / "clip.mp4", "-pix_fmt yuv420p -vf setsar=3/2", count=50)
    assert lc.probe(path) == lc.VideoInfo(240, HEIGHT, 2.0, 25.0, "h264", "mov")
    assert next(lc.sample_frames(path)).pixels.shape == (HEIGHT, 240, 3)


def test_interlaced_frames_have_no_combing(tmp_path):
    frames = np.full((4, 64, 64, 3), 40, np.uint8)
    frames[:, 1::2] = 200
    path = encode(tmp_path / "clip.mp4", frames, "-pix_fmt yuv420p -crf 5 -vf setfield=tff -flags +ildct+ilme")
    assert np.abs(lc.frames_at(path, [0])[0].pixels.astype(int) - 40).max() <= 4
