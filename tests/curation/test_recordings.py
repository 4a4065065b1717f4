"""Recordings in pieces: how they are found, and that they are judged as if they had not been cut."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import lemon_core as lc
import lemonkit
from clips import encode, ffmpeg, number_of, numbered, reference_frames
from commands import error_of, lemon
from lemonkit._io.hashing import content_key
from lemonkit.builtin.filters.content.inside import out_of_body_reasons
from lemonkit.curation.ingest.piece_names import numbered_name
from lemonkit.plugins import FrameFilter, Screening, VideoFilter
from small_data_sets import FRAMES, cases, curate, cut_into_pieces, jpegs, lose_private_folder

LOSSLESS = "-c:v libx264 -qp 0 -pix_fmt yuv444p"


class DarkIsOutside(FrameFilter):
    unknown_score = 0.0

    def score(self, frames):
        return [image.mean() / 255 for image in frames.pictures]

    def judge(self, scores, times):
        return out_of_body_reasons(scores, times, threshold=0.3, sure=0.6, margin=2)


class NeedsBrightTile(VideoFilter):
    def screen(self, video):
        is_bright = any(tile.mean() > 200 for tile in video.storyboard)
        return Screening(0, None if is_bright else "not-endoscopy")


SETTINGS = {"curate.filters": [NeedsBrightTile(), DarkIsOutside(), "trim"], "curate.fps": 1, "curate.tolerance": 0}
LEVELS = {"#": 230, "?": 120, ".": 20}  # inside, doubtful, outside


def write_scene(path, scene, seed):
    """Write a second of video for each sign of a scene, with noise that makes the file unlike any other."""
    path.parent.mkdir(parents=True, exist_ok=True)
    levels = np.array([LEVELS[sign] for sign in scene])[:, None, None, None]
    noise = np.random.default_rng(seed).integers(0, 8, (len(scene), 32, 32, 3))
    return content_key(encode(path, (levels + noise).astype(np.uint8), LOSSLESS, fps=1))


def reasons_of(data, videos):
    frames = data.frames.to_pylist()
    return [None if row["kept"] else row["reason"] for video in videos for row in frames if row["video"] == video]


def recordings_of(data):
    ids = data.videos["video"].to_pylist()
    return [[ids[number] for number in pieces] for pieces in data.recordings]


@pytest.mark.parametrize(
    ("name", "number", "says_piece"),
    [
        ("CH003.mp4", 3, True),
        ("ch1_video_02.mp4", 2, True),
        ("video_02_ch1.mp4", 2, True),
        ("cholec01_part2.mp4", 2, True),
        ("video17.mp4", 17, False),
        ("00004.MTS", 4, False),
    ],
)
def test_a_name_gives_its_number(name, number, says_piece):
    assert numbered_name(Path(name))[1:] == (number, says_piece)


@pytest.mark.parametrize("name", ["ch1.mp4", "patient_02.mp4", "Case 7.mp4", "op_20240131.mp4", "monday.mp4"])
def test_channels_patients_and_dates_are_no_pieces(name):
    assert numbered_name(Path(name)) is None


@pytest.mark.parametrize("seed", range(4))
def test_pieces_in_any_order_of_arrival_are_judged_as_the_uncut_recording(tmp_path, seed):
    rng = np.random.default_rng(seed)
    scene = "".join(str(sign) * rng.integers(1, 6) for sign in rng.choice(list("###?."), 40))[:25] + "####."
    whole = write_scene(tmp_path / "whole/uncut.mp4", scene, seed)
    expected = reasons_of(curate(tmp_path / "whole", tmp_path / "uncut", SETTINGS), [whole])

    first_arrival = 4  # it has a frame to keep, which a data set needs
    ids = {}
    for number in [first_arrival, *rng.permutation(4)]:
        ids[number] = write_scene(tmp_path / f"in/CH{number + 1:03d}.mp4", scene[6 * number :][:6], 10 + number)
        if len(ids) > 2:
            data = curate([tmp_path / "in", tmp_path / "whole"], tmp_path / "data", SETTINGS)
    pieces = [ids[number] for number in range(5)]
    assert recordings_of(data) == [pieces]
    assert reasons_of(data, pieces) == expected
    assert sum(video != whole for video, _ in jpegs(data.path)) == expected.count(None)
    assert "up to date" in lemon("curate", "-o", data.path).stderr


def test_a_piece_that_arrives_later_takes_frames_from_its_neighbours_and_gives_some_back(tmp_path):
    middle = write_scene(tmp_path / "in/CH002.mp4", "#" * 10, seed=0)
    data = curate(tmp_path / "in", tmp_path / "data", SETTINGS)
    margin = ["near-outside"] * 2
    assert reasons_of(data, [middle]) == [*margin, *[None] * 6, *margin]

    write_scene(tmp_path / "in/CH001.mp4", "#" * 10, seed=1)
    last = write_scene(tmp_path / "in/CH003.mp4", "." * 10, seed=2)
    data = curate(tmp_path / "in", tmp_path / "data", SETTINGS)
    assert reasons_of(data, [middle]) == [*[None] * 8, *margin]
    assert reasons_of(data, [last]) == ["outside"] * 10  # sampled, though no tile of its storyboard passes


def test_a_recording_outlives_its_files_and_its_private_folder(tmp_path):
    pieces = [
        write_scene(tmp_path / f"in/part{number}.mp4", scene, number)
        for number, scene in enumerate(["######", ".#####"], 1)
    ]
    before = jpegs(curate(tmp_path / "in", tmp_path / "data", SETTINGS).path)
    shutil.rmtree(tmp_path / "in")
    lose_private_folder(tmp_path / "data")
    data = curate([], tmp_path / "data", SETTINGS)
    assert recordings_of(data) == [pieces]
    assert jpegs(data.path) == before


def test_pieces_whose_headers_state_no_duration_are_still_one_case(tmp_path):
    for number in range(2):
        # Matroska's header is completed last, so a recorder that loses power leaves it like this.
        piece = numbered(tmp_path / f"CH00{number + 1}.mkv", f"{LOSSLESS} -live 1", count=30, first=30 * number)
        assert lc.probe(piece).duration == 0
    data = curate(sorted(tmp_path.glob("*.mkv")), tmp_path / "data")
    assert len(cases(data.path)) == len(data.recordings) == 1
    assert data.videos["duration"].to_pylist() == pytest.approx([1.2, 1.2])
    assert data.describe_files() == "2 videos"


def test_channels_folders_formats_and_cases_part_recordings(tmp_path):
    first = cut_into_pieces(tmp_path / "in/R1", "ch1_video_{:02d}.mp4", count=2)
    second = cut_into_pieces(tmp_path / "in/R1", "ch2_video_{:02d}.mp4", count=2, first=100)
    numbered(tmp_path / "in/R1/ch2_video_03.mp4", "-s 128x96 -pix_fmt yuv420p", count=30, first=160)
    cut_into_pieces(tmp_path / "in/R2", "CH{:03d}.mp4", count=2, first=200)
    (tmp_path / "cases.csv").write_text("path,case\nCH001.mp4,A\nCH002.mp4,B\n")
    data = curate(tmp_path / "in", tmp_path / "data", table=tmp_path / "cases.csv")
    assert sorted(recordings_of(data)) == sorted([first, second])
    assert {frozenset(first), frozenset(second)} < cases(data.path)


@pytest.mark.slow
def test_plainly_numbered_files_are_joined_only_where_the_scene_goes_on(real_data, tmp_path):
    (tmp_path / "in").mkdir()
    ids = []
    for number, (name, start) in enumerate([("cholec18", 0), ("cholec18", 2), ("cholec25", 4), ("cholec15", 0)], 1):
        clip = tmp_path / f"in/video{number:02d}.mp4"
        ffmpeg("-ss", start, "-i", real_data / f"videos/endoscopic/{name}.mp4", "-t", 2, "-s", "320x180", clip)
        ids.append(content_key(clip))
    assert recordings_of(curate(tmp_path / "in", tmp_path / "data")) == [ids[:2]]


@pytest.mark.slow
@pytest.mark.parametrize("names", [["CH001", "CH002", "CH003"], [None, None, "CH003"], [None, None, "returning"]])
def test_a_real_piece_that_begins_outside_keeps_nothing_of_its_first_two_seconds(real_data, tmp_path, names):
    (tmp_path / "in").mkdir()
    source = real_data / "videos/endoscopic/cholec01_part2.mp4"
    for name, start, end in zip(names, [305, 317.9, 328.1], [317.9, 328.1, 340], strict=True):
        if name:
            ffmpeg("-ss", start, "-i", source, "-t", end - start, "-an", "-s", "640x360", tmp_path / f"in/{name}.mp4")
    data = lemonkit.curate(tmp_path / "in", tmp_path / "data")
    last = content_key(tmp_path / f"in/{names[-1]}.mp4")
    assert 2 < min(time for video, time in jpegs(data.path) if video == last) < 5


def test_a_recording_is_exported_as_one_video_and_a_clip_crosses_its_cuts(tmp_path):
    pieces = cut_into_pieces(tmp_path / "in", "part{}.mp4")
    data = curate(tmp_path / "in", tmp_path / "data")
    [export] = lemonkit.export(data.path, videos=tmp_path / "videos")
    [video] = export.path.glob("*.mp4")
    assert (export.videos, video.stem) == (3, pieces[0])
    assert [number_of(frame) for frame in reference_frames(video)] == list(range(90))
    assert len(json.loads(video.with_suffix(".json").read_text())) == 90

    (tmp_path / "list.csv").write_text(f"video,time\n{pieces[1]},0\n")
    lemonkit.export(data.path, videos=tmp_path / "clips", frames=tmp_path / "list.csv", clip_seconds=0.21)
    [clip] = tmp_path.glob("clips/*/*.mp4")
    assert [number_of(frame) for frame in reference_frames(clip)] == list(range(25, 36))


def test_a_piece_with_no_kept_frame_is_black_in_its_recordings_video(tmp_path):
    for number, scene in enumerate(["######", "......", "######"], 1):
        write_scene(tmp_path / f"in/part{number}.mp4", scene, number)
    data = curate(tmp_path / "in", tmp_path / "data", SETTINGS)
    lemonkit.export(data.path, videos=tmp_path / "videos", every=1)
    [video] = tmp_path.glob("videos/*.mp4")
    assert [frame.max() > 0 for frame in reference_frames(video, 32, 32)] == [True] * 4 + [False] * 10 + [True] * 2


def test_a_withdrawal_leaves_no_unnamed_piece_behind(tmp_path):
    pieces = cut_into_pieces(tmp_path / "in", "part{}.mp4", count=2)
    numbered(tmp_path / "in/other.mp4", count=30, first=500)
    data = curate(tmp_path / "in", tmp_path / "data")
    lemonkit.export(data.path, videos=tmp_path / "videos")
    assert f"name them too ({pieces[0]})" in error_of("withdraw", data.path, pieces[1])
    lemonkit.withdraw(data.path, pieces)
    [export] = lemonkit.export(data.path, videos=tmp_path / "videos")
    assert (export.videos, export.removed) == (1, 2)
    assert len(jpegs(data.path)) == FRAMES
