"""Writes synthetic DICOM files with pydicom."""

import pydicom
from pydicom.encaps import itemize_fragment

H264 = "1.2.840.10008.1.2.4.102"


def write_dicom(path, syntax, fragments=None, pixels=None, **tags):
    """Write a file with compressed `fragments` or plain `pixels`. `tags` overrule those of a small colour image."""
    data = pydicom.Dataset()
    data.file_meta = pydicom.dataset.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = syntax
    defaults = {
        "SOPClassUID": pydicom.uid.VideoEndoscopicImageStorage,
        "SOPInstanceUID": "2.25.1",
        "Modality": "ES",
        "PatientName": "SMITH^Ann",
        "PatientID": "004711",
        "Rows": 96,
        "Columns": 160,
        "SamplesPerPixel": 3,
        "PhotometricInterpretation": "RGB",
        "PlanarConfiguration": 0,
        "BitsAllocated": 8,
        "BitsStored": 8,
        "PixelRepresentation": 0,
    }
    for name, value in (defaults | tags).items():
        setattr(data, name, value)
    if fragments is None:
        data.PixelData = pixels.tobytes()
    else:
        even = [fragment + bytes(len(fragment) % 2) for fragment in fragments]
        data.PixelData = b"".join(map(itemize_fragment, [b"", *even]))
        data["PixelData"].is_undefined_length = True
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def in_fragments(content, length):
    return [content[start : start + length] for start in range(0, len(content), length)]
