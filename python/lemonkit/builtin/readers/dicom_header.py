"""Reads what a DICOM file says before its pixels, and finds where those lie. It keeps no tag but the patient's id."""

import functools
import os
import struct
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from lemonkit.plugins import UnusableFileError, fold_case

if TYPE_CHECKING:
    from pydicom import Dataset

PREAMBLE_BYTES = 128
MAGIC = b"DICM"
# The headers of the Pixel Data element and of each of its items, in a file with compressed pixels.
ELEMENT_HEADER_BYTES = 12
ITEM_HEADER = struct.Struct("<4sI")
ITEM_TAG = b"\xfe\xff\x00\xe0"
PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"
MAX_FRAGMENTS = 2_000_000  # 18 hours at 30 frames a second
MAX_TAG_BYTES = 1 << 20  # larger values are skipped unread
# What an anonymiser gives to all patients alike.
PLACEHOLDER_IDS = frozenset({"", "anon", "anonymous", "anonymized", "anonymised", "unknown", "none", "n/a", "-"})
# Slices of CT and MR are no frames in time, and look like no camera's image.
CAMERA_MODALITIES = frozenset({"", "ES", "XC", "GM", "OT", "SC", "VL", "OP", "DMS", "CFM"})


@dataclass(frozen=True)
class DicomHeader:
    """What the readers need of a DICOM file.

    Attributes:
        holds_video: Whether its pixels are an MPEG-2, H.264 or HEVC stream.
        is_from_camera: Whether its modality allows that an endoscope or another camera took it.
        fps: The frames a second that its tags give, or 0.
        fragments: The offset and the length of each fragment of compressed pixels.
    """

    patient_id: str | None
    holds_video: bool
    is_from_camera: bool
    width: int
    height: int
    frame_count: int
    fps: float
    fragments: tuple[tuple[int, int], ...]


def is_dicom(path: Path) -> bool:
    """Tell by its first bytes whether a file is DICOM, since exports from a PACS often have no extension."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(PREAMBLE_BYTES + len(MAGIC))[PREAMBLE_BYTES:] == MAGIC
    except OSError:
        return False


def read_dicom_header(path: Path) -> DicomHeader:
    """Read a DICOM file's header, or raise UnusableFileError."""
    status = path.stat()
    return _read_header(path.absolute(), status.st_size, status.st_mtime_ns)


@functools.lru_cache(maxsize=8)
def _read_header(path: Path, _size: int, _modified_ns: int) -> DicomHeader:
    import pydicom

    # pydicom's warnings and errors quote the values of tags, so none of them is passed on.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            tags = pydicom.dcmread(file, stop_before_pixels=True, defer_size=MAX_TAG_BYTES)
            syntax = tags.file_meta.TransferSyntaxUID
            holds_video = syntax in pydicom.uid.MPEGTransferSyntaxes
            is_encapsulated = holds_video or (syntax.is_transfer_syntax and syntax.is_encapsulated)
            return DicomHeader(
                patient_id=_patient_id(tags),
                holds_video=holds_video,
                is_from_camera=(tags.get("Modality") or "") in CAMERA_MODALITIES,
                width=int(tags.get("Columns") or 0),
                height=int(tags.get("Rows") or 0),
                frame_count=int(tags.get("NumberOfFrames") or 1),
                fps=_frame_rate(tags),
                fragments=_find_fragments(file) if is_encapsulated else (),
            )
        except UnusableFileError:
            raise
        except Exception as error:
            raise UnusableFileError("its DICOM header is missing or damaged") from error


def _patient_id(tags: "Dataset") -> str | None:
    patient_id = str(tags.get("PatientID") or "").strip()
    return None if fold_case(patient_id) in PLACEHOLDER_IDS else patient_id


def _frame_rate(tags: "Dataset") -> float:
    """Return the frames a second, from the most exact tag that gives them."""
    if tags.get("FrameTime"):
        return 1000 / float(tags.FrameTime)
    intervals = np.array(tags.get("FrameTimeVector") or 0, float).reshape(-1)[1:]  # the first is always 0
    if intervals.any():
        return 1000 / float(intervals.mean())
    return float(tags.get("CineRate") or tags.get("RecommendedDisplayFrameRate") or 0)


def _find_fragments(file: BinaryIO) -> tuple[tuple[int, int], ...]:
    """Walk over the items of the Pixel Data element, at which a file stands, up to its end or to any damage."""
    if not file.read(ELEMENT_HEADER_BYTES).startswith(PIXEL_DATA_TAG):
        return ()
    items: list[tuple[int, int]] = []
    while len(header := file.read(ITEM_HEADER.size)) == ITEM_HEADER.size:
        tag, length = ITEM_HEADER.unpack(header)
        if tag != ITEM_TAG:
            break
        if len(items) > MAX_FRAGMENTS:
            raise UnusableFileError(f"its pixels are in more than {MAX_FRAGMENTS:,} fragments")
        items.append((file.tell(), length))
        file.seek(length, os.SEEK_CUR)
    return tuple(items[1:])  # the first is the table of offsets
