"""Values on which FFmpeg's releases disagree, and lemon_core must not. scripts/check_ffmpeg.py tries the others."""

import numpy as np
import pytest

import lemon_core as lc
from clips import X264, ffmpeg, numbered


def test_the_last_frame_of_a_variable_rate_mp4_lasts_the_mean_time(tmp_path):
    slow_after_50 = "-vf setpts=if(lt(N\\,50)\\,N\\,50+(N-50)*5)/25/TB -fps_mode vfr"
    b_frames = "-bf 3 -x264-params b-adapt=0 -use_editlist 0"  # FFmpeg 7.1's edit list would cut the last frame
    path = numbered(tmp_path / "clip.mp4", f"{X264} {b_frames} {slow_after_50}", count=60)
    last_time = 2 + 9 / 5
    assert lc.scan(path).duration == pytest.approx(last_time + 1 / lc.probe(path).fps)
    assert len(list(lc.sample_frames(path, fps=1))) == 4


def test_a_dv_file_has_its_frame_rate(tmp_path):
    path = numbered(tmp_path / "clip.dv", "-target ntsc-dv", count=25)
    assert lc.probe(path).fps == pytest.approx(30000 / 1001)


def test_chroma_rows_are_interpolated_alike(tmp_path):
    luma = np.full((16, 16), 128, np.uint8)
    blue_chroma = np.full((8, 8), 128, np.uint8)
    red_chroma = np.full((8, 8), 100, np.uint8)
    red_chroma[4:] = 160
    options = "-f rawvideo -pix_fmt yuv420p -s 16x16 -i - -c:v ffv1"
    planes = luma.tobytes() + blue_chroma.tobytes() + red_chroma.tobytes()
    ffmpeg(*options.split(), tmp_path / "clip.mkv", stdin=planes)

    (frame,) = lc.frames_at(tmp_path / "clip.mkv", [0], (24, 16))
    red_column = frame.pixels[:, 12, 0].astype(int)
    upper, lower = red_column[0], red_column[-1]
    assert lower - upper > 80
    assert red_column[7:10] == pytest.approx([upper, (upper + lower) / 2, lower], abs=2)
