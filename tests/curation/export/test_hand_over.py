"""Subsets, consent, exported data sets, and the record with its checksums. The clips are synthetic."""

import csv
import json
import shutil
import subprocess

import numpy as np
import pytest

import lemonkit
from clips import number_of, numbered_frames
from commands import error_of, files_of, lemon, pretrain
from lemonkit._io.images import encode_jpeg, read_image
from lemonkit.browsing.session import GridRequest, ReviewSession
from lemonkit.dataset import Verdict
from lemonkit.plugins import RegionFilter
from small_data_sets import FRAMES, clips, curate, jpegs, lose_private_folder

TABLE = "Folder,Patient,Surgeon,Consent to share\nSMITH,SMITH,OKAFOR,yes\nJONES,JONES,OKAFOR,no\nBROWN,BROWN,WONG,Yes\n"
CONSENT = ["--where", "consent to share=yes"]
NAMES = [b"SMITH", b"JONES", b"BROWN", b"OKAFOR", b"WONG"]


@pytest.fixture
def ids(tmp_path):
    """Curate four patients, of whom GREEN is not in the table, and return their videos' ids. BROWN has a still too."""
    patients = ["SMITH", "JONES", "BROWN", "GREEN"]
    videos = clips(tmp_path / "in", *(f"{patient}/a.mp4" for patient in patients))
    (tmp_path / "in/BROWN/still.jpg").write_bytes(encode_jpeg(numbered_frames(1, first=900)[0], 95))
    (tmp_path / "cases.csv").write_text(TABLE)
    curate(tmp_path / "in", tmp_path / "data", table=tmp_path / "cases.csv")
    return dict(zip(patients, videos, strict=True))


def table_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def record_of(folder):
    return json.loads((folder / "report.json").read_text())


def videos_in_record(folder):
    return {video["video"]: video for case in record_of(folder)["cases"] for video in case["videos"]}


def sums_hold(folder):
    return subprocess.run(["sha256sum", "-c", "SHA256SUMS"], cwd=folder, capture_output=True).returncode == 0


def test_consent_is_never_passed_over(ids, tmp_path):
    export = ["export", tmp_path / "data", "--images", tmp_path / "out"]
    assert "--where 'Consent to share=yes', or add --waive-consent" in error_of(*export)
    assert "looks like consent" in error_of(*export, "--case", "SMITH", "--where", "Surgeon=OKAFOR")
    assert "is not COLUMN=VALUE" in lemon(*export, "--where", "Consent to share!=no", exit_code=2).stderr
    assert not (tmp_path / "out").exists()

    assert "leaves out 2 videos" in lemon(*export, *CONSENT).stderr
    assert videos_in_record(tmp_path / "out").keys() & set(ids.values()) == {ids["SMITH"], ids["BROWN"]}
    assert "“yes” under “Consent to share”" in record_of(tmp_path / "out")["export"]["consent"]
    lemon(*export, "--waive-consent")
    assert len(videos_in_record(tmp_path / "out")) == 5
    assert "was waived" in (tmp_path / "out/report.html").read_text()

    lose_private_folder(tmp_path / "data")
    assert "curated with a column of consent" in error_of(*export)
    curate([], tmp_path / "data")
    assert "curated with a column of consent" in error_of(*export)


def test_consent_that_is_taken_back_in_the_table_leaves_the_next_export(ids, tmp_path):
    export = ["export", tmp_path / "data", "--images", tmp_path / "images", "--videos", tmp_path / "videos", *CONSENT]
    lemon(*export, "--dataset", tmp_path / "shared")
    (tmp_path / "cases.csv").write_text(TABLE.replace("OKAFOR,yes", "OKAFOR,no"))
    lemon(*export, "--dataset", tmp_path / "shared")
    for folder in "images", "videos", "shared":
        for path, content in files_of(tmp_path / folder).items():
            assert ids["SMITH"] not in str(path)
            assert ids["SMITH"].encode() not in content
        assert sums_hold(tmp_path / folder)

    (tmp_path / "cases.csv").write_text(TABLE + "SMITH,JONES,WONG,no\n")
    assert "says other things of SMITH" in error_of(*export)


def test_copies_that_disagree_on_consent_stay_out(ids, tmp_path):
    shutil.copy(tmp_path / "in/SMITH/a.mp4", tmp_path / "in/JONES/copy.mp4")
    curate(tmp_path / "in", tmp_path / "data")
    lemon("export", tmp_path / "data", "--images", tmp_path / "out", *CONSENT)
    assert ids["SMITH"] not in videos_in_record(tmp_path / "out")


def test_images_come_with_their_table_and_checksums_and_name_nobody(ids, tmp_path):
    out = tmp_path / "out"
    lemon("export", tmp_path / "data", "--images", out, *CONSENT, "--where", "Surgeon=OKAFOR", "--case", "SMITH")
    rows = table_of(out / "frames.csv")
    assert {row["video"] for row in rows} == {ids["SMITH"]}
    assert [number_of(read_image(out / row["file"])) for row in rows] == [
        round(25 * float(row["time"])) for row in rows
    ]
    assert len(rows) == FRAMES
    files = files_of(out)
    assert not any(name in content for content in files.values() for name in NAMES)

    listed = {line[66:] for line in (out / "SHA256SUMS").read_text().splitlines()}
    assert listed == set(map(str, files)) - {"SHA256SUMS"}
    assert sums_hold(out)
    (out / rows[0]["file"]).write_bytes(b"changed")
    assert not sums_hold(out)


def test_selected_and_listed_frames(ids, tmp_path):
    data = lemonkit.open_dataset(tmp_path / "data")
    export = ["export", data.path, "--images", tmp_path / "out", "--waive-consent"]
    lemon(*export, "--selected")
    selected = data.frames.filter(data.frames["selected"]).to_pylist()
    exported = [(row["video"], float(row["time"])) for row in table_of(tmp_path / "out/frames.csv")]
    assert exported == [(frame["video"], pytest.approx(frame["time"])) for frame in selected]
    assert len(list(tmp_path.glob("out/*/*.jpg"))) == len(selected)

    (tmp_path / "list.csv").write_text(f"Time;Video\n0,01;{ids['JONES'][:8].upper()}\n99;{ids['JONES']}\n")
    assert (
        "1 of the rows name no kept frame, such as line 3" in lemon(*export, "--frames", tmp_path / "list.csv").stderr
    )
    assert [path.name for path in tmp_path.glob("out/*/*.jpg")] == [f"{ids['JONES']}_0000000.jpg"]
    assert sums_hold(tmp_path / "out")


def test_a_narrower_subset_deletes_no_clip_that_could_not_be_made_again(ids, tmp_path):
    export = ["export", tmp_path / "data", "--videos", tmp_path / "out", "--waive-consent"]
    lemon(*export)
    (tmp_path / "in/JONES/a.mp4").unlink()
    assert f"or delete: {ids['JONES']}.mp4" in error_of(*export, "--case", "SMITH")
    assert {path.stem for path in tmp_path.glob("out/*.mp4")} == {ids["SMITH"], ids["JONES"]}


@pytest.mark.parametrize("selected", [False, True])
def test_an_exported_data_set_stands_alone(ids, tmp_path, selected):
    data = lemonkit.open_dataset(tmp_path / "data")
    with data.review.edit(ids["SMITH"]) as verdicts:
        verdicts.append(Verdict(action="reject", span=(0, 0.1)))
    data = lemonkit.apply_verdicts(data.path)
    out = tmp_path / "elsewhere/shared"
    lemonkit.export(data.path, as_dataset=out, where={"Consent to share": "yes"}, selected=selected)
    assert list(out.parent.iterdir()) == [out]
    assert sums_hold(out)
    assert not any(name in content for content in files_of(out).values() for name in NAMES)

    chosen = data.frames.filter(data.frames["selected" if selected else "kept"]).to_pylist()
    chosen = [(row["video"], row["time"]) for row in chosen if row["video"] not in (ids["JONES"], ids["GREEN"])]
    expected = {frame: jpeg for frame, jpeg in jpegs(data.path).items() if frame in chosen}
    assert jpegs(out) == expected
    shared = lemonkit.open_dataset(out)
    assert np.linalg.norm(shared.embeddings()[shared.rows("kept")], axis=1) == pytest.approx(1, abs=0.01)
    assert (shared.counts()["selected"] == len(chosen)) == selected

    pretrain(out, tmp_path / "run", steps=2, batch_size=2)
    lemon("curate", "-o", out)
    assert jpegs(out) == expected
    lemonkit.withdraw(out, chosen[0][0])
    assert "has been changed since" in error_of("export", data.path, "--dataset", out, "--waive-consent")


class QuarterOfLaterFrames(RegionFilter):
    def find(self, pictures, mask):
        return [[(0, 48, 80, 96)] if number_of(image) >= 15 else [] for image in pictures]


def test_the_record_has_the_spans_the_masks_and_the_filters(tmp_path):
    [video] = clips(tmp_path / "in", "a.mp4")
    quarter = QuarterOfLaterFrames()
    data = curate(tmp_path / "in", tmp_path / "data", {"curate.filters": [quarter, "blank"], "curate.tolerance": 0})
    with data.review.edit(video) as verdicts:
        verdicts.append(Verdict(action="reject", span=(0.1, 0.5)))
    lemonkit.apply_verdicts(data.path)

    described = videos_in_record(data.path)[video]
    assert described["removed"] == [{"start": 0.2, "end": 0.4, "frames": 2, "reason": "review"}]
    assert (described["sampled"], described["kept"], described["found"]) == (6, 4, {quarter.name: 3})
    assert (described["mean_masked"], described["max_masked"]) == (3 / 4 * 0.25, 0.25)
    assert record_of(data.path)["filters"][1]["options"] == {"least_spread": 8.0}
    assert "No audit is recorded" in (data.path / "report.html").read_text()


def test_an_export_has_the_audit_of_its_videos_and_a_withdrawal_keeps_the_rest(ids, tmp_path):
    session = ReviewSession(lemonkit.open_dataset(tmp_path / "data"), "WONG")
    grid = session.audit_state()["grid"]
    jones = session.overview()["videos"].index(next(v for v in session.overview()["videos"] if v["id"] == ids["JONES"]))
    missed = [position for position in grid if position[0] == jones][:1]
    session.add_grid_verdicts(GridRequest(clean=[each for each in grid if each not in missed], missed=missed))
    lemonkit.apply_verdicts(tmp_path / "data")

    def audit_of(folder):
        audit = record_of(tmp_path / folder)["audit"]
        return audit["checked"], audit["misses"]

    assert audit_of("data") == (4 * FRAMES + 1, 1)
    lemon("export", tmp_path / "data", "--images", tmp_path / "out", *CONSENT)
    assert audit_of("out") == (2 * FRAMES + 1, 0)
    lemonkit.withdraw(tmp_path / "data", "SMITH")
    assert audit_of("data") == (3 * FRAMES + 1, 1)
    assert ids["SMITH"] not in (tmp_path / "data/report.html").read_text()
