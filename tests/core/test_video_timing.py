"""The right frame for each time, whatever is skipped on the way."""

import numpy as np
import pytest

import lemon_core as lc
from clips import HEIGHT, WIDTH, ffmpeg, number_of, numbered, reference_frames

X264 = "-c:v libx264 -pix_fmt yuv420p"
X265 = "-c:v libx265 -pix_fmt yuv420p -x265-params log-level=none:keyint=24"
ENCODINGS = {
    "h264.mp4": f"{X264} -g 30 -bf 3 -x264-params b-adapt=0",
    "h264_open_gop.mp4": f"{X264} -bf 3 -x264-params open-gop=1:keyint=18:b-adapt=0",
    "h264_no_b.mov": f"{X264} -g 15 -bf 0",
    "h264_intra_refresh.mp4": f"{X264} -x264-params intra-refresh=1:keyint=20",
    "h264.mkv": f"{X264} -g 30",
    "h264.ts": f"{X264} -g 30",
    "h264.avi": f"{X264} -g 30 -x264-params b-adapt=0",
    "h264_fragmented.mp4": f"{X264} -g 20 -movflags frag_keyframe+empty_moov",
    "h264_late_start.mkv": f"{X264} -g 30 -output_ts_offset 100",
    "hevc.mp4": X265,
    "hevc_layers.mkv": f"{X265}:temporal-layers=1",
    "vp8.webm": "-c:v libvpx -g 30 -b:v 1M",
    "vp9.webm": "-c:v libvpx-vp9 -g 30 -pix_fmt yuv420p -cpu-used 5",
    "mpeg1.mpg": "-c:v mpeg1video -g 12 -bf 2 -q:v 4",
    "mpeg2.vob": "-c:v mpeg2video -g 12 -bf 2 -q:v 4",
    "mpeg2.mxf": "-c:v mpeg2video -g 12 -bf 2 -q:v 4",
    "mpeg4.avi": "-c:v mpeg4 -g 20 -bf 2 -q:v 4",
    "wmv2.wmv": "-c:v wmv2 -g 20 -q:v 4",
    "mjpeg.avi": "-c:v mjpeg -q:v 4",
    "prores.mov": "-c:v prores",
}


@pytest.fixture(scope="module", params=ENCODINGS)
def clip(request, tmp_path_factory):
    path = numbered(tmp_path_factory.mktemp("clips") / request.param, ENCODINGS[request.param])
    return path, list(lc.sample_frames(path, fps=25, threads=1))


def test_every_frame_matches_ffmpeg(clip):
    path, every = clip
    assert [number_of(frame.pixels) for frame in every] == list(range(100))
    assert [frame.time for frame in every] == pytest.approx(np.arange(100) / 25)
    difference = np.stack([frame.pixels for frame in every]).astype(int) - reference_frames(path)
    assert np.abs(difference[:, : HEIGHT // 2 - 8]).mean() < 1.5


@pytest.mark.parametrize("seed", range(6))
def test_skipping_never_changes_a_pixel(clip, seed):
    path, every = clip
    rng = np.random.default_rng(seed)
    times = rng.uniform(0, 4, rng.integers(1, 12))
    for time, frame in zip(times, lc.frames_at(path, times, threads=1 + seed % 3), strict=True):
        assert frame.time == every[int(time * 25)].time
        np.testing.assert_array_equal(frame.pixels, every[int(time * 25)].pixels)


@pytest.mark.parametrize(("fps", "tolerance"), [(1, 0.5), (3, 0.1), (5, 0.5), (25, 0.3)])
def test_tolerant_frames_are_near_distinct_and_truly_timed(clip, fps, tolerance):
    path, every = clip
    frames = list(lc.sample_frames(path, fps=fps, tolerance=tolerance))
    times = np.array([frame.time for frame in frames])
    assert np.abs(times - np.arange(4 * fps) / fps).max() <= tolerance + 1e-6
    assert (np.diff(times) > 0).all()
    for frame in frames:
        np.testing.assert_array_equal(frame.pixels, every[round(frame.time * 25)].pixels)


@pytest.mark.parametrize("exact", [True, False])
def test_storyboard_tiles_are_distinct_and_spread(clip, exact):
    board = lc.storyboard(clip[0], size=(4 * WIDTH, 4 * HEIGHT), exact=exact)
    numbers = np.array([number_of(tile) for row in np.vsplit(board, 4) for tile in np.hsplit(row, 4)])
    assert (np.diff(numbers) > 0).all()
    assert np.abs(numbers - np.linspace(0, 99, 16)).max() < (1 if exact else 3.3)


def test_variable_rate(tmp_path):
    slow_after_50 = "-vf setpts=if(lt(N\\,50)\\,N\\,50+(N-50)*5)/25/TB -vsync vfr"
    path = numbered(tmp_path / "clip.mkv", f"{X264} {slow_after_50}", count=60)
    frames = lc.frames_at(path, [1.0, 2.0, 2.39, 3.0])
    assert [(number_of(frame.pixels), frame.time) for frame in frames] == [(25, 1), (50, 2), (51, 2.2), (55, 3)]


def test_an_edit_list_hides_the_frames_before_the_cut(tmp_path):
    ffmpeg("-ss", 1.6, "-i", numbered(tmp_path / "whole.mp4", f"{X264} -g 30"), "-c", "copy", tmp_path / "cut.mp4")
    assert [number_of(frame.pixels) for frame in lc.sample_frames(tmp_path / "cut.mp4")] == [40, 65, 90]


@pytest.mark.filterwarnings("ignore::lemon_core.DamagedVideoWarning")  # the seam breaks the packet counter
def test_joined_recordings_with_a_clock_reset_and_a_new_size(tmp_path):
    first = numbered(tmp_path / "a.ts", X264, count=50)
    second = numbered(tmp_path / "b.ts", f"{X264} -s 320x192", count=50, first=50)
    (tmp_path / "both.ts").write_bytes(first.read_bytes() + second.read_bytes())
    frames = list(lc.sample_frames(tmp_path / "both.ts", size=(WIDTH, HEIGHT)))
    assert [number_of(frame.pixels) for frame in frames] == [0, 25, 50, 75]


def test_a_storyboard_of_three_frames_repeats_them(tmp_path):
    board = lc.storyboard(numbered(tmp_path / "clip.mp4", count=3), grid=(5, 1), size=(5 * WIDTH, HEIGHT))
    assert [number_of(tile) for tile in np.hsplit(board, 5)] == [0, 0, 1, 1, 2]
