"""The right frame for each time, whatever is skipped on the way."""

import struct
import sys
from pathlib import Path

import numpy as np
import pytest

import lemon_core as lc
from clips import ENCODINGS, HEIGHT, WIDTH, X264, ffmpeg, number_of, numbered, reference_frames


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


@pytest.mark.parametrize("name", ["clip.mkv", "clip.mp4", "clip.ts"])
@pytest.mark.parametrize(("fault", "b_frames"), [("PTS+500/TB", 0), ("PTS+1/25/TB", 0), ("PTS+1/25/TB", 3)])
def test_one_wrong_timestamp_loses_no_frame_and_changes_no_pixel(tmp_path, name, fault, b_frames):
    clean = numbered(tmp_path / "clean.mp4", f"{X264} -g 50 -bf {b_frames}", count=200)
    ffmpeg("-i", clean, "-c", "copy", "-bsf:v", f"setts=pts=if(eq(N\\,70)\\,{fault}\\,PTS):dts=DTS", tmp_path / name)
    assert lc.scan(tmp_path / name) == lc.VideoContents(200, 4, pytest.approx(8), [])
    every = list(lc.sample_frames(tmp_path / name, fps=25))
    assert np.abs([number_of(frame.pixels) - number for number, frame in enumerate(every)]).max() <= 1
    for number in range(60, 80):
        np.testing.assert_array_equal(lc.frames_at(tmp_path / name, [number / 25])[0].pixels, every[number].pixels)


def test_audio_that_outlasts_the_video_adds_no_frames(tmp_path):
    ffmpeg("-i", numbered(tmp_path / "v.mp4"), "-f", "lavfi", "-i", "sine=d=9", "-c:v", "copy", tmp_path / "clip.mkv")
    assert lc.scan(tmp_path / "clip.mkv") == lc.VideoContents(100, 1, pytest.approx(4), [])
    assert len(list(lc.sample_frames(tmp_path / "clip.mkv"))) == 4


@pytest.mark.parametrize("stated", [0.0, 1000.0])
def test_an_absent_or_short_duration_in_the_header_is_not_believed(tmp_path, stated):
    path = numbered(tmp_path / "clip.mkv")
    path.write_bytes(path.read_bytes().replace(struct.pack(">d", 4000), struct.pack(">d", stated), 1))
    assert lc.probe(path).duration < 2
    assert [number_of(frame.pixels) for frame in lc.sample_frames(path)] == [0, 25, 50, 75]


def test_a_recording_that_starts_between_keyframes_starts_at_the_first(tmp_path):
    data = numbered(tmp_path / "whole.ts", f"{X264} -g 25 -sc_threshold 0").read_bytes()
    (tmp_path / "late.ts").write_bytes(data[len(data) // 188 // 6 * 188 :])
    assert [number_of(frame.pixels) for frame in lc.sample_frames(tmp_path / "late.ts")] == [25, 50, 75]


def test_a_storyboard_of_two_keyframes_has_sixteen_spread_frames(tmp_path):
    path = numbered(tmp_path / "clip.mp4", f"{X264} -g 400 -sc_threshold 0", count=800)
    assert lc.scan(path).keyframes == 2
    board = lc.storyboard(path, grid=(16, 1), size=(16 * WIDTH, HEIGHT))
    assert np.diff([number_of(tile) for tile in np.hsplit(board, 16)]).min() >= 800 / 15 / 3


@pytest.mark.skipif(sys.platform != "linux", reason="counts bytes through /proc")
def test_a_storyboard_of_two_hours_reads_little_of_the_file(tmp_path):
    clip = numbered(tmp_path / "clip.mp4", f"{X264} -g 50 -qp 5", count=250)
    ffmpeg("-stream_loop", 719, "-i", clip, "-c", "copy", tmp_path / "long.mp4")
    before = bytes_read()
    lc.storyboard(tmp_path / "long.mp4", threads=2)
    assert bytes_read() - before < 0.1 * (tmp_path / "long.mp4").stat().st_size


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def test_packed_b_frames_come_in_ffmpegs_order(tmp_path):
    if b"libxvid" not in ffmpeg("-encoders"):
        pytest.skip("this ffmpeg command has no Xvid encoder")
    path = numbered(tmp_path / "clip.avi", "-c:v libxvid -g 20 -bf 2 -q:v 4")
    numbers = [number_of(frame.pixels) for frame in lc.sample_frames(path, fps=25, tolerance=0.01)]
    assert numbers == [number_of(frame) for frame in reference_frames(path)]


def test_a_keyframe_that_only_the_table_claims_is_not_trusted(tmp_path):
    path = numbered(tmp_path / "clip.mp4", f"{X264} -g 10 -sc_threshold 0")
    before, table, after = path.read_bytes().rpartition(b"stss")
    path.write_bytes(before + table + after.replace(struct.pack(">I", 81), struct.pack(">I", 85), 1))
    np.testing.assert_array_equal(lc.frames_at(path, [3.5])[0].pixels, reference_frames(path)[87])


def test_streamed_frames_equal_listed_ones(tmp_path):
    clip, times = numbered(tmp_path / "clip.mp4", ENCODINGS["h264.mp4"]), [0, 0.5, 0.52, 3.1]
    streamed, listed = list(lc.stream_frames(clip, times)), lc.frames_at(clip, times)
    assert [(f.time, number_of(f.pixels)) for f in streamed] == [(f.time, number_of(f.pixels)) for f in listed]
    with pytest.raises(ValueError, match="ascend"):
        lc.stream_frames(clip, times[::-1])
