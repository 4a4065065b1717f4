"""Exports of labelling tools, written here as their documentation describes them, with synthetic images."""

import json
import pickle
import zipfile

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks

import miniatures
from commands import evaluate
from lemonkit import LemonError
from user_data import files_by_case, files_by_group, load, write_noise

SIDE = 16
NAMES = [f"p{patient}_{frame}.png" for patient in range(1, 5) for frame in range(3)]
SQUARE = np.zeros((SIDE, SIDE), bool)
SQUARE[2:6, 4:12] = True
CORNERS = [(4, 2), (12, 2), (12, 6), (4, 6)]
# A mask of that square, as Label Studio's library encodes it.
BRUSH = list(bytes.fromhex("00000400391bfe8f00c3fff87c030fffe1f00c3fff87c030ffff028f0000"))


def label_of(name):
    return ["Polyp", "Tool"][NAMES.index(name) % 2]


@pytest.fixture
def folder(tmp_path):
    for name in NAMES:
        write_noise(tmp_path / "images" / name)
    return tmp_path


def write_cvat(folder, body=lambda name: "", meta="", names=NAMES):
    images = [f'<image id="0" name="{name}" width="{SIDE}" height="{SIDE}">{body(name)}</image>' for name in names]
    text = f'<?xml version="1.0" encoding="utf-8"?><annotations><meta>{meta}</meta>{"".join(images)}</annotations>'
    (folder / "annotations.xml").write_text(text)
    return folder / "annotations.xml"


def cvat_polygon(name):
    return f'<polygon label="{label_of(name)}" points="{";".join(f"{x}.00,{y}.00" for x, y in CORNERS)}" z_order="0"/>'


def cvat_mask(name):
    return f'<mask label="{label_of(name)}" rle="10, 8, 1, 8, 1, 8, 1, 8" left="3" top="1" width="9" height="5"/>'


def cvat_tag(name):
    return f'<tag label="{label_of(name)}" source="manual"/>'


def write_label_studio(folder, results, change=lambda task: None):
    tasks = []
    for number, name in enumerate(NAMES):
        address = [f"/data/upload/3/0badc0de-{name}", f"/data/local-files/?d=my%20study/images/{name}"][number % 2]
        tasks.append({"id": number, "data": {"image": address}, "annotations": [{"result": results(name)}]})
        change(tasks[-1])
    (folder / "project.json").write_text(json.dumps(tasks))
    return folder / "project.json"


def studio_result(kind, value, question="label"):
    size = {} if kind == "choices" else {"original_width": SIDE, "original_height": SIDE}
    return {"type": kind, "from_name": question, "value": value, **size}


def studio_polygon(name):
    points = (np.array(CORNERS) * 100 / SIDE).tolist()
    return [studio_result("polygonlabels", {"points": points, "polygonlabels": [label_of(name)]})]


def studio_brush(name):
    return [studio_result("brushlabels", {"format": "rle", "rle": BRUSH, "brushlabels": [label_of(name)]})]


def studio_choice(name):
    return [studio_result("choices", {"choices": [label_of(name)]})]


def write_coco(folder, segmentation, names=NAMES, file="instances_default.json"):
    content = {
        "categories": [{"id": 7, "name": "Polyp"}, {"id": 9, "name": "Tool"}],
        "images": [{"id": NAMES.index(name), "file_name": name, "width": SIDE, "height": SIDE} for name in names],
        "annotations": [
            {"image_id": number, "category_id": [7, 9][number % 2], "bbox": [4, 2, 8, 4], "segmentation": segmentation}
            for number in map(NAMES.index, names)
        ],
    }
    miniatures.save(folder / "annotations" / file, content)
    return folder / "annotations" / file


def write_voc(folder):
    for name in NAMES:
        box = f"<object><name>{label_of(name)}</name><bndbox><xmin>4</xmin></bndbox></object>"
        miniatures.save(folder / f"Annotations/{name[:-4]}.xml", f"<annotation>{box}</annotation>")
    return folder


def zipped(export):
    with zipfile.ZipFile(export.with_name("task.zip"), "w") as archive:
        archive.write(export, export.name)
    export.unlink()
    return export.with_name("task.zip")


COMPRESSED = coco_masks.encode(np.asfortranarray(SQUARE, np.uint8))["counts"].decode()
OUTLINES = {
    "cvat polygons": lambda folder: write_cvat(folder, cvat_polygon),
    "cvat masks": lambda folder: write_cvat(folder, cvat_mask),
    "cvat zip": lambda folder: zipped(write_cvat(folder, cvat_polygon)),
    "label studio polygons": lambda folder: write_label_studio(folder, studio_polygon),
    "label studio brush": lambda folder: write_label_studio(folder, studio_brush),
    "coco polygons": lambda folder: write_coco(folder, [np.ravel(CORNERS).tolist()]),
    "coco runs": lambda folder: write_coco(folder, {"size": [SIDE, SIDE], "counts": [66, *[4, 12] * 7, 4, 74]}),
    "coco text": lambda folder: write_coco(folder, {"size": [SIDE, SIDE], "counts": COMPRESSED}),
}
TAGS = {
    "cvat tags": lambda folder: write_cvat(folder, cvat_tag),
    "label studio choices": lambda folder: write_label_studio(folder, studio_choice),
}
BOXES = {"coco boxes": lambda folder: write_coco(folder, []), "voc": write_voc}


def labels_of(data):
    [task] = data.tasks
    return {path.name: set(np.array(task.classes)[row]) for path, row in zip(data.paths, task.truth, strict=True)}


@pytest.mark.parametrize("kind", OUTLINES)
def test_outlines_become_masks(folder, kind):
    for data in load("masks", OUTLINES[kind](folder)), load("masks", folder):
        task = pickle.loads(pickle.dumps(data.tasks[0])).subset(np.arange(1, 12))
        assert task.classes == ["background", "polyp", "tool"]
        for row, path in enumerate(data.paths[1:]):
            assert (task.mask(row) == SQUARE * task.classes.index(label_of(path.name).lower())).all()
        assert files_by_group(data) == files_by_case({path: path.name[:2] for path in data.paths})


@pytest.mark.parametrize("kind", OUTLINES | TAGS | BOXES)
def test_tags_and_regions_become_labels(folder, kind):
    export = (OUTLINES | TAGS | BOXES)[kind](folder)
    (folder / "labels.csv").write_text("path,label\n" + "".join(f"images/{name},\n" for name in NAMES))  # of a pick
    for data in load("table", export), load("table", folder):
        assert labels_of(data) == {name: {label_of(name).lower()} for name in NAMES}
        assert data.tasks[0].multilabel == (kind not in TAGS)
        assert files_by_group(data) == files_by_case({path: path.name[:2] for path in data.paths})


def test_an_export_is_scored_and_a_changed_one_is_scored_again(folder):
    settings = {"evaluate.heads": ["linear"], "head.linear.epochs": 1, "benchmark.masks.folds": 2}
    first = evaluate("masks", write_cvat(folder, cvat_polygon), settings, output=folder / "out")
    larger = write_cvat(folder, lambda name: cvat_polygon(name).replace("6.00", "15.00"))
    assert evaluate("masks", larger, settings, output=folder / "out").scores[0].baseline > first.scores[0].baseline
    assert "the 4 test patients" in first.caveat


def test_images_that_nobody_labelled_are_never_taken_for_negatives(folder):
    export = write_cvat(folder, lambda name: cvat_polygon(name) if name < "p3" else "")
    for benchmark in "masks", "table":
        with pytest.raises(LemonError, match="6 of its 12 images have no labels"):
            load(benchmark, export)
        assert len(load(benchmark, export, empty_labels="unlabelled").paths) == 6
        assert len(load(benchmark, export, empty_labels="negative").paths) == 12

    def change(task):
        if task["id"] == 0:
            task["annotations"][0]["was_cancelled"] = True
        elif task["id"] == 1:
            task["predictions"] = task.pop("annotations")
            task["annotations"] = []
        elif task["id"] > 5:
            task["annotations"].append({"result": [], "updated_at": "2026-01-01"})

    labels = labels_of(load("table", write_label_studio(folder, studio_polygon, change)))
    assert labels == {name: {label_of(name).lower()} if name < "p3" else set() for name in NAMES[2:]}


def test_an_image_whose_class_is_only_boxed_has_no_mask(folder):
    box = '<box label="Polyp" xtl="1" ytl="1" xbr="5" ybr="5"/>'
    export = write_cvat(folder, lambda name: box if name == NAMES[0] else cvat_polygon(name))
    assert [path.name for path in load("masks", export).paths] == NAMES[1:]
    with pytest.raises(LemonError, match="use --benchmark table"):
        load("masks", write_cvat(folder, lambda name: box))


def test_layers_and_ellipses(folder):
    ellipse = '<ellipse label="Tool" cx="8" cy="8" rx="7" ry="2" rotation="90" z_order="-1"/>'
    mask = load("masks", write_cvat(folder, lambda name: cvat_polygon(name) + ellipse)).tasks[0].mask(0)
    assert (mask[SQUARE] == 1).all()
    assert [mask[13, 8], mask[8, 13]] == [2, 0]


def test_choices_keep_their_questions(folder):
    meta = "<label><name>phase</name><attributes><attribute><name>is</name><input_type>radio</input_type>"
    tag = '<tag label="phase"><attribute name="is">{}</attribute><attribute name="note">x</attribute></tag>'
    export = write_cvat(folder, lambda name: tag.format(label_of(name)), f"{meta}</attribute></attributes></label>")
    assert load("table", export).tasks[0].classes == ["phase is: polyp", "phase is: tool"]
    smoke = studio_result("choices", {"choices": ["yes"]}, question="smoke")
    export = write_label_studio(folder, lambda name: [*studio_choice(name), smoke])
    assert load("table", export).tasks[0].classes == ["label: polyp", "label: tool", "smoke: yes"]


def test_given_splits_and_cases_are_used(folder):
    write_coco(folder, [], NAMES[:8], "instances_train2017.json")
    write_coco(folder, [], NAMES[8:], "instances_val2017.json")
    [(train, test)] = load("table", folder).folds
    assert (len(train), len(test)) == (6, 4), "the two training images of the third patient are left out"

    export = write_label_studio(folder, studio_choice, lambda task: task["data"].update({"Patient ID": task["id"] % 3}))
    data = load("table", export, case_pattern="^$|(p1_0)")
    assert files_by_group(data) == files_by_case({path: NAMES.index(path.name) % 3 for path in data.paths})


def test_voc_lists_give_tags_and_the_split_and_its_label_map_names_masks(folder):
    stems = [name[:-4] for name in NAMES]
    for split, listed in ("train", stems[:9]), ("val", stems[9:]):
        miniatures.save(folder / f"ImageSets/Main/{split}.txt", "\r\n".join(listed))
        for label in "Polyp", "Tool":
            lines = [f"{stem} {1 if label_of(f'{stem}.png') == label else -1:2d}" for stem in listed]
            miniatures.save(folder / f"ImageSets/Main/{label}_{split}.txt", "\n".join(lines))
    for name in NAMES:
        (folder / "SegmentationClass").mkdir(exist_ok=True)
        Image.fromarray(SQUARE[..., None] * np.uint8([250, 50, 83])).save(folder / "SegmentationClass" / name)
    (folder / "labelmap.txt").write_text("# label:color_rgb:parts:actions\nbackground:0,0,0::\npolyp:250,50,83::\n")

    data = load("table", folder)
    assert labels_of(data) == {name: {label_of(name).lower()} for name in NAMES}
    assert [len(rows) for rows in data.folds[0]] == [9, 3]
    assert load("masks", folder).tasks[0].classes == ["background", "polyp"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:-30], "cannot be read as annotations"),
        (lambda text: text.replace(' points="', ' p="'), "'points' is missing"),
        (lambda text: text.replace("12.00", "1e12"), "far outside"),
        (lambda text: text.replace("12.00", "nan"), "far outside"),
        (lambda text: text.replace('width="16"', 'width="32"'), "was drawn on 32x16"),
        (lambda text: text.replace('"16"', '"99999"'), "was drawn on"),
        (lambda text: text.replace("p4_2", "p5_2"), "no such image"),
        (lambda text: text.replace("p4_2", "p4_1"), "different labels"),
        (lambda text: text.replace('"p4_2', '"other/p4_0'), "are both taken for"),
        (lambda text: text.replace("image", "track"), "CVAT for images"),
        (lambda text: "<other/>", "known format"),
    ],
)
def test_a_bad_export_is_named_with_its_cause(folder, change, cause):
    export = write_cvat(folder, cvat_polygon)
    export.write_text(change(export.read_text()))
    with pytest.raises(LemonError, match=cause) as error:
        load("masks", export)
    assert str(export) in str(error.value)


def test_an_image_that_two_folders_have_is_not_guessed(folder):
    export = write_cvat(folder, cvat_tag)
    write_noise(folder / "more" / NAMES[0])
    with pytest.raises(LemonError, match="may be"):
        load("table", export)
    assert len(load("table", export, images=str(folder / "images")).paths) == 12


@pytest.mark.parametrize("seed", range(40))
def test_a_mangled_export_gives_a_result_or_a_clear_error(folder, seed):
    rng = np.random.default_rng(seed)
    export = list(OUTLINES.values())[seed % len(OUTLINES)](folder)
    content = bytearray(export.read_bytes())
    for place in rng.integers(0, len(content), 3):
        content[place] = rng.choice(list(b"0189-.,e"))
    export.write_bytes(content)
    try:
        task = load("masks", export).tasks[0]
    except LemonError as error:
        message = str(error)
    else:
        message = str(folder) * (task.mask(0).ndim == 2)
    assert str(folder) in message
