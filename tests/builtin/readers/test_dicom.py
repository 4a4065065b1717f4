"""The DICOM readers, on synthetic files."""

import struct

import numpy as np
import pytest
from pydicom import uid

import lemonkit
from clips import ENCODINGS, number_of, numbered, numbered_frames
from commands import files_of
from dicom_files import H264, in_fragments, write_dicom
from lemonkit._io.images import encode_jpeg
from lemonkit.plugins import Reader, UnusableFileError, open_media
from lemonkit.plugins.contracts.readers import check_reader
from small_data_sets import cases, curate

STREAMS = {
    "h264.mp4": H264,
    "h264.ts": H264,
    "h264_raw.h264": H264,
    "hevc.ts": uid.HEVCMP51,
    "mpeg2.vob": uid.MPEG2MPML,
}


def video_in_dicom(path, first=0, **tags):
    stream = numbered(path.parent / "stream.mp4", count=30, first=first)
    write_dicom(path, H264, [stream.read_bytes()], NumberOfFrames=30, **tags)
    stream.unlink()
    return path


@pytest.mark.parametrize("fragment_bytes", [1 << 30, 1002])
@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_gives_the_frames_of_its_plain_file(tmp_path, name, fragment_bytes):
    plain = numbered(tmp_path / name, ENCODINGS[name])
    fragments = in_fragments(plain.read_bytes(), fragment_bytes)
    # The tags are wrong, and the stream wins.
    video = open_media(write_dicom(tmp_path / "IM0001", STREAMS[name], fragments, NumberOfFrames=100, Rows=10))
    assert video.size == (160, 96)
    assert video.info.duration == pytest.approx(4, abs=0.1)
    assert video.patient_id == "004711"
    assert not video.scan().damage
    for frame, expected in zip(video.sample(3), open_media(plain).sample(3), strict=True):
        assert frame.time == expected.time
        assert np.array_equal(frame.pixels, expected.pixels)


def test_a_stream_beyond_4_gb_is_read_where_it_lies(tmp_path):
    """An MP4 whose index comes last is given a hole of 5 GB, in two fragments, before that index."""
    content = numbered(tmp_path / "plain.mp4").read_bytes()
    index_start = content.rindex(b"moov") - 4
    head = content[:index_start] + bytes(index_start % 2)
    hole = 2_500_000_000
    free_box = struct.pack(">I4sQ", 1, b"free", 16 + 2 * hole + index_start % 2)
    head = (content[:index_start] + free_box).ljust(len(head) + 16, b"\0")
    path = write_dicom(tmp_path / "large.dcm", f"{H264}.1", [head], NumberOfFrames=100)
    with path.open("r+b") as file:
        file.seek(-8, 2)  # over the end of the sequence
        for _ in range(2):
            file.write(struct.pack("<HHI", 0xFFFE, 0xE000, hole))
            file.seek(hole, 1)
        file.write(struct.pack("<HHI", 0xFFFE, 0xE000, len(content) - index_start) + content[index_start:])
    assert path.stat().st_size > 5e9
    assert [number_of(frame.pixels) for frame in open_media(path).sample(1)] == [0, 25, 50, 75]


@pytest.mark.parametrize("layout", ["plain", "jpeg", "jpeg in fragments"])
def test_a_series_of_frames_is_a_video(tmp_path, layout):
    frames = numbered_frames(20)
    tags = {"NumberOfFrames": 20, "FrameTime": 100}
    if layout == "plain":
        path = write_dicom(tmp_path / "a", uid.ImplicitVRLittleEndian, pixels=frames, **tags)
    else:
        length = 1 << 20 if layout == "jpeg" else 1000
        fragments = [part for frame in frames for part in in_fragments(encode_jpeg(frame, 95), length)]
        path = write_dicom(
            tmp_path / "a", uid.JPEGBaseline8Bit, fragments, PhotometricInterpretation="YBR_FULL_422", **tags
        )
    video = open_media(path)
    assert (video.info.fps, video.info.duration) == (10, 2)
    assert [number_of(frame.pixels) for frame in video.sample(2)] == [0, 5, 10, 15]
    assert np.abs(video.first_frame.mean((0, 1)) - frames[0].mean((0, 1))).max() < 2
    assert check_reader(Reader.create("dicom-frames"), path) is None


def test_a_deep_grey_image_is_a_still_as_it_would_be_shown(tmp_path):
    ramp = np.linspace(0, 4095, 96 * 160).astype(np.uint16).reshape(96, 160)
    tags = {"SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME1", "BitsAllocated": 16, "BitsStored": 12}
    still = open_media(write_dicom(tmp_path / "a.dcm", uid.ExplicitVRLittleEndian, pixels=ramp, **tags))
    assert still.is_still
    assert np.array_equal(still.first_frame[..., 1], 255 - (ramp >> 4))


def test_what_cannot_be_read_is_named_with_its_cause(tmp_path):
    scan = write_dicom(tmp_path / "ct", uid.ExplicitVRLittleEndian, pixels=numbered_frames(1), Modality="CT")
    with pytest.raises(UnusableFileError, match=r"ct: its DICOM modality is no endoscope"):
        _ = open_media(scan).info
    (tmp_path / "text.dcm").write_text("no DICOM")
    with pytest.raises(UnusableFileError, match=r"text\.dcm: its DICOM header is missing or damaged"):
        _ = open_media(tmp_path / "text.dcm").info


def test_a_file_that_is_cut_anywhere_gives_frames_or_a_plain_error(tmp_path):
    stream = numbered(tmp_path / "a.ts", ENCODINGS["h264.ts"]).read_bytes()
    content = write_dicom(tmp_path / "a.dcm", H264, in_fragments(stream, 2000), NumberOfFrames=100).read_bytes()
    counts = []
    for length in [*range(120, 700, 37), len(content) // 2]:
        path = tmp_path / f"cut-{length}.dcm"
        path.write_bytes(content[:length])
        try:
            counts.append(len(list(open_media(path).sample(25))))
        except UnusableFileError as error:
            assert "fails on it" not in error.cause  # noqa: PT017
    assert 20 < counts[-1] < 80


def test_the_patient_id_groups_cases_and_no_tag_leaves_the_private_folder(tmp_path):
    (tmp_path / "in").mkdir()
    for number, patient in enumerate(["004711", "4711", "000815", "ANONYMOUS", "ANONYMOUS"]):
        video_in_dicom(tmp_path / f"in/{'abcde'[number]}", first=100 * number, PatientID=patient)
    data = curate(tmp_path / "in", tmp_path / "data")
    assert sorted(map(len, cases(data.path))) == [1, 1, 1, 2]
    [export] = lemonkit.export(data.path, images=tmp_path / "images", cases="4711")
    assert export.videos == 2
    for content in (files_of(data.path) | files_of(export.path)).values():
        assert b"SMITH" not in content
        assert b"004711" not in content


def test_a_patient_stays_on_one_side_of_a_split_whatever_the_pattern_says(tmp_path):
    (tmp_path / "in").mkdir()
    video_in_dicom(tmp_path / "in/visit_a")
    video_in_dicom(tmp_path / "in/visit_b", first=100)
    data = curate(tmp_path / "in", tmp_path / "data", case_pattern=r"visit_(\w)")
    assert data.sources["case"].to_pylist() == ["a", "b"]
    assert len(cases(data.path)) == 1
