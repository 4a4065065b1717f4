"""The export of videos, whose frames between the samples are checked."""

import json

import pytest

import lemonkit
from clips import ffmpeg
from lemonkit.browsing.session import ReviewSession, VerdictRequest
from lemonkit.demo.footage import inside, write_video

pytestmark = pytest.mark.slow


def test_keeping_frames_of_a_real_clip_adds_no_unseen_frame_to_its_export(real_data, tmp_path):
    """The scope comes back into the body 2.2 s into this clip, which has 25 frames a second."""
    source = real_data / "videos/endoscopic/cholec01_part2.mp4"
    clip = tmp_path / "returning.mp4"
    ffmpeg("-ss", 327.1, "-i", source, "-t", 8, "-an", "-s", "640x360", clip)
    recipe = lemonkit.load_recipe(settings={"curate.filters": ["picture", "inside"]})
    data = lemonkit.curate(clip, tmp_path / "data", recipe)

    def count_exported_frames():
        lemonkit.apply_verdicts(data.path)
        lemonkit.export(data.path, videos=tmp_path / "clips", every=5)
        [video] = tmp_path.glob("clips/*.mp4")
        annotations = json.loads(video.with_suffix(".json").read_text())
        return sum(frame["class"] == "surgical" for frame in annotations.values())

    before = count_exported_frames()
    assert 30 < before < 145

    session = ReviewSession(data, "SMITH")
    audited = 0
    while session.audit_state()["next"]:
        video_number, frame = session.audit_state()["next"]
        session.add_verdict(video_number, VerdictRequest(action="keep", frames=(frame, frame), audit=True))
        audited += 1
    assert audited > 0
    assert count_exported_frames() == before

    rejected = data.frames["kept"].to_pylist().index(False)
    session.add_verdict(0, VerdictRequest(action="keep", frames=(rejected, rejected)))
    assert count_exported_frames() == before + 1


@pytest.mark.slow
def test_a_frame_that_stays_on_screen_is_exported_for_as_long(tmp_path):
    write_video(tmp_path / "whole.mp4", [(10, inside("fat", 2))])
    ffmpeg(
        "-i",
        tmp_path / "whole.mp4",
        "-vf",
        "select=not(between(t\\,3\\,6))",
        "-fps_mode",
        "vfr",
        tmp_path / "paused.mkv",
    )
    dataset = lemonkit.curate(tmp_path / "paused.mkv", tmp_path / "dataset")
    lemonkit.export(dataset.path, videos=tmp_path / "clips")
    [video] = dataset.videos["video"].to_pylist()
    frames = json.loads((tmp_path / f"clips/{video}.json").read_text())
    assert [frame["class"] for frame in frames.values()] == ["surgical"] * 50
