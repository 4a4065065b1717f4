"""Colour, shape and orientation."""

import struct

import numpy as np
import pytest

import lemon_core as lc
from clips import HEIGHT, WIDTH, encode, ffmpeg, number_of, numbered, reference_frames
from fields import field_coded_h264

TISSUE = (200, 60, 50)


@pytest.mark.parametrize("matrix", ["bt709", "smpte170m"])
@pytest.mark.parametrize("levels", ["tv", "pc"])
@pytest.mark.parametrize("layout", ["yuv420p", "yuv422p10le"])
@pytest.mark.parametrize("size", [None, (51, 33), (15, 15)])
def test_red_stays_the_same_red(tmp_path, matrix, levels, layout, size):
    options = f"-vf scale=out_color_matrix={matrix}:out_range={levels} -colorspace {matrix} -color_range {levels}"
    frames = np.full((2, 64, 64, 3), TISSUE, np.uint8)
    path = encode(tmp_path / "red.mp4", frames, f"{options} -pix_fmt {layout} -crf 5")
    assert np.abs(lc.frames_at(path, [0], size)[0].pixels.astype(int) - TISSUE).max() <= 4


@pytest.mark.parametrize("turn", [(0, 1, -1, 0), (-1, 0, 0, -1), (0, -1, 1, 0), (-1, 0, 0, 1), (0, 1, 1, 0)])
def test_rotation_matches_ffmpeg(tmp_path, turn):
    def matrix(a, b, c, d):
        return struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)

    path = numbered(tmp_path / "clip.mp4", count=2)
    before, _, after = path.read_bytes().rpartition(matrix(1, 0, 0, 1))  # the track's matrix
    path.write_bytes(before + matrix(*turn) + after)
    info = lc.probe(path)
    assert (info.width, info.height) == ((WIDTH, HEIGHT) if turn[0] else (HEIGHT, WIDTH))
    expected = reference_frames(path, info.width, info.height)[0]
    # Given a size, the reader takes the header's word and does not analyse the streams.
    for size in None, (info.width, info.height):
        assert np.abs(lc.frames_at(path, [0], size)[0].pixels.astype(int) - expected).mean() < 2


def test_wide_pixels_are_made_square(tmp_path):
    path = numbered(tmp_path / "clip.mp4", "-pix_fmt yuv420p -vf setsar=3/2", count=50)
    assert lc.probe(path) == lc.VideoInfo(240, HEIGHT, 2.0, 25.0, "h264", "mov", interlaced=False)
    assert next(lc.sample_frames(path)).pixels.shape == (HEIGHT, 240, 3)


def test_interlaced_frames_have_no_combing(tmp_path):
    frames = np.full((4, 64, 64, 3), 40, np.uint8)
    frames[:, 1::2] = 200
    path = encode(tmp_path / "clip.mp4", frames, "-pix_fmt yuv420p -crf 5 -vf setfield=tff -flags +ildct+ilme")
    assert lc.probe(path).interlaced
    assert np.abs(lc.frames_at(path, [0])[0].pixels.astype(int) - 40).max() <= 4


@pytest.mark.parametrize(("coding", "name"), [("frames", "clip.ts"), ("frames", "clip.mp4"), ("fields", "clip.ts")])
def test_interlaced_video_counts_frames_not_fields(tmp_path, name, coding):
    if coding == "frames":
        numbered(tmp_path / name, "-pix_fmt yuv420p -g 10 -vf setfield=tff -flags +ildct+ilme", count=50)
    else:
        (tmp_path / "raw.h264").write_bytes(field_coded_h264(50))
        ffmpeg("-i", tmp_path / "raw.h264", "-c", "copy", "-bsf:v", "setts=ts=N*DURATION", tmp_path / name)
    assert lc.probe(tmp_path / name).fps == pytest.approx(25)
    assert lc.scan(tmp_path / name).frames == 50
    assert [number_of(frame.pixels) for frame in lc.sample_frames(tmp_path / name, fps=25)] == list(range(50))
    assert [number_of(frame.pixels) for frame in lc.frames_at(tmp_path / name, [1.9, 0.5])] == [47, 12]


@pytest.mark.parametrize("options", ["-pix_fmt yuv444p", "-c:v libvpx-vp9 -pix_fmt yuv420p"])
def test_odd_sizes_match_ffmpeg(tmp_path, options):
    path = numbered(tmp_path / "clip.mkv", f"{options} -s 161x97", count=2)
    assert (
        np.abs(
            lc.frames_at(path, [0])[0].pixels.astype(int) - reference_frames(path, 161, 97, "-sws_flags bilinear")[0]
        ).mean()
        < 1
    )


@pytest.mark.parametrize(
    "size", [(320, 180), (300, 170), (150, 84), (64, 36), (101, 58), (213, 119), (2, 2), (640, 90)]
)
def test_shrinking_matches_ffmpeg(tmp_path, size):
    path = tmp_path / "clip.mp4"
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=640x360:d=0.04,gblur=sigma=6", "-pix_fmt", "yuv420p", "-qp", 0, path)
    expected = reference_frames(path, *size, "-s {}x{} -sws_flags bilinear".format(*size))[0]
    difference = np.abs(lc.frames_at(path, [0], size)[0].pixels.astype(int) - expected)
    assert difference.mean() < 2
    assert difference[:, -1].mean() < 8  # SIMD code can leave the last columns out


@pytest.mark.parametrize("matrix", ["bt709", "bt601"])
@pytest.mark.parametrize("size", [(64, 64), (1280, 720)])
def test_untagged_colour_is_read_as_ffmpeg_reads_it(tmp_path, matrix, size):
    frames = np.full((1, *size[::-1], 3), TISSUE, np.uint8)
    path = encode(tmp_path / "red.mp4", frames, f"-vf scale=out_color_matrix={matrix} -pix_fmt yuv420p")
    expected = reference_frames(path, *size)[0, 0, 0]
    assert np.abs(lc.frames_at(path, [0], (16, 16))[0].pixels.astype(int) - expected).max() <= 3


def test_a_ten_bit_ramp_keeps_every_grey(tmp_path):
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None], (1, 32, 256, 3))
    path = encode(tmp_path / "ramp.mp4", ramp, "-pix_fmt yuv420p10le -qp 0")
    assert np.abs(lc.frames_at(path, [0])[0].pixels.astype(int) - ramp[0]).max() <= 3


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
def test_the_largest_moving_stream_is_read(tmp_path, name):
    small = numbered(tmp_path / "small.mp4", "-pix_fmt yuv420p -s 80x48", first=500)
    ffmpeg("-f", "lavfi", "-i", "color=red:640x480", "-frames:v", 1, tmp_path / "cover.jpg")
    inputs = ["-f", "lavfi", "-i", "sine=d=4", "-i", small, "-i", numbered(tmp_path / "main.mp4")]
    cover = ["-i", tmp_path / "cover.jpg", "-map", 3, "-disposition:v:0", "attached_pic"]
    if name.endswith("mkv"):
        cover = ["-attach", tmp_path / "cover.jpg", "-metadata:s:t", "mimetype=image/jpeg"]
    ffmpeg(*inputs, *cover, "-map", 0, "-map", 1, "-map", 2, "-c:v", "copy", tmp_path / name)
    assert [number_of(frame.pixels) for frame in lc.sample_frames(tmp_path / name)] == [0, 25, 50, 75]
