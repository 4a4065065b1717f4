"""Describes an archive before it is curated: what it holds, what is damaged, and what curation will cost."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import lemon_core as lc
from lemonkit._io.files import UnusableFileError, atomic
from lemonkit._io.hashing import content_key, key_of
from lemonkit._io.images import encode_jpeg
from lemonkit._io.progress import progress_bar
from lemonkit.curation.config import Curation, ExecutionOptions
from lemonkit.curation.ingest.cost import Estimate, estimate_curation
from lemonkit.curation.ingest.discovery import STORYBOARD_SUFFIX, gather_sources
from lemonkit.curation.ingest.sources import open_source
from lemonkit.curation.video.stereo import find_stereo_layout
from lemonkit.dataset import Source
from lemonkit.plugins.media import MediaFile

STORYBOARD_TILE_SHORT_SIDE = 270
STORYBOARD_JPEG_QUALITY = 85
MAX_STEM_LENGTH = 50


@dataclass(frozen=True)
class InspectedFile:
    """What an inspection found out about one file, which has either `info` or an `error`.

    The duration in `info` comes from a scan of the whole file, unless the inspection was quick. `copy_of` is the
    first file with the same bytes. `stereo` is the layout of a video of two eyes, for which a quick one does not look.
    """

    path: Path
    bytes: int
    info: lc.VideoInfo | None = None
    error: str | None = None
    damage: list[tuple[float, float]] = field(default_factory=list)
    copy_of: Path | None = None
    storyboard: Path | None = None
    stereo: str | None = None


@dataclass(frozen=True)
class Inspection:
    """What `inspect` has found in an archive.

    Attributes:
        files: What was found for each file: its size, its codec and duration, any damage, or why it is unreadable.
        hours: The total length of the videos. Copies of a file count once, as in curation.
        quick: Whether the inspection trusted the headers, and so did not look for damage or stereo.
        estimate: The sampled `frames`, the `seconds` and the `bytes` of disk that curation would take if it kept every
            frame, with the `device` and the number of `cores` that it would use. Copies count once. It is None if no
            file can be decoded.
    """

    files: list[InspectedFile]
    hours: float
    quick: bool
    estimate: Estimate | None


class _CopyFinder:
    """Recognises files with the same bytes. Only files whose size another has too are hashed."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._files_of_size = Counter(source.size for source in sources if not source.error)
        self._first_path_by_content: dict[str, Path] = {}

    def earlier_copy(self, source: Source) -> Path | None:
        """Return the first file with this source's bytes, among those that were asked about before it."""
        if self._files_of_size[source.size] < 2:
            return None
        try:
            content = content_key(source.path)
        except OSError as error:
            raise UnusableFileError(str(error.strerror), source.path) from None
        first = self._first_path_by_content.setdefault(content, source.path)
        return None if first == source.path else first


def inspect_archive(
    inputs: Sequence[Path],
    curation: Curation,
    device: str,
    execution: ExecutionOptions,
    quick: bool,
    storyboards: Path | None,
) -> Inspection:
    """Inspect each video and image under `inputs`, and write each video's storyboard into `storyboards`, if given."""
    sources = gather_sources(inputs, [], None, curation.readers, must_be_usable=False)
    copies = _CopyFinder(sources)
    files = []
    distinct = []
    with progress_bar("Inspecting", sum(source.size for source in sources)) as bar:
        for source in sources:
            file = _inspect_file(source, curation, quick, copies, storyboards)
            files.append(file)
            if file.info and not file.copy_of:
                distinct.append((source, file.info))
            bar.advance(source.size)
        estimate = estimate_curation(distinct, curation, device, execution)
    seconds = sum(info.duration for _, info in distinct)
    return Inspection(files, seconds / 3600, quick, estimate)


def _inspect_file(
    source: Source, curation: Curation, quick: bool, copies: _CopyFinder, storyboards: Path | None
) -> InspectedFile:
    file = InspectedFile(source.path, source.size, error=source.error)
    if source.error:
        return file
    try:
        media = open_source(source, curation.readers, STORYBOARD_TILE_SHORT_SIDE)
        file = replace(file, info=media.info)
        if not quick and not media.is_still:
            contents = media.scan()
            file = replace(file, info=replace(media.info, duration=contents.duration), damage=contents.damage)
        file = replace(file, copy_of=copies.earlier_copy(source))
        if not quick and not media.is_still and not file.copy_of and not curation.options.both_eyes:
            file = replace(file, stereo=_stereo_layout(media))
        if storyboards and not media.is_still and not file.copy_of:
            file = replace(file, storyboard=_write_storyboard(media, source.size, storyboards))
    except UnusableFileError as error:
        return replace(file, info=None, error=error.cause)
    return file


def _stereo_layout(media: MediaFile) -> str | None:
    try:
        return find_stereo_layout(media.storyboard)
    except UnusableFileError:
        return None  # its damage is reported


def _write_storyboard(media: MediaFile, file_size: int, folder: Path) -> Path:
    """Write a video's storyboard into a folder, unless it is there already, and return its path."""
    key = key_of(str(media.path), file_size)[:8]
    target = folder / f"{media.path.stem[:MAX_STEM_LENGTH]}-{key}{STORYBOARD_SUFFIX}"
    if not target.exists():
        jpeg = encode_jpeg(media.storyboard_image(), STORYBOARD_JPEG_QUALITY)
        with atomic(target) as partial:
            partial.write_bytes(jpeg)
    return target
