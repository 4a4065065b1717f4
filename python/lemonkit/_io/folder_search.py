"""Searches folders for the user's files, skips what a system has deleted or made, and says what it skipped."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from pathlib import Path

from lemonkit._io.files import LOCK_FILE
from lemonkit._io.progress import format_count, notice

MAX_EXAMPLES = 3
MAX_EXTENSIONS = 8


class SkipReason(Enum):
    """Why a search leaves out a file or folder. The value is what a notice calls one of them, and several."""

    BIN = "bin of deleted files", "bins of deleted files"
    SNAPSHOT = "folder of snapshots or backups", "folders of snapshots or backups"
    MADE_BY_SYSTEM = "thumbnail or system file or folder", "thumbnail or system files or folders"
    HIDDEN = "hidden file or folder", "hidden files or folders"
    LEMONKIT_OUTPUT = "output of lemonkit", "outputs of lemonkit"

    def describe(self, count: int) -> str:
        """Put a count of paths that were skipped for this reason into words."""
        singular, plural = self.value
        return f"{count:,} {singular if count == 1 else plural}"


# Whole names, in any letter case. Plain words are left out: recorders call a folder of stills "Snapshots".
_SYSTEM_NAMES = {
    SkipReason.BIN: [
        r"\$recycle\.bin|recycler|recycled",  # Windows
        r"\.trash(es)?|network trash folder",  # macOS
        r"\.trash-\d+",  # Linux
        r"\.recycle(\.bin|bin)?|\.deleted",  # Samba, TrueNAS, Unraid, OpenMediaVault
        r"#recycle|@sharebin",  # Synology, Asustor, TerraMaster, Ugreen
        r"@recycle|network recycle bin( \d+)?",  # QNAP
        r"trashbox",  # Buffalo, I-O Data
        r"recycle bin( - .+)?|\.!@#\$recycle",  # WD, D-Link, Netgear
        r"_nas_recycle_.+",  # Thecus
        r"files_trashbin",  # Nextcloud, ownCloud
    ],
    SkipReason.SNAPSHOT: [
        r"system volume information|filehistory|windowsimagebackup|dfsrprivate",  # Windows
        r"backups\.backupdb|.+\.(sparse|backup)bundle|\.mobilebackups|\.documentrevisions-v100",  # macOS
        r"\.snapshots|timeshift(-btrfs)?",  # Linux
        r"\.zfs",  # ZFS, TrueNAS
        r"@gmt-\d{4}\.\d\d\.\d\d-\d\d\.\d\d\.\d\d",  # Samba's and Windows' previous versions
        r"[.~]snapshot|~snapsht|\.ckpt",  # NetApp, Dell
        r"#snapshot|@sharesnap|@synologydrive",  # Synology
        r"@recently-snapshot",  # QNAP
        r"files_versions|\.stversions",  # Nextcloud, Syncthing
    ],
    SkipReason.MADE_BY_SYSTEM: [
        r"(eh)?thumbs(_vista)?\.db|desktop\.ini|albumart(small|_\{.+\}_(small|large))\.jpg|found\.\d{3}",  # Windows
        r"__macosx|\.ds_store|\._.*|\.appledouble|temporary items|thevolumesettingsfolder",  # macOS
        r"\.thumbnails|lost\+found",  # Linux
        r"@eadir|@tmp|syno(photo|file|video)[_:].+",  # Synology
        r"\.?@__thumb|@transcode",  # QNAP
        r"\.webaxs.*",  # Buffalo
        r"\.wdmc|\.wdphotos|nas_prog",  # WD
        r"thmbnl|.+\.thm",  # the cards of cameras and recorders
    ],
}
_SYSTEM_PATTERNS = {reason: re.compile("|".join(names), re.IGNORECASE) for reason, names in _SYSTEM_NAMES.items()}


def system_folder_of(path: Path, named: Iterable[Path] = ()) -> Path | None:
    """Return the bin, snapshot or thumbnail store that a path lies in, or is. Only names are read, not the disk.

    A path that the user has `named` is never skipped, so only what lies below the nearest of those counts.
    """
    named_paths = set(named)
    for ancestor in (path, *path.parents):
        if ancestor in named_paths:
            break
        if _classify_system_name(ancestor.name):
            return ancestor
    return None


class FolderSearch:
    """Lists folders, and remembers what it skipped until `report` is called.

    `is_output` marks more paths to skip, because lemonkit wrote them.
    """

    def __init__(self, is_output: Callable[[Path], bool] | None = None) -> None:
        self._is_output = is_output
        self.skipped: dict[SkipReason, set[Path]] = defaultdict(set)

    def entries(self, folder: Path) -> list[Path]:
        """List the user's files and folders directly in a folder, sorted. Raises OSError if it cannot be listed."""
        entries = []
        for entry in sorted(folder.iterdir()):
            if entry.name == LOCK_FILE:  # ours, so not worth a notice
                continue
            reason = self._reason_to_skip(entry)
            if reason:
                self.skipped[reason].add(entry)
            else:
                entries.append(entry)
        return entries

    def files(self, named: Iterable[Path], exclude: Iterable[Path] = ()) -> list[Path]:
        """List the files under the `named` paths, sorted. Those paths count whatever they are called.

        Links are followed, once each. A folder that cannot be listed comes out as a file, to be reported.
        The folders in `exclude` are left out silently.
        """
        roots = set(named)
        excluded = {folder.resolve() for folder in exclude}
        found: set[Path] = set()
        for root in sorted(roots):
            found.update(self._walk(root, seen_folders=set(excluded)))
        for paths in self.skipped.values():
            paths -= {path for path in paths if path in roots or Path(os.path.realpath(path)) in excluded}
        return sorted(found)

    def report(self) -> None:
        """Name what was skipped since the last report, in one notice for each reason."""
        for reason in SkipReason:
            paths = sorted(self.skipped.pop(reason, ()))
            if paths:
                notice(f"Ignored {reason.describe(len(paths))}: {_examples(paths)}. To use one, name it as an input.")

    def _reason_to_skip(self, path: Path) -> SkipReason | None:
        system_reason = _classify_system_name(path.name)
        if system_reason:
            return system_reason
        if path.name.startswith("."):
            return SkipReason.HIDDEN
        if self._is_output and self._is_output(path):
            return SkipReason.LEMONKIT_OUTPUT
        return None

    def _walk(self, path: Path, seen_folders: set[Path]) -> Iterator[Path]:
        """Yield the files under a path, except in the `seen_folders`, to which it adds."""
        # Path.is_dir raises where permission is denied.
        if not os.path.isdir(path):  # noqa: PTH112
            yield path
            return
        if path.resolve() in seen_folders:
            return
        seen_folders.add(path.resolve())
        try:
            entries = self.entries(path)
        except OSError:
            yield path
            return
        for entry in entries:
            yield from self._walk(entry, seen_folders)


def report_other_files(files: Sequence[Path], reason: str) -> None:
    """Name files that were found and not used, with a count for each extension and some examples."""
    if not files:
        return
    extensions = [file.suffix.lower() or "without extension" for file in files]
    counts = Counter(extensions).most_common()
    listed = [f"{count:,} {extension}" for extension, count in counts[:MAX_EXTENSIONS]]
    unlisted = sum(count for _, count in counts[MAX_EXTENSIONS:])
    if unlisted:
        listed.append(f"{unlisted:,} of other kinds")
    examples = [files[extensions.index(extension)] for extension, _ in counts[:MAX_EXAMPLES]]
    count = format_count(len(files), "other file")
    notice(f"Ignored {count}: {reason} ({', '.join(listed)}), such as {_examples(examples)}.")


def _classify_system_name(name: str) -> SkipReason | None:
    """Tell whether a file or folder of this name is a bin, a snapshot, or something else that a system made."""
    for reason, pattern in _SYSTEM_PATTERNS.items():
        if pattern.fullmatch(name):
            return reason
    return None


def _examples(paths: Sequence[Path]) -> str:
    """Name the first few paths, and count the rest."""
    examples = ", ".join(map(str, paths[:MAX_EXAMPLES]))
    if len(paths) > MAX_EXAMPLES:
        return f"{examples} and {len(paths) - MAX_EXAMPLES:,} more"
    return examples
