"""Finds the files that a labelling tool has exported, also inside ZIP files, and reads each by its content."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

from lemonkit.builtin.benchmarks.custom.annotations import voc
from lemonkit.builtin.benchmarks.custom.annotations.coco import read_coco
from lemonkit.builtin.benchmarks.custom.annotations.cvat import read_cvat
from lemonkit.builtin.benchmarks.custom.annotations.label_studio import read_label_studio
from lemonkit.builtin.benchmarks.custom.annotations.records import Annotation
from lemonkit.builtin.benchmarks.search import DataSearch
from lemonkit.builtin.benchmarks.subsets import Subset, parse_subset
from lemonkit.plugins import LemonError, first_line, fold_case

EXPORT_SUFFIXES = (".xml", ".json", ".zip")
MAX_BYTES = 500 << 20  # of all the annotations in a folder or a ZIP file
FORMATS = "CVAT for images, Label Studio's JSON, COCO or Pascal VOC"

Exported = tuple[Path, Annotation]  # an annotation with the file or folder that holds it


def read_exports(search: DataSearch, path: Path) -> list[Exported]:
    """Return the annotations in a file, or in all that a folder holds. A folder may have none, but a file must."""
    is_folder = path.is_dir()
    root = path if is_folder else path.parent
    files = search.files_under(path)
    loose = {PurePosixPath(file.relative_to(root)): file for file in files}
    loose = {name: file for name, file in loose.items() if _may_be_annotations(name)}
    _check_size(path, sum(file.stat().st_size for file in loose.values()))

    exported = []
    for name, annotation in _read_files(root, {name: file.read_bytes() for name, file in loose.items()}):
        exported.append((root / name, annotation))
    for archive in (file for file in files if file.suffix.lower() == ".zip"):
        exported += [(archive, annotation) for _, annotation in _read_files(archive, _unzip(archive))]
    if not exported and not is_folder:
        raise LemonError(f"{path}: holds no labelled image in a known format; export as {FORMATS}")
    return [(file, _with_plain_labels(annotation)) for file, annotation in exported]


def _may_be_annotations(name: PurePosixPath) -> bool:
    is_voc_list = name.suffix == ".txt" and name.parent.parts[-2:] == voc.LISTS_FOLDER
    return not name.name.startswith(".") and (is_voc_list or name.suffix.lower() in (".xml", ".json"))


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise LemonError(f"{path}: annotations may have at most {MAX_BYTES >> 20} MB; name the file of one export")


def _unzip(path: Path) -> dict[PurePosixPath, bytes]:
    """Return the content of those files in a ZIP file that may be annotations."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if _may_be_annotations(PurePosixPath(member.filename))]
            _check_size(path, sum(member.file_size for member in members))
            return {PurePosixPath(member.filename): archive.read(member) for member in members}
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise LemonError(f"{path}: cannot be unpacked: {first_line(error)}") from None


def _read_files(root: Path, contents: Mapping[PurePosixPath, bytes]) -> Iterator[tuple[PurePosixPath, Annotation]]:
    """Yield each annotation with the name of its file. XML and JSON files of other kinds are passed over."""
    voc_roots = {}
    voc_lists = {}
    for name, content in contents.items():
        annotations: Sequence[Annotation] = []
        with _explaining_errors(root / name):
            if name.suffix == ".txt":
                voc_lists[name] = content.decode("utf-8-sig")
            elif name.suffix.lower() == ".json":
                annotations = _read_json(json.loads(content))
            else:
                xml = ElementTree.fromstring(content)
                if xml.tag == "annotations":
                    annotations = read_cvat(xml)
                elif xml.tag == "annotation":
                    voc_roots[name] = xml
        yield from ((name, _with_subset(annotation, name)) for annotation in annotations)

    with _explaining_errors(root):
        annotations = voc.read_voc(voc_roots, voc_lists)
    yield from ((PurePosixPath(), _with_subset(annotation, PurePosixPath())) for annotation in annotations)


def _read_json(content: Any) -> list[Annotation]:
    if isinstance(content, dict) and {"images", "annotations", "categories"} <= content.keys():
        return read_coco(content)
    if isinstance(content, list) and content and isinstance(content[0], dict):
        if {"data", "annotations"} <= content[0].keys():
            return read_label_studio(content)
        if "annotation_id" in content[0]:
            raise ValueError("it is Label Studio's JSON-MIN; export it as JSON")
    return []


@contextmanager
def _explaining_errors(path: Path) -> Iterator[None]:
    """Turn what a malformed file makes a reader raise into an error that names the file."""
    try:
        yield
    except KeyError as error:
        raise LemonError(f"{path}: cannot be read as annotations: {error} is missing") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, SyntaxError) as error:
        raise LemonError(f"{path}: cannot be read as annotations: {first_line(error)}") from None


def _with_subset(annotation: Annotation, file: PurePosixPath) -> Annotation:
    """Add the subset that a folder of the image names, or the export's path, as instances_train2017.json does."""
    if annotation.subset is not None:
        return annotation
    words = [*PurePosixPath(annotation.name).parent.parts, *file.parent.parts, *re.findall("[A-Za-z]+", file.stem)]
    subsets: set[Subset | None] = set(map(parse_subset, words)) - {None}
    return replace(annotation, subset=subsets.pop()) if len(subsets) == 1 else annotation


def _with_plain_labels(annotation: Annotation) -> Annotation:
    """Make the labels lower case, as those of a table are."""
    tags = frozenset(map(fold_case, annotation.tags)) - {""}
    regions = tuple(replace(region, label=fold_case(region.label)) for region in annotation.regions)
    return replace(annotation, tags=tags, regions=tuple(region for region in regions if region.label))
