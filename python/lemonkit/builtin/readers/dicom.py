"""The readers of DICOM files: one for those that hold a video stream, and one for those that hold separate frames."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

import lemon_core as lc
from lemonkit.builtin.readers.dicom_header import DicomHeader, is_dicom, read_dicom_header
from lemonkit.builtin.readers.video import VideoReader
from lemonkit.plugins import MediaInfo, Reader, RGBImage, UnusableFileError, as_rgb, call_decoder, first_line

if TYPE_CHECKING:
    from pydicom import Dataset

CONTAINER = "dicom"
MAX_PIXELS = 100_000_000


class DicomVideoReader(VideoReader):
    """Reads the MPEG-2, H.264 or HEVC stream of a DICOM file in place, whether it is in one fragment or in many."""

    is_fallback = False

    def accepts(self, path: Path) -> bool:
        """Accept a DICOM file with one of the video transfer syntaxes."""
        return is_dicom(path) and read_dicom_header(path).holds_video

    def locate(self, path: Path) -> lc.FileParts:
        """Return the fragments that hold the stream."""
        fragments = read_dicom_header(path).fragments
        if not fragments:
            raise UnusableFileError("its DICOM header announces a video, and none follows")
        return lc.FileParts(path, fragments)

    def media_info(self, path: Path) -> lc.VideoInfo:
        """Read the stream's header. The tags give the duration of a bare stream, which spares reading all of it."""
        info = call_decoder(lc.probe, self.locate(path))
        duration = info.duration or read_dicom_header(path).frame_count / info.fps
        return replace(info, duration=duration, container=CONTAINER)

    def patient_id(self, path: Path) -> str | None:
        """Return the Patient ID."""
        return read_dicom_header(path).patient_id


class DicomFrameReader(Reader):
    """Reads a DICOM file with pydicom: as a still image if it has one frame, and as a video if it has several.

    `fps` is the frame rate to assume if the file's tags give none.
    """

    fps: float = Field(1.0, gt=0)

    def accepts(self, path: Path) -> bool:
        """Accept any other DICOM file that has pixels, and whatever is named as DICOM, so that it is reported."""
        if not is_dicom(path):
            return path.suffix.lower() == ".dcm"
        header = read_dicom_header(path)
        return header.width > 0 and not header.holds_video

    def media_info(self, path: Path) -> MediaInfo:
        """Read the tags."""
        header = read_dicom_header(path)
        if not header.is_from_camera:
            raise UnusableFileError("its DICOM modality is no endoscope or other camera")
        if header.width * header.height > MAX_PIXELS:
            raise UnusableFileError(f"its frames have more than {MAX_PIXELS:,} pixels")
        info = MediaInfo(header.width, header.height, codec=CONTAINER, container=CONTAINER)
        if header.frame_count <= 1:
            return info
        fps = header.fps or self.fps
        return replace(info, duration=header.frame_count / fps, fps=fps)

    def patient_id(self, path: Path) -> str | None:
        """Return the Patient ID."""
        return read_dicom_header(path).patient_id

    def read_frames(self, path: Path, times: Sequence[float]) -> Iterable[RGBImage]:
        """Decode only the frames that are asked for."""
        fps = self.media_info(path).fps
        return _decode_frames(path, [int(time * fps) for time in times])


def _decode_frames(path: Path, indices: Sequence[int]) -> Iterator[RGBImage]:
    from pydicom import Dataset
    from pydicom.pixels.utils import iter_pixels

    tags = Dataset()
    options = _frame_offsets(read_dicom_header(path))
    frames = iter_pixels(path, ds_out=tags, indices=indices, **options)
    for _ in indices:
        try:
            with warnings.catch_warnings(action="ignore"):
                samples = next(frames)
        except (RuntimeError, ValueError, AttributeError) as error:
            raise UnusableFileError(f"pydicom cannot decode it: {first_line(error)}") from None
        yield _as_shown(samples, tags)


def _frame_offsets(header: DicomHeader) -> dict[str, Any]:
    """Return the option that tells pydicom where each frame lies. Without it, each read walks over all of them."""
    if len(header.fragments) != header.frame_count:
        return {}
    starts, lengths = zip(*header.fragments, strict=True)
    return {"extended_offsets": ([start - starts[0] for start in starts], list(lengths))}


def _as_shown(samples: NDArray[Any], tags: "Dataset") -> RGBImage:
    """Turn a frame of any depth and colour model into 8-bit RGB. pydicom has already converted YCbCr."""
    from pydicom.pixels.processing import apply_color_lut

    if tags.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(samples, tags)
        return as_rgb(colours, int(np.iinfo(colours.dtype).max))
    image = as_rgb(samples, 2**tags.BitsStored - 1)
    return 255 - image if tags.PhotometricInterpretation == "MONOCHROME1" else image
