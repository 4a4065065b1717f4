"""How the `table` benchmark reads the user's CSV file."""

import itertools

import pytest

import lemonkit
import miniatures
from commands import QUICK_EVALUATION
from lemonkit import LemonError
from user_data import files_by_case, files_by_group, load, write_noise, write_patients


def test_a_table_joins_its_patients_and_its_operations(tmp_path):
    cells = ["1,A", "2,A", "2,B", "3,C", "4,D 1", "5,d-1"]
    rows = [f"{write_noise(tmp_path / f'{row}.png').name},{row % 2},{cell}" for row, cell in enumerate(cells)]
    (tmp_path / "t.csv").write_text("\n".join(["path,label,case,Patient No", *rows]))
    assert load("table", tmp_path).groups.tolist() == [0, 0, 0, 1, 2, 2]
    (tmp_path / "t.csv").write_text("\n".join(["path,label,Akte,ref", *rows]))
    with pytest.raises(LemonError, match=r"benchmark\.table\.case_column=Akte"):
        load("table", tmp_path)
    assert load("table", tmp_path, case_column="ref").groups.tolist() == [0, 0, 1, 2, 3, 3]


def test_rows_without_a_label_are_no_images_of_the_benchmark(tmp_path):
    rows = [f"{write_noise(tmp_path / f'{row}.png').name},{['a', '', 'b', ''][row % 4]}" for row in range(12)]
    (tmp_path / "t.csv").write_text("\n".join(["path,label", *rows, "not-there.png,"]))
    data = load("table", tmp_path)
    assert len(data.paths) == 6
    assert data.protocol.startswith("6 images")

    (tmp_path / "t.csv").write_text("\n".join(["path,labels", *rows]))
    with pytest.raises(LemonError, match="6 of its 12 rows have no labels"):
        load("table", tmp_path)
    assert len(load("table", tmp_path, empty_labels="unlabelled").paths) == 6
    assert len(load("table", tmp_path, empty_labels="negative").paths) == 12


def test_a_table_written_on_windows_finds_its_files(tmp_path):
    patients = write_patients(tmp_path, "table", "{name}/{frame}")
    header, *rows = (tmp_path / "labels.csv").read_text().replace("/", "\\").splitlines()
    (tmp_path / "labels.csv").write_text("\n".join([header, *(f"D:\\Study 2020\\{row}" for row in rows)]))
    data = load("table", tmp_path)
    assert files_by_group(data) == files_by_case(patients)


@pytest.mark.slow
def test_a_table_of_images_with_several_labels_and_a_given_split(tmp_path):
    rows = []
    for number, (subset, label) in enumerate(itertools.product(["Train", "train", "val", "TEST"], range(4))):
        miniatures.save(tmp_path / f"{number}.png", miniatures.image_of(label))
        cell = ["", "Hook", "hook. ;clip", "\uff23LIP"][label]
        rows.append(f"{number}.png,{cell},{subset}\n")
    miniatures.save(tmp_path / "t.csv", "image,labels,split\n" + "".join(rows))
    data = load("table", tmp_path / "t.csv")
    [(_, test)] = data.folds
    assert data.tasks[0].classes == ["clip", "hook"]
    assert sorted(data.paths[row].stem for row in test) == ["12", "13", "14", "15"]

    recipe = lemonkit.load_recipe(settings=QUICK_EVALUATION | {"evaluate.heads": ["linear"], "head.linear.c": 100})
    [score] = lemonkit.evaluate("random:test_vit", "table", tmp_path / "t.csv", recipe).scores
    assert score.backbones["random:test_vit"].classes == {"clip": 1, "hook": 1}


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["hook, clip", "hook", "bag"], ["bag", "clip", "hook"]),
        (["hook; clip", "Clip, hook", "bag"], ["bag", "clip", "hook"]),
        (["hook,cut,duct; bag,pack,liver", "hook,cut,duct", "bag,pack,liver"], ["bag,pack,liver", "hook,cut,duct"]),
    ],
)
def test_commas_separate_classes_unless_they_are_part_of_a_name(tmp_path, cells, classes):
    rows = [f'{write_noise(tmp_path / f"{row}.png").name},"{cell}"' for row, cell in enumerate(cells * 4)]
    (tmp_path / "t.csv").write_text("\n".join(["path,labels", *rows]))
    assert load("table", tmp_path).tasks[0].classes == classes
