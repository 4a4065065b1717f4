"""Test data that a backbone has seen."""

import pytest

import lemonkit
import miniatures
from commands import QUICK_EVALUATION, as_options, evaluate, files_of, lemon, pretrain, tiny
from labelled_data import LINEAR_ONLY, load_json
from lemonkit.pipeline import check_run
from trainings import VisibleDistillation, distillation

pytestmark = pytest.mark.slow


def test_pretraining_validates_on_a_benchmarks_validation_set_and_leaves_its_test_set_free(
    small_dataset, kvasir_seg, tmp_path
):
    recipe = lemonkit.load_recipe(settings=tiny(steps=2, probes=1))
    run = lemonkit.pretrain(small_dataset, tmp_path, recipe, validation="kvasir-seg", validation_data=kvasir_seg)
    assert len(load_json(run.backbone / "chosen-on.json")) == 18
    assert lemonkit.evaluate(run.backbone, "kvasir-seg", kvasir_seg, recipe).tested == 2


def test_images_that_chose_the_checkpoint_cannot_test_it(small_dataset, two_classes, tmp_path):
    recipe = lemonkit.load_recipe(settings=LINEAR_ONLY | tiny(steps=2, probes=1))
    run = lemonkit.pretrain(small_dataset, tmp_path / "run", recipe, validation="folder", validation_data=two_classes)
    with pytest.raises(lemonkit.LemonError, match=r"0\.png: is in the validation data that chooses the backbone"):
        lemonkit.evaluate(run.backbone, "folder", two_classes, recipe, output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_data_that_chose_a_teacher_or_starting_weights_cannot_test_their_descendants(small_dataset, tmp_path):
    for folder, first_number in ("validation", 0), ("same-patients", 20):
        for number in range(12):
            image = miniatures.image_of(number % 2).copy()
            image[0, 0] = first_number + number
            miniatures.save(tmp_path / f"{folder}/{number % 2}/patient{number // 2}/0.png", image)
    settings = LINEAR_ONLY | tiny(steps=2, probes=1)
    recipe = lemonkit.load_recipe(settings=settings)
    validation = {"validation": "folder", "validation_data": tmp_path / "validation"}
    chosen = lemonkit.pretrain(small_dataset, tmp_path / "chosen", recipe, **validation)
    student_recipe = lemonkit.load_recipe(settings=distillation(VisibleDistillation(teacher=str(chosen.backbone))))
    student = lemonkit.pretrain(small_dataset, tmp_path / "student", student_recipe)
    continued = pretrain(small_dataset, tmp_path / "continued", settings, backbone=str(student.last))

    for folder in student.backbone, continued.backbone, continued.last:
        for data, subject in ("validation", r"0\.png:"), ("same-patients", "the case 'patient0'"):
            with pytest.raises(lemonkit.LemonError, match=f"{subject} .* it chose a teacher or the starting weights"):
                lemonkit.evaluate(folder, "folder", tmp_path / data, recipe)
    assert not any(b"patient0" in content for content in files_of(continued.path).values())

    test = {"run.benchmark": "folder", "run.data": str(tmp_path / "validation")}
    next_recipe = lemonkit.load_recipe(settings=settings | test | {"pretrain.backbone": str(continued.last)})
    with pytest.raises(lemonkit.LemonError, match="train again from the last/ folder"):
        check_run(tmp_path / "next", next_recipe)
    remedied = pretrain(small_dataset, tmp_path / "continued", settings, backbone=str(chosen.last))
    assert lemonkit.evaluate(remedied.backbone, "folder", tmp_path / "validation", recipe).tested == 12


def test_test_frames_from_the_pretraining_videos_are_counted(dataset, videos, tmp_path):
    run = pretrain(dataset, tmp_path / "run", steps=2)
    lines = ["path,time,label,split"]
    for second in range(3):
        lines.append(f"{videos}/SMITH_b.mp4,{second + 0.2},{second % 2},test")
    for number in range(6):
        miniatures.save(tmp_path / f"{number}.png", miniatures.image_of(number))
        split = "train" if number < 4 else "test"
        lines.append(f"{number}.png,,{number % 2},{split}")
    table = tmp_path / "labels.csv"
    miniatures.save(table, "\n".join(lines))
    printed = lemon("evaluate", run.last, "--benchmark", "table", "--data", table, *as_options(QUICK_EVALUATION)).stdout
    assert "Of the 5 test images, near-duplicates of pretraining frames: 3 for" in printed
    assert evaluate("table", table).near_duplicates == {"random:test_vit": None}


def test_near_duplicates_are_not_known_without_the_data_sets_embedder(small_dataset, two_classes, monkeypatch, capsys):
    settings = {"curate": {"embedder": "of-another-notebook"}}
    monkeypatch.setattr("lemonkit.evaluation.evaluate.stored_settings", lambda path: settings)
    result = evaluate("folder", two_classes, LINEAR_ONLY, pretrained_on=small_dataset.path)
    assert result.near_duplicates == {"random:test_vit": None}
    assert "cannot be counted without its embedder" in capsys.readouterr().err
