"""Opens a data set's source files, and tells whether they have changed since they were found."""

from collections.abc import Sequence
from pathlib import Path

from lemonkit._io.files import UnusableFileError
from lemonkit._nn.threads import thread_count
from lemonkit.dataset import Source, SourceStatus
from lemonkit.plugins.media import MediaFile, open_media
from lemonkit.plugins.readers import Reader


def source_at(path: Path) -> Source:
    """Return a source with the size and modification time that a file has now, or with the error that hides them."""
    try:
        status = path.stat()
    except OSError as error:
        return Source(path, error=error.strerror)
    return Source(path, status.st_size, status.st_mtime_ns)


def is_unchanged(source: Source) -> bool:
    """Tell whether a source's file is still there, with the same size and modification time."""
    current = source_at(source.path)
    return (current.size, current.modified_ns) == (source.size, source.modified_ns)


def open_source(source: Source, readers: Sequence[Reader], short_side: int) -> MediaFile:
    """Open a source, with frames shrunk to at most `short_side`. Raises UnusableFileError if it has changed."""
    if not is_unchanged(source):
        raise UnusableFileError(SourceStatus.GONE, source.path)
    return open_media(source.path, readers, short_side=short_side, threads=thread_count())
