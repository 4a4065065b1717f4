"""The video reader gives lemon_core's frames, from a subprocess or from this one."""

import numpy as np
import pytest

import lemon_core as lc
from clips import X264, number_of, numbered
from lemonkit._io.files import UnusableFileError
from lemonkit._io.video_decoding import DECODER_TIMEOUT_VARIABLE, DecoderSettingError
from lemonkit.plugins.contracts.readers import check_reader
from lemonkit.plugins.media import open_media
from lemonkit.plugins.readers import Reader

SIZE = (80, 48)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("clip") / "clip.mkv", f"{X264} -g 25")


def contents(frames):
    return [(frame.time, frame.pixels.tobytes()) for frame in frames]


@pytest.mark.parametrize("isolated", [True, False])
def test_frames_are_those_of_lemon_core(clip, isolated):
    video = open_media(clip, short_side=48, isolated=isolated)
    sampled = video.sample(2, tolerance=0.2)
    assert sampled.planned == 8
    assert contents(sampled) == contents(lc.sample_frames(clip, 2, SIZE, 0.2))
    assert contents(video.frames_at([0.5, 3])) == contents(lc.stream_frames(clip, [0.5, 3], SIZE))
    assert np.array_equal(video.storyboard_image(), lc.storyboard(clip, (4, 4), (320, 192)))
    assert video.info == lc.probe(clip)


def test_read_frames_gives_bare_images(clip):
    assert [number_of(image) for image in Reader.create("video").read_frames(clip, [0.01, 2.01])] == [0, 50]


def test_it_keeps_the_contract(clip):
    assert check_reader(Reader.create("video"), clip) is None


def test_damage_is_known_when_the_frames_end(clip, tmp_path):
    data = bytearray(clip.read_bytes())
    middle = len(data) // 2
    data[middle : middle + 4096] = bytes(4096)
    (tmp_path / "holed.mkv").write_bytes(data)
    frames = open_media(tmp_path / "holed.mkv").sample(25)
    assert 0 < len(list(frames)) <= frames.planned
    assert frames.damage


@pytest.mark.parametrize("isolated", [True, False])
def test_an_unreadable_file_is_named_with_its_cause(tmp_path, isolated):
    (tmp_path / "empty.mp4").touch()
    with pytest.raises(UnusableFileError, match=r"empty\.mp4: the file is empty"):
        open_media(tmp_path / "empty.mp4", isolated=isolated).sample(1)


@pytest.mark.parametrize("value", ["soon", "0", "inf"])
def test_a_bad_timeout_is_not_blamed_on_the_file(clip, monkeypatch, value):
    monkeypatch.setenv(DECODER_TIMEOUT_VARIABLE, value)
    with pytest.raises(DecoderSettingError, match=f"must be a number of seconds, not '{value}'"):
        open_media(clip).scan()
