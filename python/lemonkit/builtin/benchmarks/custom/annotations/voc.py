"""Reads Pascal VOC: an XML file of boxes for each image, and lists of the split and of tags under ImageSets/Main."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath
from xml.etree.ElementTree import Element

from lemonkit.builtin.benchmarks.custom.annotations.records import Annotation, Region
from lemonkit.builtin.benchmarks.subsets import Subset, parse_subset

LISTS_FOLDER = ("ImageSets", "Main")
MARKS = {"1": True, "0": True, "-1": False}  # 0 is present, and difficult


def read_voc(roots: Mapping[PurePosixPath, Element], lists: Mapping[PurePosixPath, str]) -> list[Annotation]:
    """Return the annotation of each image, from the XML files and the lists, each by its path in the export."""
    tags, subsets = _read_lists(lists)
    regions = {}
    for path, root in roots.items():
        labels = [each.findtext("name", "") for each in root.iterfind("object")]
        regions[_image_name(path)] = tuple(map(Region, labels))
    return [
        Annotation(name, frozenset(tags[name]), regions.get(name, ()), subset=subsets.get(name))
        for name in sorted({*regions, *tags})
    ]


def _image_name(path: PurePosixPath) -> str:
    """Return the path of an XML file's image, without its extension. The name inside the file is often outdated."""
    parts = path.with_suffix("").parts
    return "/".join(part for part in parts if part.casefold() != "annotations")


def _read_lists(lists: Mapping[PurePosixPath, str]) -> tuple[dict[str, set[str]], dict[str, Subset]]:
    """Return each image's tags, from lists such as polyp_train.txt, and its subset, from those such as train.txt."""
    splits = {path.stem for path in lists if "_" not in path.stem}
    tags: dict[str, set[str]] = defaultdict(set)
    subsets: dict[str, Subset] = {}
    for path, text in lists.items():
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        root = "".join(f"{folder}/" for folder in path.parent.parts[: -len(LISTS_FOLDER)])
        label, _, split = path.stem.rpartition("_")
        subset = parse_subset(path.stem)
        if subset is not None:
            subsets |= {f"{root}{name}": subset for name in lines}
        elif label and label != "background" and split in splits:
            for line in lines:
                name, mark = line.rsplit(maxsplit=1)
                if MARKS[mark]:
                    tags[f"{root}{name}"].add(label)
    return tags, subsets
