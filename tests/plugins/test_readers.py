"""What the reader contract builds on three methods, and what its check finds."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from clips import HEIGHT, WIDTH, number_of, numbered_frames
from lemonkit._io.files import UnusableFileError
from lemonkit.errors import LemonError
from lemonkit.plugins.contracts import BrokenContractError, CannotCheckError
from lemonkit.plugins.contracts.readers import check_reader
from lemonkit.plugins.media import installed_readers, open_media, read_labelled_frames
from lemonkit.plugins.readers import MediaInfo, Reader
from npy_reader import NpyReader

CALLS = itertools.count()


@pytest.fixture
def stack(tmp_path):
    """Return the path of 100 numbered frames."""
    np.save(tmp_path / "stack.npy", numbered_frames(100))
    return tmp_path / "stack.npy"


def numbers_and_times(frames):
    return [(number_of(frame.pixels), frame.time) for frame in frames]


@pytest.mark.parametrize("fps", [25, 29.97])
def test_every_frame_is_found_again_by_its_time(stack, fps):
    video = open_media(stack, [NpyReader(fps=fps)])
    expected = [(number, number / fps) for number in range(100)]
    assert numbers_and_times(video.sample(fps)) == expected
    assert numbers_and_times(video.frames_at(time for _, time in expected)) == expected


def test_a_frame_has_the_time_at_which_it_appears_and_the_last_stays(stack):
    frames = open_media(stack, [NpyReader()]).frames_at([0.19, 0.19, 500])
    assert numbers_and_times(frames) == [(1, 0.1), (1, 0.1), (99, 9.9)]


def test_only_a_tolerance_keeps_a_frame_from_coming_twice(stack):
    video = open_media(stack, [NpyReader()])
    assert len(list(video.sample(20))) == video.sample(20).planned == 200
    assert [number_of(frame.pixels) for frame in video.sample(20, tolerance=0.01)] == list(range(100))


def test_the_storyboard_and_skimming_are_spread_over_the_video_at_the_size_asked_for(stack):
    video = open_media(stack, [NpyReader()], short_side=HEIGHT // 2)
    assert [number_of(tile) for tile in video.storyboard] == pytest.approx(np.linspace(0, 99, 16), abs=1)
    assert video.storyboard_image().shape == (2 * HEIGHT, 2 * WIDTH, 3)
    assert [number_of(image) for image in video.skim(4)] == [0, 40, 80]
    assert video.scan().duration == 10


def test_a_file_without_a_frame_rate_is_a_still(tmp_path):
    [image] = numbered_frames(1, first=7)
    np.save(tmp_path / "image.npy", image)
    still = open_media(tmp_path / "image.npy", [NpyReader()])
    assert still.is_still
    assert numbers_and_times(still.sample(5)) == [(7, 0.0)]
    assert np.array_equal(still.storyboard_image(), image)


def test_a_benchmarks_rows_are_read_in_their_order_from_any_kind_of_file(stack, tmp_path):
    np.save(tmp_path / "image.npy", numbered_frames(1, first=200)[0])
    Image.fromarray(numbered_frames(1, first=300)[0]).save(tmp_path / "no extension", "PNG")
    paths = [stack, tmp_path / "image.npy", stack, tmp_path / "no extension", stack]
    times = np.array([5.0, np.nan, 1.0, np.nan, 5.0])
    images = read_labelled_frames(paths, times, [4, 3, 2, 1, 0], 80, readers=[NpyReader()])
    assert [number_of(image) for image in images] == [50, 300, 10, 200, 50]


def test_two_threads_decode_two_files_at_the_same_time(stack, monkeypatch):
    both_decoding = threading.Barrier(2, timeout=20)

    def read_frames(*_):
        both_decoding.wait()
        return numbered_frames(1, first=7)

    monkeypatch.setattr(NpyReader, "read_frames", read_frames)
    files = [open_media(stack, [NpyReader()]) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda file: number_of(file.first_frame), files)) == [7, 7]


def test_stored_options_find_a_reader_that_is_not_installed():
    name = NpyReader().name
    first, *built_in = installed_readers({name: {"fps": 3}})
    assert (type(first), first.fps) == (NpyReader, 3)
    assert [reader.name for reader in built_in] == ["dicom-frames", "dicom-video", "image", "video"]


class Greedy(NpyReader):
    def accepts(self, path):
        return True


class Transposed(NpyReader):
    def media_info(self, path):
        return MediaInfo(HEIGHT, WIDTH, duration=10, fps=10)


class WithoutDuration(NpyReader):
    def media_info(self, path):
        return MediaInfo(WIDTH, HEIGHT, fps=10)


class Changing(NpyReader):
    def read_frames(self, path, times):
        return numbered_frames(len(times), first=next(CALLS))


class IgnoresTimes(NpyReader):
    def read_frames(self, path, times):
        return np.load(path)


@pytest.mark.parametrize(
    ("reader", "promise"),
    [
        (Greedy, "accepts must say no to other files"),
        (Transposed, "its frames are 160x96, but its media info says 96x160"),
        (WithoutDuration, "a video must have a duration"),
        (Changing, "the same pixels and time whenever it is read"),
        (IgnoresTimes, "must not depend on which others are read with it"),
    ],
)
def test_the_check_names_the_broken_promise(stack, reader, promise):
    check_reader(NpyReader(), stack.parent)
    with pytest.raises(BrokenContractError, match=promise):
        check_reader(reader(), stack.parent)


def test_the_check_needs_a_file_that_the_reader_accepts(stack):
    with pytest.raises(CannotCheckError, match="accepts no file in"):
        check_reader(Reader.create("image"), stack.parent)
    Image.new("RGB", (8, 8)).save(stack.with_suffix(".png"))
    check_reader(Reader.create("image"), stack.parent)


def raising(error):
    def method(*_):
        raise error

    return method


@pytest.mark.parametrize(
    ("method", "replacement", "cause"),
    [
        (
            "accepts",
            raising(KeyError("tag")),
            r"the reader '.*' fails on it, at test_readers\.py:\d+: KeyError\('tag'\)",
        ),
        ("media_info", raising(LemonError("no pixel data")), "no pixel data"),
        ("media_info", lambda *_: MediaInfo(0, 0), "its reader gives impossible media info"),
        ("media_info", lambda *_: MediaInfo(8, 8, 1e12, 25), r"\d+ s at 1 fps is more than 10,000,000 frames"),
        ("read_frames", raising(UnusableFileError("encrypted")), "encrypted"),
        ("read_frames", raising(OSError(5, "Input/output error")), "Input/output error"),
        ("read_frames", lambda *_: numbered_frames(3), "its reader gives only 3 of the 10 frames"),
        ("read_frames", lambda *_: numbered_frames(10) / 255, r"its reader gives float64 of shape \(96, 160, 3\)"),
        ("read_frames", lambda *_: numbered_frames(10)[..., 0], r"its reader gives uint8 of shape \(96, 160\)"),
    ],
)
def test_any_failure_of_a_reader_is_the_files_alone(stack, monkeypatch, method, replacement, cause):
    monkeypatch.setattr(NpyReader, method, replacement)
    with pytest.raises(UnusableFileError, match=rf"stack\.npy: {cause}"):
        list(open_media(stack, [NpyReader()], short_side=48).sample(1))
