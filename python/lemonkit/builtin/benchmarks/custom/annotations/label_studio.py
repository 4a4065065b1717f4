"""Reads the tasks in Label Studio's JSON export."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from lemonkit.builtin.benchmarks.custom.annotations.outlines import BrushStrokes, Polygons
from lemonkit.builtin.benchmarks.custom.annotations.records import Annotation, Outline, Region
from lemonkit.builtin.benchmarks.subsets import parse_subset
from lemonkit.plugins import IMAGE_SUFFIXES, alphanumeric_key, case_key

Json = Mapping[str, Any]
CASE_FIELDS = ("patient", "patientid", "case", "caseid")
TAG_TYPES = ("choices", "taxonomy")


def read_label_studio(tasks: Sequence[Json]) -> list[Annotation]:
    """Return the annotation of each task that someone has submitted. A model's predictions are not read."""
    results_by_task = [(task, results) for task in tasks if (results := _submitted_results(task)) is not None]
    questions = {
        result["from_name"] for _, results in results_by_task for result in results if result["type"] in TAG_TYPES
    }
    annotations = []
    for task, results in results_by_task:
        fields = {alphanumeric_key(name): value for name, value in task["data"].items()}
        cases = [str(fields[name]) for name in CASE_FIELDS if fields.get(name) not in (None, "")]
        sized = [result for result in results if "original_width" in result]
        annotation = Annotation(
            name=_image_name(task),
            tags=frozenset(_tags(results, names_question=len(questions) > 1)),
            regions=tuple(_regions(results)),
            size=(int(sized[0]["original_width"]), int(sized[0]["original_height"])) if sized else None,
            subset=parse_subset(str(fields.get("split"))),
            case=case_key(cases[0]) if cases else None,
            is_submitted=True,
        )
        annotations.append(annotation)
    return annotations


def _submitted_results(task: Json) -> list[Json] | None:
    """Return the results of a task's ground truth, or else of its latest annotation. A skipped task gives None."""
    submitted = [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]
    if not submitted:
        return None
    best = max(submitted, key=lambda each: (bool(each.get("ground_truth")), each.get("updated_at") or ""))
    return [result for result in best["result"] if "value" in result]  # a relation between regions has none


def _image_name(task: Json) -> str:
    """Return the path in the address of a task's image: an upload, a local file, or one on a server."""
    for address in task["data"].values():
        if not isinstance(address, str):
            continue
        parts = urlsplit(address)
        [path, *_] = parse_qs(parts.query).get("d", [unquote(parts.path)])
        if PurePosixPath(path).suffix.lower() in IMAGE_SUFFIXES:
            return path
    raise ValueError(f"the task {task.get('id')} has no image")


def _tags(results: Sequence[Json], names_question: bool) -> Iterator[str]:
    """Yield the choices on the whole image. Of several questions, each choice is put under its question's name."""
    for result in results:
        is_on_region = "original_width" in result and len(result["value"]) > 1
        if result["type"] not in TAG_TYPES or is_on_region:
            continue
        for choice in result["value"][result["type"]]:
            name = choice if isinstance(choice, str) else "/".join(choice)
            yield f"{result['from_name']}: {name}" if names_question else name


def _regions(results: Sequence[Json]) -> Iterator[Region]:
    """Yield a region for each label. Where a shape and its labels are two results, that of the labels has both."""
    for result in results:
        if result["type"].endswith("labels"):
            for label in result["value"][result["type"]]:
                yield Region(label, _outline(result))


def _outline(result: Json) -> Outline | None:
    value = result["value"]
    if "rle" in value:
        return BrushStrokes(bytes(list(value["rle"])))
    pixels_per_percent = np.array([result["original_width"], result["original_height"]]) / 100
    if "points" in value:
        return Polygons.through(np.array(value["points"], np.float64) * pixels_per_percent)
    if "radiusX" in value:
        x, y = pixels_per_percent * [value["x"], value["y"]]
        radius_x, radius_y = pixels_per_percent * [value["radiusX"], value["radiusY"]]
        return Polygons.ellipse((x, y), (radius_x, radius_y), value.get("rotation", 0))
    return None
