"""Reads COCO's JSON format for objects."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from lemonkit.builtin.benchmarks.custom.annotations.outlines import CocoRuns, Polygons
from lemonkit.builtin.benchmarks.custom.annotations.records import Annotation, Outline, Region

Json = Mapping[str, Any]


def read_coco(content: Json) -> list[Annotation]:
    """Return the annotation of each image. COCO has no layers, so smaller objects lie on top of larger ones."""
    label_of_category = {category["id"]: str(category["name"]) for category in content["categories"]}
    objects_by_image = defaultdict(list)
    for each in sorted(content["annotations"], key=lambda each: -(each.get("area") or 0)):
        if "segments_info" in each:
            raise ValueError("it is in the panoptic format; export it as instances")
        if "category_id" in each:  # a caption has none
            objects_by_image[each["image_id"]].append(each)

    annotations = []
    for image in content["images"]:
        size = (int(image["width"]), int(image["height"])) if image.get("width") else None
        tags = set()
        regions = []
        for each in objects_by_image.pop(image["id"], []):
            label = label_of_category[each["category_id"]]
            if each.get("bbox") or each.get("segmentation"):
                regions.append(Region(label, _outline(each.get("segmentation"), size)))
            else:
                tags.add(label)
        annotations.append(Annotation(str(image["file_name"]), frozenset(tags), tuple(regions), size))
    if objects_by_image:
        raise ValueError(f"an annotation is of the image {next(iter(objects_by_image))!r}, which is not listed")
    return annotations


def _outline(segmentation: Any, size: tuple[int, int] | None) -> Outline | None:
    if not segmentation:
        return None
    if isinstance(segmentation, list):
        return Polygons(tuple(tuple(map(float, polygon)) for polygon in segmentation))
    height, width = segmentation["size"]
    if size != (width, height):
        raise ValueError("a mask is not of its image's size")
    counts = segmentation["counts"]
    return CocoRuns(counts if isinstance(counts, str) else tuple(map(int, counts)))
