"""Reads the XML format "CVAT for images 1.1"."""

from xml.etree.ElementTree import Element

from lemonkit.builtin.benchmarks.custom.annotations.outlines import CvatRuns, Polygons
from lemonkit.builtin.benchmarks.custom.annotations.records import Annotation, Outline, Region
from lemonkit.builtin.benchmarks.subsets import parse_subset

CHOICE_INPUTS = ("select", "radio")


def read_cvat(root: Element) -> list[Annotation]:
    """Return the annotation of each image. CVAT lists all of them, also those that nobody has looked at."""
    if root.find("track") is not None and root.find("image") is None:
        raise ValueError('it is in the format for video; export it as "CVAT for images"')
    choices = {
        (label.findtext("name"), attribute.findtext("name"))
        for label in root.iterfind("meta//label")
        for attribute in label.iterfind("attributes/attribute")
        if attribute.findtext("input_type") in CHOICE_INPUTS
    }
    annotations = []
    for image in root.iterfind("image"):
        shapes = [shape for shape in image if shape.tag != "tag" and shape.get("outside") != "1"]
        shapes.sort(key=lambda shape: int(shape.get("z_order", "0")))
        annotation = Annotation(
            name=image.attrib["name"],
            tags=frozenset(name for tag in image.iterfind("tag") for name in _classes_of_tag(tag, choices)),
            regions=tuple(Region(shape.attrib["label"], _outline(shape)) for shape in shapes),
            size=(int(image.attrib["width"]), int(image.attrib["height"])),
            subset=parse_subset(image.get("subset", "")),
        )
        annotations.append(annotation)
    return annotations


def _classes_of_tag(tag: Element, choices: set[tuple[str | None, str | None]]) -> list[str]:
    """Return a tag's label. If it has attributes to choose from, such as a phase, return each choice under it."""
    label = tag.attrib["label"]
    attributes = [attribute for attribute in tag.iterfind("attribute") if (label, attribute.get("name")) in choices]
    chosen = [attribute for attribute in attributes if attribute.text not in (None, "__undefined__")]
    if not attributes:
        return [label]
    return [f"{label} {attribute.attrib['name']}: {attribute.text}" for attribute in chosen]


def _outline(shape: Element) -> Outline | None:
    values = shape.attrib
    if shape.tag == "polygon":
        return Polygons.through([list(map(float, point.split(","))) for point in values["points"].split(";")])
    if shape.tag == "ellipse":
        centre = float(values["cx"]), float(values["cy"])
        radii = float(values["rx"]), float(values["ry"])
        return Polygons.ellipse(centre, radii, float(values.get("rotation", "0")))
    if shape.tag == "mask":
        counts = tuple(map(int, values["rle"].split(",")))
        return CvatRuns(counts, *(int(values[name]) for name in ("left", "top", "width", "height")))
    return None
