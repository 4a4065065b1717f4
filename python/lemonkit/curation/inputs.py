"""Finds the videos and images among the user's files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lemonkit.curation.own_outputs import STORYBOARD_SUFFIX, is_own_folder
from lemonkit.curation.probing import GONE, UNREADABLE, is_image, is_unchanged, probe, source_at
from lemonkit.dataset import Source
from lemonkit.errors import LemonError
from lemonkit.progress import counted, notice, progress_bar

# These must be videos, and are reported if they are not. Other files are tried quietly.
VIDEO_SUFFIX = re.compile(
    r"\.(3gp|asf|avi|dv|flv|h26[45]|hevc|m2ts?|m[24]v|mkv|mov|mp4|mpe?g|m?ts|mxf|ogv|vob|webm|wmv)", re.IGNORECASE
)


def gather_sources(
    inputs: Sequence[Path], known: Sequence[Source], output: Path | None, *, must_be_usable: bool = True
) -> list[Source]:
    """The videos and images under `inputs`, readable or not, and those that the data set already has."""
    for path in inputs:
        if not path.exists():
            raise LemonError(f"{path}: no such file or folder")
    named = {path.resolve() for path in inputs}
    files = find_files(named, output and output.resolve())

    earlier = {(source.path, source.size, source.modified_ns): source for source in known if source.video}
    sources = []
    with progress_bar("Looking at files", len(files)) as bar:
        for file in files:
            source = source_at(file)
            seen = earlier.pop((file, source.size, source.modified_ns), None)
            source = replace(seen, error=None) if seen else _probe(source)
            expected = VIDEO_SUFFIX.fullmatch(file.suffix) or is_image(file) or file in named or file.is_dir()
            if expected or not source.error:
                sources.append(source)
            bar.advance()
    if inputs and (not sources or (must_be_usable and all(source.error for source in sources))):
        raise LemonError(f"no usable video or image in {', '.join(map(str, inputs))}{_first_causes(sources)}")
    if ignored := len(files) - len(sources):
        notice(f"Ignored {counted(ignored, 'other file')}: neither video nor image.")
    for source in earlier.values():
        sources.append(replace(source, error=None if is_unchanged(source) else GONE))
    return sources


def find_files(named: set[Path], output: Path | None = None) -> list[Path]:
    """Follows links, once each. A folder that cannot be listed comes out as a file, to be reported."""
    own: list[Path] = []

    def under(path: Path, visited: set[Path | None]) -> Iterator[Path]:
        is_folder = path.is_dir()
        if is_folder and path.resolve() in visited:
            return
        if path not in named and (is_own_folder(path) if is_folder else path.name.endswith(STORYBOARD_SUFFIX)):
            own.append(path)
        elif not is_folder:
            yield path
        else:
            visited.add(path.resolve())
            try:
                entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
            except OSError:
                yield path
                return
            for entry in entries:
                yield from under(entry, visited)

    files = {file for path in sorted(named) for file in under(path, {output})}
    if own:
        notice(f"Ignored {len(own):,} of lemonkit's own outputs, such as {own[0]}. To curate one, name it as an input.")
    return sorted(files)


def _probe(source: Source) -> Source:
    if source.path.is_dir():
        return replace(source, error="the folder cannot be listed")
    try:
        return replace(source, duration=probe(source.path).duration)
    except UNREADABLE as error:
        return replace(source, error=error.cause)


def _first_causes(sources: Sequence[Source]) -> str:
    causes = [f"{source.path.name}: {source.error}" for source in sources[:3]]
    more = [f"and {len(sources) - 3} more"] if len(sources) > 3 else []
    return f" ({'; '.join(causes + more)})" if causes else ""
