"""Recovers the videos and cases of images that lemonkit has exported, wherever they have since been sorted to."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image
from pydantic import BaseModel, ValidationError

FILE_NAME = re.compile(r"(?<![\da-f])([\da-f]{16})_\d{7}(?!\d)")  # the video's id, and the frame's number
COMMENT = re.compile(rb"lemonkit case ([\da-f]{16})")
MANIFEST = "export.json"


class _Video(BaseModel):
    """What an export's manifest says of a video. An export that was interrupted may lack its case."""

    case: str | None = None


class _Manifest(BaseModel):
    """The part of an export's manifest that tells the cases."""

    videos: dict[str, _Video]


def exported_videos(paths: Sequence[Path]) -> list[str | None]:
    """The id of each image's video, where its name has one."""
    return [match[1] if (match := FILE_NAME.search(path.stem)) else None for path in paths]


def cases_in_comments(paths: Sequence[Path]) -> list[str | None]:
    """The id of each image's case, where its JPEG comment has one. That outlasts a new name."""
    cases = {path: _case_in_comment(path) for path in set(paths) if path.suffix.lower() in (".jpg", ".jpeg")}
    return [cases.get(path) for path in paths]


def cases_in_manifests(videos: Sequence[str | None], paths: Sequence[Path], folder: Path) -> list[str | None]:
    """The id of each video's case, by the manifests above the images and in or above the data's `folder`."""
    if not any(videos):
        return [None] * len(videos)
    above = {parent for leaf in {path.parent for path in paths} for parent in (leaf.resolve() / MANIFEST).parents}
    manifests = {parent / MANIFEST for parent in above} | set(folder.rglob(MANIFEST))
    case_of: dict[str, str] = {}
    for manifest in sorted(manifests):
        # Another program's file may have that name.
        with suppress(OSError, ValidationError):
            listed = _Manifest.model_validate_json(manifest.read_bytes()).videos
            case_of |= {video: entry.case for video, entry in listed.items() if entry.case}
    return [case_of.get(video) if video else None for video in videos]


def _case_in_comment(path: Path) -> str | None:
    """The case that one file's comment names. A file that cannot be read is reported when its pixels are needed."""
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path, formats=["JPEG"]) as image:
        if match := COMMENT.match(image.info.get("comment", b"")):
            return match[1].decode()
    return None
