"""Bad files, bad arguments and awkward callers."""

import contextlib
import os
import select
import socket
import warnings

import numpy as np
import pytest

import lemon_core as lc
from clips import ENCODINGS, ffmpeg, numbered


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


DAMAGED = [
    *("h264.mp4", "h264.mkv", "h264.ts", "h264.avi", "h264_fragmented.mp4", "hevc.mp4", "hevc.ts", "vp9.webm"),
    *("av1.mp4", "mpeg2.vob", "mpeg2.mxf", "mpeg4.avi", "mjpeg.avi", "wmv2.wmv", "prores.mov"),
]


@pytest.fixture(scope="module", params=DAMAGED)
def intact(request, tmp_path_factory):
    index_first = " -movflags +faststart" * (request.param.endswith(("mp4", "mov")) and "frag" not in request.param)
    path = numbered(tmp_path_factory.mktemp("intact") / request.param, ENCODINGS[request.param] + index_first, 250)
    return path, [frame.pixels for frame in lc.sample_frames(path, fps=25)]


def read_damaged(path, data, originals):
    """The numbers of the frames that came whole, and of those within two frames of a reported span."""
    path.write_bytes(data)
    frames = lc.sample_frames(path, fps=25)
    with warnings.catch_warnings(record=True, action="always") as caught:
        got = list(frames)
    assert len(caught) == bool(frames.damage)
    whole = {round(f.time * 25) for f in got if np.array_equal(f.pixels, originals[round(f.time * 25)])}
    spans = [range(max(round(start * 25) - 2, 0), min(round(end * 25) + 2, 250)) for start, end in frames.damage]
    return whole, set().union(*spans)


def test_a_cut_file_gives_its_first_part_and_names_the_rest(intact, tmp_path):
    path, originals = intact
    whole, damaged = read_damaged(tmp_path / path.name, path.read_bytes()[: path.stat().st_size * 6 // 10], originals)
    assert whole >= set(range(100))
    if path.suffix not in (".ts", ".vob") and "fragmented" not in path.name:  # nothing says how long these were
        assert whole | damaged == set(range(250))


@pytest.mark.parametrize("place", [0.41, 0.5])
def test_frames_after_a_hole_are_saved_and_the_spoiled_ones_named(intact, tmp_path, place):
    path, originals = intact
    data = bytearray(path.read_bytes())
    data[int(len(data) * place) : int(len(data) * place) + 4096] = bytes(4096)
    whole, damaged = read_damaged(tmp_path / path.name, data, originals)
    assert whole >= set(range(50))
    assert whole | damaged >= set(range(230))
    if "fragmented" not in path.name:  # FFmpeg stops at a broken fragment
        assert whole >= set(range(215, 250))


@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "hevc.ts", "mpeg2.vob", "mjpeg.avi"])
def test_a_scan_finds_a_hole_without_decoding(tmp_path, name):
    path = numbered(tmp_path / name, ENCODINGS[name], 250)
    assert lc.scan(path).damage == []
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 4096] = bytes(4096)
    path.write_bytes(data)
    assert 3 < lc.scan(path).damage[0][0] < 6


def test_a_file_that_shrinks_during_a_read_is_an_error_not_an_end(tmp_path):
    path = numbered(tmp_path / "clip.ts", "-pix_fmt yuv420p -qp 0 -g 10", count=1000)
    frames = lc.sample_frames(path, fps=25, size=(2000, 2000), threads=1)
    next(frames)
    os.truncate(path, 1000)
    with pytest.raises(lc.VideoError, match=r"clip\.ts"):
        list(frames)


def test_absurd_dimensions_are_refused(tmp_path):
    ffmpeg("-f", "lavfi", "-i", "color=s=20000x16:d=0.1", "-c:v", "mjpeg", tmp_path / "wide.avi")
    with pytest.raises(lc.VideoError, match="20000x16; the limit is 16384"):
        lc.sample_frames(tmp_path / "wide.avi", size=(64, 64))


def test_a_playlist_opens_no_address(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        (tmp_path / "list.m3u8").write_text(
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n"
        )
        for path in tmp_path / "list.m3u8", address:
            with pytest.raises(lc.VideoError):
                lc.probe(path)
        assert not select.select([server], [], [], 0)[0]


def test_scrambled_files_give_frames_or_a_video_error(intact, tmp_path, capfd):
    path, scrambled = intact[0], tmp_path / intact[0].name
    for seed in range(12):
        rng, data = np.random.default_rng(seed), np.fromfile(path, np.uint8)
        places = rng.integers(0, 3000 if seed % 2 else len(data), 30)
        data[places] = rng.integers(0, 256, 30)
        data.tofile(scrambled)
        with contextlib.suppress(lc.VideoError), warnings.catch_warnings(action="ignore"):
            assert lc.storyboard(scrambled, size=(64, 64)).shape == (64, 64, 3)
    assert capfd.readouterr().err == ""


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
