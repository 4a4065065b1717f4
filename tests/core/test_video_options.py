"""Tone mapping and skipped deblocking, against the ffmpeg command. The clips are synthetic."""

import numpy as np
import pytest

import lemon_core as lc
from clips import HEIGHT, WIDTH, X264, encode, ffmpeg, numbered, reference_frames

TONE_MAPPING = (
    "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,tonemap=mobius:param=0.7:desat=0:peak=4.926,"
    "zscale=t=bt709,format=gbrp"
)


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_is_tone_mapped_as_the_ffmpeg_command_does(tmp_path, transfer):
    """The ramps run from black to the brightest that an HLG display shows."""
    if b"zscale" not in ffmpeg("-filters"):
        pytest.skip("this ffmpeg command has no zscale filter")
    brightest = 190 if transfer == "smpte2084" else 255
    across = np.linspace(0, brightest, WIDTH)[None, :, None]
    tints = np.linspace([1, 0.8, 0.75], [0.9, 1, 1], HEIGHT)[:, None, :]
    tags = f"-colorspace bt2020nc -color_primaries bt2020 -color_trc {transfer} -color_range tv"
    options = f"-vf scale=out_color_matrix=bt2020 -c:v libx264 -qp 0 -pix_fmt yuv420p10le {tags}"
    clip = encode(tmp_path / "hdr.mp4", (across * tints).astype(np.uint8)[None], options)

    [frame] = lc.frames_at(clip, [0])
    [expected] = reference_frames(clip, options=f"-vf {TONE_MAPPING}")
    [unmapped] = reference_frames(clip)
    assert np.abs(frame.pixels - expected.astype(int)).mean() < 1.5
    assert np.abs(unmapped - expected.astype(int)).mean() > 15


@pytest.mark.parametrize(("gop", "is_skipped"), [(25, True), (100, False)])
def test_deblocking_is_skipped_only_where_gops_are_short(tmp_path, gop, is_skipped):
    clip = numbered(tmp_path / "a.mp4", f"{X264} -crf 35 -g {gop} -sc_threshold 0")
    exact = np.array([frame.pixels for frame in lc.sample_frames(clip, 2)], int)
    quick = np.array([frame.pixels for frame in lc.sample_frames(clip, 2, skip_deblocking=True)], int)
    assert np.array_equal(exact, quick) != is_skipped
    assert np.abs(exact - quick).mean() < 4
    [single] = lc.stream_frames(clip, [2.5], skip_deblocking=True)
    assert np.array_equal(single.pixels, quick[5])
