"""Finds the videos and images among the user's files."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from lemonkit._io.files import UnusableFileError
from lemonkit._io.folder_search import FolderSearch, report_other_files
from lemonkit._io.folders import EXPORT_MANIFEST, OUTPUT_MANIFEST, PRIVATE_MANIFEST, peek_manifest
from lemonkit._io.progress import progress_bar
from lemonkit.curation.ingest.sources import is_unchanged, source_at
from lemonkit.dataset import Source, SourceStatus, is_dataset_output
from lemonkit.errors import LemonError
from lemonkit.plugins.media import Readers, find_reader, open_media
from lemonkit.runs import layout

STORYBOARD_SUFFIX = ".storyboard.jpg"
OUTPUT_KINDS_BY_MANIFEST = {
    EXPORT_MANIFEST: ("images", "videos", "clips", "picks"),
    OUTPUT_MANIFEST: ("predict", "embed"),
}
MAX_CAUSES_SHOWN = 3


def gather_sources(
    inputs: Sequence[Path],
    known: Sequence[Source],
    output: Path | None,
    readers: Readers = None,
    *,
    must_be_usable: bool = True,
) -> list[Source]:
    """Return the videos and images under `inputs`, readable or not, followed by the other `known` sources.

    `known` are the sources that the data set already has, whose headers are not read again.
    """
    for path in inputs:
        if not path.exists():
            raise LemonError(f"{path}: no such file or folder")
    named = {path.resolve() for path in inputs}
    files = find_files(named, output)

    not_yet_found = {_version_of(source): source for source in known if source.video}
    sources = []
    other_files = []
    with progress_bar("Looking at files", len(files)) as bar:
        for file in files:
            source = source_at(file)
            stored = not_yet_found.pop(_version_of(source), None)
            source = replace(stored, error=None) if stored else _with_header(source, readers)
            if source.error and not _is_meant_as_input(file, named, readers):
                other_files.append(file)
            else:
                sources.append(source)
            bar.advance()
    report_other_files(other_files, "neither video nor image")

    usable = [source for source in sources if not source.error or not must_be_usable]
    if inputs and not usable:
        raise LemonError(f"no usable video or image in {', '.join(map(str, inputs))}{_describe_errors(sources)}")
    for source in not_yet_found.values():
        sources.append(replace(source, error=None if is_unchanged(source) else SourceStatus.GONE))
    return sources


def find_files(named: set[Path], output: Path | None = None) -> list[Path]:
    """List the user's files under the `named` paths, and report what was left out. `output` is left out silently."""
    search = FolderSearch(is_lemonkit_output)
    files = search.files(named, exclude=[output] if output else [])
    search.report()
    return files


def is_lemonkit_output(path: Path) -> bool:
    """Tell whether lemonkit wrote a file or folder. As an input, it would bring patients in again under new cases.

    A run's folder may hold anything, so only the subfolders that hold frames count. Shards count as frames, because
    FFmpeg takes them for video.
    """
    # Path.is_dir raises where permission is denied.
    if not os.path.isdir(path):  # noqa: PTH112
        return path.name.endswith(STORYBOARD_SUFFIX)
    if is_dataset_output(path) or peek_manifest(path / PRIVATE_MANIFEST):
        return True
    for manifest_file, kinds in OUTPUT_KINDS_BY_MANIFEST.items():
        if peek_manifest(path / manifest_file).get("kind") in kinds:
            return True
    if path.parent.name == layout.TRAININGS_FOLDER:
        return "training" in peek_manifest(path / layout.MANIFEST_FILE)
    return path.parent.name == layout.EVALUATION_FOLDER and path.name.startswith(layout.LABELLED_IMAGES_PREFIX)


def _version_of(source: Source) -> tuple[Path, int, int]:
    """Return what tells a file from an earlier or later one at the same path."""
    return source.path, source.size, source.modified_ns


def _with_header(source: Source, readers: Readers) -> Source:
    """Return a source with the duration and the patient in its header, or with the reason why that cannot be read."""
    if source.path.is_dir():
        return replace(source, error="the folder cannot be listed")
    try:
        media = open_media(source.path, readers)
        return replace(source, duration=media.info.duration, patient_id=media.patient_id)
    except UnusableFileError as error:
        return replace(source, error=error.cause)


def _is_meant_as_input(file: Path, named: Collection[Path], readers: Readers) -> bool:
    """Tell whether an unreadable file must be reported by name, and is not just some other file in the folder."""
    if file in named or file.is_dir():
        return True
    try:
        return find_reader(file, readers) is not None
    except UnusableFileError:
        return True


def _describe_errors(sources: Sequence[Source]) -> str:
    """Return the errors of the first few sources, in brackets, to end a message."""
    if not sources:
        return ""
    causes = [f"{source.path.name}: {source.error}" for source in sources[:MAX_CAUSES_SHOWN]]
    if len(sources) > MAX_CAUSES_SHOWN:
        causes.append(f"and {len(sources) - MAX_CAUSES_SHOWN} more")
    return f" ({'; '.join(causes)})"
