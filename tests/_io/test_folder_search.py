"""A folder search skips what a system has deleted or made, and names it."""

from pathlib import Path

import pytest

from lemonkit._io.folder_search import FolderSearch, SkipReason, report_other_files, system_folder_of

SKIPPED = {
    "$RECYCLE.BIN": SkipReason.BIN,
    "$Recycle.Bin": SkipReason.BIN,
    "RECYCLER": SkipReason.BIN,
    ".Trashes": SkipReason.BIN,
    ".Trash-1000": SkipReason.BIN,
    ".recycle": SkipReason.BIN,
    "#recycle": SkipReason.BIN,
    "@Recycle": SkipReason.BIN,
    "Network Recycle Bin 1": SkipReason.BIN,
    "trashbox": SkipReason.BIN,
    "Recycle Bin - Volume_1": SkipReason.BIN,
    "System Volume Information": SkipReason.SNAPSHOT,
    "Backups.backupdb": SkipReason.SNAPSHOT,
    ".zfs": SkipReason.SNAPSHOT,
    "~snapshot": SkipReason.SNAPSHOT,
    "#snapshot": SkipReason.SNAPSHOT,
    "@Recently-Snapshot": SkipReason.SNAPSHOT,
    "@GMT-2024.03.01-12.00.00": SkipReason.SNAPSHOT,
    "@eaDir": SkipReason.MADE_BY_SYSTEM,
    ".@__thumb": SkipReason.MADE_BY_SYSTEM,
    "__MACOSX": SkipReason.MADE_BY_SYSTEM,
    "lost+found": SkipReason.MADE_BY_SYSTEM,
    ".git": SkipReason.HIDDEN,
}


def create(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


def search(*inputs):
    """Return the files under the inputs, and print the notices."""
    folder_search = FolderSearch()
    files = folder_search.files(inputs)
    folder_search.report()
    return files


@pytest.mark.parametrize(("name", "reason"), SKIPPED.items())
def test_a_system_folder_is_skipped_and_named_unless_it_is_an_input(name, reason, tmp_path, capsys):
    folder = tmp_path / "ward" / name
    ordinary = create(tmp_path / "ward/a.jpg")
    deleted = create(folder / "deep/b.jpg")
    assert search(tmp_path) == [ordinary]
    assert f"Ignored {reason.describe(1)}: {folder}." in capsys.readouterr().err
    assert search(folder) == search(folder / "deep") == search(deleted) == [deleted]
    assert search(tmp_path, folder) == sorted([ordinary, deleted])
    assert "Ignored" not in capsys.readouterr().err


def test_folders_that_people_name_are_searched(tmp_path):
    names = ["Snapshots", "snapshot", "#12", "@ward", "recycled sutures", "bin", "thumbs", "a.private"]
    files = sorted(create(tmp_path / name / "a.jpg") for name in names)
    assert search(tmp_path) == files


def test_loose_thumbnails_are_skipped(tmp_path):
    for name in "SYNOPHOTO_THUMB_XL.jpg", "._a.jpg", "MVI_0001.THM", "AlbumArtSmall.jpg", "a.jpg":
        create(tmp_path / name)
    assert FolderSearch().entries(tmp_path) == [tmp_path / "a.jpg"]


def test_a_link_to_a_folder_above_is_followed_once(tmp_path):
    file = create(tmp_path / "ward/a.jpg")
    (tmp_path / "ward/loop").symlink_to(tmp_path)
    assert search(tmp_path) == [file]


def test_long_lists_are_cut_short_in_notices(tmp_path, capsys):
    for number in range(5):
        create(tmp_path / f".{number}")
    search(tmp_path)
    report_other_files([Path(f"a.x{number}") for number in range(10)], "not images")
    notices = capsys.readouterr().err
    assert f"Ignored 5 hidden files or folders: {tmp_path}/.0, {tmp_path}/.1, {tmp_path}/.2 and 2 more." in notices
    assert "1 .x7, 2 of other kinds), such as a.x0, a.x1, a.x2." in notices


def test_the_lock_in_an_output_folder_is_skipped_without_a_notice(tmp_path, capsys):
    file = create(tmp_path / "a.jpg")
    create(tmp_path / ".lock")
    assert search(tmp_path) == [file]
    assert not capsys.readouterr().err


def test_a_stored_path_is_traced_to_its_bin():
    path = Path("/nas/#recycle/ward/a.mp4")
    assert system_folder_of(path) == system_folder_of(path, [Path("/nas")]) == Path("/nas/#recycle")
    assert system_folder_of(path, [Path("/nas"), Path("/nas/#recycle/ward")]) is None
    assert system_folder_of(Path("/home/me/.data/a.mp4")) is None
