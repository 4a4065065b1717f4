"""The built-in readers, which turn files into frames."""

from lemonkit.plugins import Component

COMPONENTS: list[Component] = [
    Component("dicom-frames", "DICOM files of one image, or of a series", f"{__name__}.dicom:DicomFrameReader", "1"),
    Component("dicom-video", "MPEG-2, H.264 and HEVC in DICOM", f"{__name__}.dicom:DicomVideoReader", "1"),
    Component("image", "JPEG, PNG, TIFF and other still images", f"{__name__}.image:ImageReader", "1"),
    Component("video", "Any video that FFmpeg can decode", f"{__name__}.video:VideoReader", "1"),
]
