"""The right frame is returned for each time, whatever is skipped on the way."""

import functools
import struct
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import lemon_core as lc
from clips import ENCODINGS, HEIGHT, WIDTH, X264, ffmpeg, number_of, numbered, reference_frames

FPS = 25
FAST_FORMATS = ["h264_open_gop.mp4"]
SLOW_FORMATS = [pytest.param(name, marks=pytest.mark.slow) for name in ENCODINGS if name not in FAST_FORMATS]


class DecodedClip(NamedTuple):
    """A 4-second file, and all its frames from one sequential read."""

    path: Path
    frames: list[lc.Frame]


@pytest.fixture(scope="module", params=FAST_FORMATS + SLOW_FORMATS)
def clip(request, tmp_path_factory):
    path = numbered(tmp_path_factory.mktemp("clips") / request.param, ENCODINGS[request.param])
    return DecodedClip(path, list(lc.sample_frames(path, fps=FPS, threads=1)))


def frame_numbers(frames):
    return [number_of(frame.pixels) for frame in frames]


def numbers_and_times(frames):
    return [(number_of(frame.pixels), frame.time) for frame in frames]


def tile_numbers(storyboard, columns, rows=1):
    """Return the number of the frame in each tile of a storyboard, row by row."""
    numbers = []
    for row in np.vsplit(storyboard, rows):
        numbers += [number_of(tile) for tile in np.hsplit(row, columns)]
    return numbers


def test_every_frame_matches_ffmpeg(clip):
    assert frame_numbers(clip.frames) == list(range(100))
    assert [frame.time for frame in clip.frames] == pytest.approx(np.arange(100) / FPS)
    pixels = np.stack([frame.pixels for frame in clip.frames])
    error = np.abs(pixels.astype(int) - reference_frames(clip.path))
    assert error[:, : HEIGHT // 2 - 8].mean() < 1.5


@pytest.mark.parametrize("seed", range(6))
def test_skipping_never_changes_a_pixel(clip, seed):
    rng = np.random.default_rng(seed)
    times = rng.uniform(0, 4, rng.integers(1, 12))
    frames = lc.frames_at(clip.path, times, threads=1 + seed % 3)
    expected = [clip.frames[int(time * FPS)] for time in times]
    assert [frame.time for frame in frames] == [frame.time for frame in expected]
    np.testing.assert_array_equal([frame.pixels for frame in frames], [frame.pixels for frame in expected])


@pytest.mark.parametrize(("fps", "tolerance"), [(1, 0.5), (3, 0.1), (5, 0.5), (25, 0.3)])
def test_frames_within_a_tolerance_are_near_distinct_and_correctly_timed(clip, fps, tolerance):
    frames = list(lc.sample_frames(clip.path, fps=fps, tolerance=tolerance))
    assert len(frames) == 4 * fps
    times = np.array([frame.time for frame in frames])
    assert np.abs(times - np.arange(4 * fps) / fps).max() <= tolerance + 1e-6
    assert (np.diff(times) > 0).all()
    for frame in frames:
        np.testing.assert_array_equal(frame.pixels, clip.frames[round(frame.time * FPS)].pixels)


@pytest.mark.parametrize(("exact", "max_shift"), [(True, 1), (False, 3.3)])
def test_storyboard_tiles_are_distinct_and_evenly_spaced(clip, exact, max_shift):
    storyboard = lc.storyboard(clip.path, size=(4 * WIDTH, 4 * HEIGHT), exact=exact)
    numbers = np.array(tile_numbers(storyboard, columns=4, rows=4))
    assert (np.diff(numbers) > 0).all()
    assert np.abs(numbers - np.linspace(0, 99, 16)).max() < max_shift


def test_frames_of_a_variable_rate_video_keep_their_times(tmp_path):
    slow_after_50 = "-vf setpts=if(lt(N\\,50)\\,N\\,50+(N-50)*5)/25/TB -fps_mode vfr"
    path = numbered(tmp_path / "clip.mkv", f"{X264} {slow_after_50}", count=60)
    frames = lc.frames_at(path, [1.0, 2.0, 2.39, 3.0])
    assert numbers_and_times(frames) == [(25, 1), (50, 2), (51, 2.2), (55, 3)]


def test_an_edit_list_hides_the_frames_before_the_cut(tmp_path):
    uncut = numbered(tmp_path / "uncut.mp4", f"{X264} -g 30")
    ffmpeg("-ss", 1.6, "-i", uncut, "-c", "copy", tmp_path / "cut.mp4")
    assert frame_numbers(lc.sample_frames(tmp_path / "cut.mp4")) == [40, 65, 90]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::lemon_core.DamagedVideoWarning")  # the seam breaks the packet counter
def test_joined_recordings_are_read_across_a_clock_reset_and_a_new_size(tmp_path):
    first = numbered(tmp_path / "a.ts", X264, count=50)
    second = numbered(tmp_path / "b.ts", f"{X264} -s 320x192", count=50, first=50)
    (tmp_path / "both.ts").write_bytes(first.read_bytes() + second.read_bytes())
    assert frame_numbers(lc.sample_frames(tmp_path / "both.ts", size=(WIDTH, HEIGHT))) == [0, 25, 50, 75]


def test_a_storyboard_of_three_frames_repeats_them(tmp_path):
    path = numbered(tmp_path / "clip.mp4", count=3)
    storyboard = lc.storyboard(path, grid=(5, 1), size=(5 * WIDTH, HEIGHT))
    assert tile_numbers(storyboard, columns=5) == [0, 0, 1, 1, 2]


@pytest.fixture(scope="module")
def with_b_frames(tmp_path_factory):
    """Return a function that encodes an 8-second clip with up to a given run of B-frames, once for each."""
    folder = tmp_path_factory.mktemp("b_frames")

    @functools.cache
    def encode_once(b_frames):
        return numbered(folder / f"{b_frames}.mp4", f"{X264} -g 50 -bf {b_frames}", count=200)

    return encode_once


@pytest.mark.slow
@pytest.mark.parametrize("name", ["clip.mkv", "clip.mp4", "clip.ts"])
@pytest.mark.parametrize(("wrong_pts", "b_frames"), [("PTS+500/TB", 0), ("PTS+1/25/TB", 0), ("PTS+1/25/TB", 3)])
def test_one_wrong_timestamp_loses_no_frame_and_changes_no_pixel(with_b_frames, tmp_path, name, wrong_pts, b_frames):
    path = tmp_path / name
    change_packet_70 = f"setts=pts=if(eq(N\\,70)\\,{wrong_pts}\\,PTS):dts=DTS"
    ffmpeg("-i", with_b_frames(b_frames), "-c", "copy", "-bsf:v", change_packet_70, path)
    assert lc.scan(path) == lc.VideoContents(200, 4, pytest.approx(8), [])

    all_frames = list(lc.sample_frames(path, fps=FPS))
    assert np.abs(frame_numbers(all_frames) - np.arange(200)).max() <= 1
    for number in range(60, 80):
        (frame,) = lc.frames_at(path, [number / FPS])
        np.testing.assert_array_equal(frame.pixels, all_frames[number].pixels)


@pytest.mark.slow
def test_audio_that_outlasts_the_video_adds_no_frames(tmp_path):
    path = tmp_path / "clip.mkv"
    ffmpeg("-i", numbered(tmp_path / "silent.mp4"), "-f", "lavfi", "-i", "sine=d=9", "-c:v", "copy", path)
    assert lc.scan(path) == lc.VideoContents(100, 1, pytest.approx(4), [])
    assert len(list(lc.sample_frames(path))) == 4


@pytest.mark.parametrize("stated_milliseconds", [0.0, 1000.0])
def test_an_absent_or_short_duration_in_the_header_is_not_trusted(tmp_path, stated_milliseconds):
    path = numbered(tmp_path / "clip.mkv")
    path.write_bytes(path.read_bytes().replace(struct.pack(">d", 4000), struct.pack(">d", stated_milliseconds), 1))
    assert lc.probe(path).duration < 2
    assert frame_numbers(lc.sample_frames(path)) == [0, 25, 50, 75]


def test_a_recording_that_starts_between_keyframes_starts_at_the_first(tmp_path):
    data = numbered(tmp_path / "complete.ts", f"{X264} -g 25 -sc_threshold 0").read_bytes()
    block_bytes = 188
    dropped_blocks = len(data) // block_bytes // 6
    (tmp_path / "late.ts").write_bytes(data[dropped_blocks * block_bytes :])
    assert frame_numbers(lc.sample_frames(tmp_path / "late.ts")) == [25, 50, 75]


@pytest.mark.slow
def test_a_storyboard_of_two_keyframes_has_sixteen_well_spaced_frames(tmp_path):
    path = numbered(tmp_path / "clip.mp4", f"{X264} -g 400 -sc_threshold 0", count=800)
    assert lc.scan(path).keyframes == 2
    storyboard = lc.storyboard(path, grid=(16, 1), size=(16 * WIDTH, HEIGHT))
    spacing = 800 / 15
    assert np.diff(tile_numbers(storyboard, columns=16)).min() >= spacing / 3


def bytes_read_by_this_process():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="counts bytes through /proc")
def test_a_storyboard_of_two_hours_reads_little_of_the_file(tmp_path):
    ten_seconds = numbered(tmp_path / "clip.mp4", f"{X264} -g 50 -qp 5", count=250)
    two_hours = tmp_path / "long.mp4"
    ffmpeg("-stream_loop", 719, "-i", ten_seconds, "-c", "copy", two_hours)
    before = bytes_read_by_this_process()
    lc.storyboard(two_hours, threads=2)
    assert bytes_read_by_this_process() - before < 0.1 * two_hours.stat().st_size


@pytest.mark.slow
def test_packed_b_frames_come_in_ffmpegs_order(tmp_path):
    if b"libxvid" not in ffmpeg("-encoders"):
        pytest.skip("this ffmpeg command has no Xvid encoder")
    path = numbered(tmp_path / "clip.avi", "-c:v libxvid -g 20 -bf 2 -q:v 4")
    expected = [number_of(image) for image in reference_frames(path)]
    assert len(expected) > 90
    assert frame_numbers(lc.sample_frames(path, fps=FPS, tolerance=0.01)) == expected


def test_a_keyframe_that_only_the_table_claims_is_not_trusted(tmp_path):
    path = numbered(tmp_path / "clip.mp4", f"{X264} -g 10 -sc_threshold 0")
    before, keyframe_box, after = path.read_bytes().rpartition(b"stss")
    path.write_bytes(before + keyframe_box + after.replace(struct.pack(">I", 81), struct.pack(">I", 85), 1))
    (frame,) = lc.frames_at(path, [3.5])
    np.testing.assert_array_equal(frame.pixels, reference_frames(path)[87])


def test_streamed_frames_equal_listed_ones(tmp_path):
    path = numbered(tmp_path / "clip.mp4", ENCODINGS["h264.mp4"])
    times = [0, 0.5, 0.52, 3.1]
    streamed = list(lc.stream_frames(path, times))
    assert frame_numbers(streamed) == [0, 12, 13, 77]
    assert numbers_and_times(streamed) == numbers_and_times(lc.frames_at(path, times))
    with pytest.raises(ValueError, match="ascend"):
        lc.stream_frames(path, times[::-1])
