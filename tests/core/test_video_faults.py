"""Bad files, bad arguments and awkward callers."""

import os

import pytest

import lemon_core as lc
from clips import ffmpeg, number_of, numbered


@pytest.fixture
def clip(tmp_path):
    return numbered(tmp_path / "clip.mp4", "-pix_fmt yuv420p -g 25", count=250)


def test_unreadable_files_name_themselves_and_the_cause(clip, tmp_path, capfd):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video\n" * 100)
    (tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[:5000])
    (tmp_path / "playlist.mp4").write_text("ffconcat version 1.0\nfile clip.mp4\n")
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", tmp_path / "audio.mp4")
    causes = {
        "empty.mp4": "empty",
        "text.mp4": "not a video",
        "playlist.mp4": "not a video",
        "cut.mp4": "index is missing",
        "audio.mp4": "no video stream",
        "absent.mp4": "No such file",
    }
    for name, cause in causes.items():
        with pytest.raises(lc.VideoError, match=f"{name}: .*{cause}") as caught:
            lc.probe(tmp_path / name)
        assert name not in caught.value.cause
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("name", "options"), [("clip.mp4", "-movflags faststart"), ("clip.mkv", "")])
def test_a_cut_file_gives_its_first_part_and_a_warning(tmp_path, name, options):
    path = numbered(tmp_path / name, f"-pix_fmt yuv420p -g 25 {options}", count=250)
    os.truncate(path, path.stat().st_size * 6 // 10)
    frames = lc.sample_frames(path)
    with pytest.warns(lc.DamagedVideoWarning, match="-10.0"):
        numbers = [number_of(frame.pixels) for frame in frames]
    assert numbers[:5] == [0, 25, 50, 75, 100]
    assert 4 < frames.damage[0][0] < 7


def test_frames_after_a_hole_are_saved(clip):
    data = bytearray(clip.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 4096] = bytes(4096)
    clip.write_bytes(data)
    with pytest.warns(lc.DamagedVideoWarning):
        numbers = [number_of(frame.pixels) for frame in lc.sample_frames(clip, fps=25)]
    assert numbers[:75] == list(range(75))
    assert numbers[-50:] == list(range(200, 250))


@pytest.mark.parametrize("name", ["é a.mp4", "-i.mp4", "http:x.mp4", os.fsdecode(b"\xff.mp4")])
def test_any_file_name_works(clip, monkeypatch, name):
    monkeypatch.chdir(clip.parent)
    clip.rename(name)
    assert lc.probe(name).duration == 10


@pytest.mark.parametrize(
    "options",
    [{"fps": 0}, {"fps": float("nan")}, {"size": (0, 5)}, {"size": (10**6, 5)}, {"tolerance": -1}, {"threads": 0}],
)
def test_bad_arguments(clip, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        lc.sample_frames(clip, **options)


def test_a_time_outside_the_video(clip):
    with pytest.raises(ValueError, match="time 11 is outside"):
        lc.frames_at(clip, [1, 11])
