"""A withdrawal takes all of one patient, nothing of another, and survives a kill. The clips are synthetic."""

import json
import shutil

import pytest
from PIL import Image

import lemonkit
from commands import error_of, files_of, lemon, pretrain
from killing import each_kill
from lemonkit.dataset import Verdict
from small_data_sets import LIGHT, cases, clips, curate, jpegs, lose_private_folder

PATTERN = r"patient_(\d+)"


def videos_in(data):
    return {video for video, _ in jpegs(data)}


@pytest.fixture
def ids(tmp_path):
    return clips(tmp_path / "in", "patient_1/a.mp4", "patient_2/a.mp4", "patient_2/b.mp4", "patient_3/a.mp4")


@pytest.mark.parametrize("has_private_folder", [True, False])
def test_a_logo_in_every_folder_joins_nobody(ids, tmp_path, has_private_folder):
    for folder in tmp_path.glob("in/*"):
        Image.new("RGB", (64, 64), "navy").save(folder / "logo.png")
    said = lemon("curate", tmp_path / "in", "-o", data := tmp_path / "data", "--case-pattern", PATTERN, *LIGHT).stderr
    assert "logo.png is filed under 3 cases: '1', '2', '3'" in said
    assert len(cases(data)) == 4
    if not has_private_folder:
        lose_private_folder(data)
    [logo] = set(lemonkit.open_dataset(data).videos["video"].to_pylist()) - set(ids)
    assert "name the case that should go" in error_of("withdraw", data, logo)

    assert lemonkit.withdraw(data, "2" if has_private_folder else ids[1]).videos == sorted(ids[1:3])
    curate(tmp_path / "in", data, case_pattern=PATTERN)
    assert videos_in(data) == {ids[0], ids[3]}


def test_shared_footage_joins_cases_for_splits_but_not_for_withdrawal(ids, tmp_path):
    shutil.copy(tmp_path / "in/patient_2/a.mp4", tmp_path / "in/patient_1/misfiled.mp4")
    shutil.copytree(tmp_path / "in/patient_3", tmp_path / "in/patient_4")
    said = lemon("curate", tmp_path / "in", "-o", data := tmp_path / "data", "--case-pattern", PATTERN, *LIGHT).stderr
    assert "filed under 2 cases: '1', '2'. They are joined" in said
    assert cases(data) == {frozenset(ids[:3]), frozenset(ids[3:])}

    assert "Stays, though it shares a file with it: '1'" in lemon("withdraw", data, "2").stdout
    shutil.rmtree(tmp_path / "in/patient_2")
    for _ in range(2):
        curate(tmp_path / "in", data)
        assert videos_in(data) == {ids[0], ids[3]}

    before = files_of(tmp_path)
    assert "would also delete all footage of '4'" in error_of("withdraw", data, "3")
    assert files_of(tmp_path) == before
    lemon("withdraw", data, "3", "4")
    assert videos_in(data) == {ids[0]}


def test_nothing_that_a_table_says_of_a_withdrawn_case_is_stored(ids, tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("path,MRN,title\npatient_2/a.mp4,QUIXLEY,Ann QUIXLEY\npatient_2/b.mp4,QUIXLEY,QUIXLEY again\n")
    data = curate([tmp_path / "in/patient_1", tmp_path / "in/patient_2/a.mp4"], tmp_path / "data", table=table).path
    assert "QUIXLEY" in str(lemonkit.open_dataset(data).sources.to_pylist())
    lemonkit.withdraw(data, "quixley")
    for _ in "with the table", "without it":
        assert "QUIXLEY" not in str(curate(tmp_path / "in", data).sources.to_pylist()).upper()
        assert not any(b"QUIXLEY" in content.upper() for content in files_of(tmp_path / "data.private").values())
        assert videos_in(data) == {ids[0], ids[3]}
        table.unlink(missing_ok=True)

    shutil.rmtree(tmp_path / "in/patient_2")
    assert "patient_2" not in str(curate([], data).sources.to_pylist())
    assert lemonkit.withdraw(data, "QUIXLEY").videos == [ids[1]]


def test_a_table_alone_never_deletes_what_no_file_can_bring_back(ids, tmp_path):
    data = curate(tmp_path / "in", tmp_path / "data", case_pattern=PATTERN).path
    lemonkit.withdraw(data, "2")
    (tmp_path / "in/patient_3/a.mp4").unlink()
    (table := tmp_path / "table.csv").write_text("path,case\npatient_1/a.mp4,2\npatient_3/a.mp4,2\n")
    assert f"lemon withdraw {data} {ids[3]}" in error_of("curate", "-o", data, "--table", table)
    table.write_text("path,case\npatient_1/a.mp4,2\npatient_3/a.mp4,3\n")
    curate([], data, table=table)
    assert videos_in(data) == {ids[3]}
    table.write_text("path,case\npatient_1/a.mp4,1\n")
    curate([], data)
    assert videos_in(data) == {ids[0], ids[3]}


@pytest.mark.parametrize("has_private_folder", [True, False])
def test_the_same_command_finishes_a_withdrawal_that_was_killed_anywhere(ids, tmp_path, has_private_folder):
    data = curate(tmp_path / "in", tmp_path / "out/data", case_pattern=PATTERN)
    for video in ids[:2]:
        with data.review.changing(video) as verdicts:
            verdicts.append(Verdict(action="reject", span=(0, 0.1)))
    lemonkit.apply_verdicts(data.path)
    if not has_private_folder:
        lose_private_folder(data.path)

    def withdraw():
        return lemonkit.withdraw(data.path, "2" if has_private_folder else ids[1])

    results = []
    for _ in each_kill(tmp_path / "out", withdraw):
        withdraw()
        assert videos_in(data.path) == {ids[0], ids[3]}
        assert not [path for path in tmp_path.glob("out/**/*") if ids[1] in path.name or ids[2] in path.name]
        results.append(files_of(data.path))
    assert all(result == files_of(data.path) for result in results)


def test_runs_are_found_after_the_data_set_has_moved(ids, tmp_path):
    data = curate(tmp_path / "in", tmp_path / "here/data", case_pattern=PATTERN)
    pretrain(data, tmp_path / "outside", steps=1)
    pretrain(data, tmp_path / "here/inside", steps=1)
    (tmp_path / "far").mkdir()
    moved = (tmp_path / "here").rename(tmp_path / "far/there")
    result = lemonkit.withdraw(moved / "data", "2")
    assert (result.runs, result.unsure_runs) == ([moved / "inside", tmp_path / "outside"], [])


def test_a_killed_export_leaves_nothing_of_a_case_that_is_then_withdrawn(ids, tmp_path):
    data, images = curate(tmp_path / "in", tmp_path / "out/data", case_pattern=PATTERN).path, tmp_path / "out/images"
    for _ in each_kill(tmp_path / "out", lambda: lemonkit.export(data, images=images)):
        lemonkit.withdraw(data, "2")
        lemonkit.export(data, images=images)
        assert {file.name[:16] for file in images.rglob("*.jpg")} == {ids[0], ids[3]}


def test_a_larger_data_set_does_not_replace_the_export_of_a_smaller_one(ids, tmp_path):
    small, images = curate(tmp_path / "in/patient_1", tmp_path / "small").path, tmp_path / "images"
    lemonkit.export(small, images=images)
    exported = files_of(images)
    assert "another data set's" in error_of(
        "export", curate(tmp_path / "in", tmp_path / "large").path, "--images", images
    )
    assert files_of(images) == exported

    for name in "small", "small.private":
        shutil.copytree(tmp_path / name, tmp_path / "other disk" / name)
    grown = curate(tmp_path / "in", tmp_path / "other disk/small", case_pattern=PATTERN)
    assert lemonkit.export(grown.path, images=images)[0].videos == 4
    listed = json.loads((images / "export.json").read_text())["videos"]
    for file in images.glob("*/*.jpg"):
        with Image.open(file) as image:
            assert image.info["comment"].decode() == f"lemonkit case {listed[file.parent.name]['case']}"
